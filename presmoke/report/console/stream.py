"""Print the stages' output as it comes, for `--stream`."""

import queue
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from presmoke.model.case import CaseKey, Stage
from presmoke.model.events import AttemptFinished, Event, StageFinished, StageStarted
from presmoke.model.layout import AttemptFiles
from presmoke.record.log_tail import BLOCK_BYTES, read_block, text_lines, whole_lines
from presmoke.record.run import RunRecord
from presmoke.report.console.output import Output, Span

POLL_S = 0.05
_CLOSING = re.compile(rb"(?:\n\[STEP\] rc=\S+ duration_s=.*|\[CLEANUP\] rc=\S+)\n\Z")

_AttemptKey = tuple[CaseKey, int]


class _Tail(Struct):
    start: StageStarted
    offset: int
    """How far the stage's log has been printed or passed over."""
    is_past_the_command: bool = False


class Stream:
    """A thread that reads the stages' logs, in which the keepers have masked the secrets.

    All other printing goes through `later`, so that lines keep their order, and a reader who is
    slower than the stages holds up nothing but this thread.
    """

    def __init__(self, record: RunRecord, output: Output) -> None:
        self._run_dir, self._output = record.directory, output
        self._names = {result.case.key: result.case.file_name for result in record.results}
        self._filed: dict[_AttemptKey, str] = {}
        self._tails: dict[_AttemptKey, _Tail] = {}
        self._ends_of_cleans: dict[_AttemptKey, int] = {}
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="stream", daemon=True)
        self._thread.start()

    def note(self, event: Event) -> None:
        if isinstance(event, AttemptFinished):  # At once, since its logs are about to move.
            self._filed[event.key, event.attempt] = event.directory
        if isinstance(event, StageStarted | StageFinished | AttemptFinished):
            self.later(partial(self._follow, event))

    def later(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)

    def close(self) -> None:
        """Wait until all is printed."""
        self._tasks.put(None)
        self._thread.join()

    def _work(self) -> None:
        next_poll = 0.0
        while True:
            with suppress(queue.Empty):
                if (task := self._tasks.get(timeout=max(0, next_poll - time.monotonic()))) is None:
                    return
                task()
            if time.monotonic() >= next_poll and self._tasks.empty():
                has_more = [self._print_news(tail) for tail in self._tails.values()]
                next_poll = time.monotonic() + (0 if any(has_more) else POLL_S)

    def _follow(self, event: StageStarted | StageFinished | AttemptFinished) -> None:
        key = event.key, event.attempt
        if isinstance(event, StageStarted):
            # A clean and the build after it share one log.
            offset = self._ends_of_cleans.pop(key, 0) if event.stage is Stage.BUILD else 0
            if event.command:
                self._tails[key] = _Tail(event, offset)
        elif (tail := self._tails.pop(key, None)) and isinstance(event, StageFinished):
            start, end = event.output
            tail.offset = max(tail.offset, start)
            while data := whole_lines(self._read(tail)[: max(0, end - tail.offset)], True):
                self._print(tail, data)
            if event.stage is Stage.CLEAN:
                self._ends_of_cleans[key] = end

    def _print_news(self, tail: _Tail) -> bool:
        """Print a block of a running stage's output. Returns whether there may be more."""
        block = self._read(tail)
        if not tail.is_past_the_command:
            mark = rb"\[CLEANUP\] " if tail.start.stage is Stage.CLEANUP else b""
            lines = tail.start.command.count("\n") + 1
            if command := re.search(rb"\n%b\$ (?:.*\n){%d}" % (mark, lines), block):
                tail.offset, tail.is_past_the_command = tail.offset + command.end(), True
            return tail.is_past_the_command
        self._print(tail, whole_lines(_CLOSING.sub(b"", block), False))
        return len(block) == BLOCK_BYTES

    def _read(self, tail: _Tail) -> bytes:
        key, attempt = tail.start.key, tail.start.attempt
        running = AttemptFiles.while_running(self._names[key], attempt)
        block = read_block(self._run_dir, [running.stage_log(tail.start.stage)], tail.offset)
        if not block and (directory := self._filed.get((key, attempt))):
            filed = AttemptFiles(directory, self._names[key]).stage_log(tail.start.stage)
            block = read_block(self._run_dir, [filed], tail.offset)
        return block

    def _print(self, tail: _Tail, data: bytes) -> None:
        if data:
            tail.offset += len(data)
            name = Span(f"{tail.start.key.label} | ", "cyan")
            self._output.print([name, line] for line in text_lines(data))
