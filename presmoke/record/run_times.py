"""When runs were going in a checkout, which tells the files that cases wrote from a user's edits.

Each run has a marker file, named by its beginning. Until the run ends, the marker holds the path of
the run directory. Then it is emptied, so that its mtime is the end. Both times come from the clock
of the file system, as those of the files do.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from presmoke.model.case import Case
from presmoke.model.layout import JOURNAL, RUNNING_DIR
from presmoke.util.files import write_atomically

MAX_MARKERS = 200


class RunTimes:
    def __init__(self, own_dir: Path) -> None:
        self._directory = own_dir / "run_times"
        self._spans: dict[Path, range] = {}
        self._killed: list[Path] = []
        for marker in sorted(self._directory.glob("[0-9]*")):
            with suppress(OSError, ValueError):
                end = marker.stat().st_mtime_ns
                if run_dir := marker.read_bytes():
                    self._killed.append(marker)
                    end = max(end, _last_sign_of_life(Path(os.fsdecode(run_dir))))
                self._spans[marker] = range(int(marker.name), end + 1)
        self._root, self._paths_file = own_dir.parent, self._directory / "case_paths"
        self.case_paths: set[str] = set()
        """The own files and directories of the cases that have run here, from the project root."""
        with suppress(OSError):
            self.case_paths = set(os.fsdecode(self._paths_file.read_bytes()).split("\0"))

    def __contains__(self, time_ns: int) -> bool:
        return any(time_ns in span for span in reversed(self._spans.values()))

    @contextmanager
    def running(self, run_dir: Path, cases: Iterable[Case] = ()) -> Iterator[None]:
        """Call it under the run lock. In a checkout that cannot be written, it does nothing."""
        marker = None
        with suppress(OSError):
            self._directory.mkdir(exist_ok=True)
            paths = {os.path.relpath(path, self._root) for case in cases for path in case.paths}
            if not paths <= self.case_paths:
                self.case_paths |= paths
                write_atomically(self._paths_file, os.fsencode("\0".join(self.case_paths)))
            for killed in self._killed:
                killed.write_bytes(b"")
                os.utime(killed, ns=(self._spans[killed].stop - 1,) * 2)
            for old in list(self._spans)[:-MAX_MARKERS]:
                old.unlink()
            draft = self._directory / f"new-{os.getpid()}"
            draft.write_bytes(os.fsencode(run_dir))
            marker = draft.rename(self._directory / str(draft.stat().st_mtime_ns))
        try:
            yield
        finally:
            if marker:
                with suppress(OSError):
                    marker.write_bytes(b"")


def keep_end(run_dir: Path) -> None:
    """Date a killed run's journal by its last stage, before the logs that show that time go."""
    with suppress(OSError):
        os.utime(run_dir / JOURNAL, ns=(_last_sign_of_life(run_dir),) * 2)


def _last_sign_of_life(run_dir: Path) -> int:
    """A keeper writes to the log when its stage has ended, unless the machine went down."""
    booted = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    patterns = (JOURNAL, "*/results/logs/*.log", f"{RUNNING_DIR}/*/results/logs/*.log")
    files = (file for pattern in patterns for file in run_dir.glob(pattern))
    return max([booted, *(file.stat().st_mtime_ns for file in files)])
