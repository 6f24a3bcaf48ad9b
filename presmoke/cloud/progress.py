"""How far a transfer has come, and two ways to show it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

_LOG_INTERVAL_S = 10.0


class Progress(Struct):
    files_done: int = 0
    files_total: int = 0
    bytes_done: int = 0
    bytes_total: int = 0

    def __str__(self) -> str:
        return (
            f"{self.files_done} of {self.files_total} files, "
            f"{self.bytes_done / 2**20:.1f} of {self.bytes_total / 2**20:.1f} MiB"
        )


OnProgress = Callable[[Progress], None]


@contextmanager
def showing_progress(label: str) -> Iterator[OnProgress]:
    """Progress on stderr: a bar on a terminal, and in a log a line now and then."""
    if not sys.stderr.isatty():
        yield _ProgressLog(label).note
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (label, bars.BarColumn(), "{task.description}", bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda now: bar.update(
            task, description=str(now), completed=now.bytes_done, total=now.bytes_total
        )


class _ProgressLog:
    def __init__(self, label: str) -> None:
        self._label = label
        self._due = 0.0
        self._shown = Progress()

    def note(self, progress: Progress) -> None:
        is_last = progress.files_done == progress.files_total
        if progress != self._shown and (is_last or time.monotonic() >= self._due):
            print(f"{self._label}: {progress}", file=sys.stderr, flush=True)
            self._due = time.monotonic() + _LOG_INTERVAL_S
            self._shown = progress
