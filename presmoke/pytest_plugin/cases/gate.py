"""Run the gate in a process of its own, which has its own signal handlers and run lock."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import presmoke
from presmoke.model.events import Event, RunFinished
from presmoke.model.layout import JOURNAL
from presmoke.record.fold import RecordBuilder
from presmoke.record.journal import decode_event
from presmoke.report.excerpts import excerpt

POLL_INTERVAL_S = 0.05
OUTPUT_TAIL_BYTES = 4000
_PR_SET_PDEATHSIG = 1
# Not `-m presmoke`: the current directory may hold another package of that name.
_MAIN = (
    "import sys; sys.path = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from presmoke.cli import main; sys.exit(main())"
)


class GateProcess:
    def __init__(self, arguments: Sequence[str], run_dir: Path, console: Path) -> None:
        self._run_dir = run_dir
        self._console = console
        self._earlier_start = self._first_line()
        self._offset = 0
        self.builder: RecordBuilder | None = None
        """The run so far, once it has begun."""
        package_parent = str(Path(presmoke.__file__).parents[1])
        with console.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, package_parent, *arguments, f"--out={run_dir}"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C must reach it once, since twice means hurry.
                preexec_fn=partial(_end_with_parent, ctypes.CDLL(None), os.getpid()),
            )

    def follow(self) -> Iterator[Event]:
        """The events as they happen, until the gate has exited."""
        is_over = False
        while not is_over:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(POLL_INTERVAL_S)
            is_over = self.process.returncode is not None
            for event in self._new_events():
                if self.builder is None:
                    self.builder = RecordBuilder(self._run_dir, [event])
                else:
                    self.builder.apply(event)
                yield event

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    @property
    def output_tail(self) -> str:
        return excerpt(self._console, 0, OUTPUT_TAIL_BYTES).strip()

    def _new_events(self) -> Iterator[Event]:
        if not self._offset and self._first_line() == self._earlier_start:
            return  # A reused directory still holds the journal of the run before.
        try:
            with (self._run_dir / JOURNAL).open("rb") as journal:
                journal.seek(self._offset)
                lines = journal.read().split(b"\n")[:-1]
        except OSError:
            return
        for line in lines:
            event = decode_event(line)
            if isinstance(event, RunFinished) and self.process.returncode is None:
                return  # The gate takes this line back if it cannot write its reports.
            self._offset += len(line) + 1
            if event is not None:
                yield event

    def _first_line(self) -> bytes:
        try:
            with (self._run_dir / JOURNAL).open("rb") as journal:
                return journal.readline()
        except OSError:
            return b""


def _end_with_parent(libc: ctypes.CDLL, parent: int) -> None:
    """If pytest is killed, the gate gets SIGTERM and ends its cases."""
    libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)
