"""Short pieces of logs. Nothing here loads a whole one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from presmoke.causes.log import Log
from presmoke.model.layout import AttemptFiles
from presmoke.record.run import Attempt, RunRecord, Step
from presmoke.report.text import printable, shorten

CUT = "[... cut ...]"
MAX_LINE_CHARS = 400
LINES_BEFORE, LINES_AFTER = 2, 3
"""Around a cause."""


class Quote(NamedTuple):
    text: str
    is_cause: bool = False


def locations(attempt: Attempt) -> tuple[AttemptFiles, ...]:
    """Its files move to its directory after it has finished, perhaps between two looks."""
    running = AttemptFiles.while_running(attempt.files.name, attempt.number)
    return attempt.files, running, attempt.files


@contextmanager
def open_output(record: RunRecord, attempt: Attempt, step: Step) -> Iterator[Log | None]:
    """What the stage itself printed. None if that is nothing, or cannot be read."""
    span = step.end.output if step.end else None
    for files in () if span and span[0] == span[1] else locations(attempt):
        with _open(record.directory / files.stage_log(step.stage), span, step.rc) as log:
            if log:
                yield log
                return
    yield None


def step_output(record: RunRecord, attempt: Attempt, step: Step, head: int, tail: int) -> str:
    """At most `head` and `tail` bytes of the stage's output, around a marked cut."""
    with open_output(record, attempt, step) as log:
        return _ends(log, head, tail) if log else ""


def excerpt(path: str | Path, head: int, tail: int) -> str:
    """The same of a whole file. Empty if it cannot be read."""
    with _open(path) as log:
        return _ends(log, head, tail) if log else ""


def quote(
    record: RunRecord, attempt: Attempt, cause: int | None, head: int, tail: int
) -> list[Quote]:
    """This many lines from each end of the last stage's output, and those around offset `cause`."""
    with open_output(record, attempt, attempt.steps[-1]) as log:
        if log is None:
            return []
        last = dropwhile(lambda line: not line.text, log.backwards(log.end))
        lines = [*islice(log.forwards(log.start), head), *islice(last, tail)]
        if cause is not None:
            lines += islice(log.backwards(cause), LINES_BEFORE)
            lines += islice(log.forwards(cause), 1 + LINES_AFTER)
        quotes, shown_up_to = [], log.start
        for line in sorted(set(lines)):
            if line.offset > shown_up_to:
                gap = _text(log.read(shown_up_to, min(line.offset, shown_up_to + MAX_LINE_CHARS)))
                is_one_line = "\n" not in gap and line.offset - shown_up_to < MAX_LINE_CHARS
                quotes.append(Quote(gap if is_one_line else CUT))
            if line.end > shown_up_to or line.offset == cause:
                text = shorten(_text(log.read(line.offset, line.end)), MAX_LINE_CHARS)
                quotes.append(Quote(text, line.offset == cause))
            shown_up_to = max(shown_up_to, line.end)
        return quotes


@contextmanager
def _open(
    path: str | Path, span: tuple[int, int] | None = None, exit_code: int | None = None
) -> Iterator[Log | None]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        yield None
        return
    try:
        about = os.fstat(descriptor)
        start, end = span or (0, about.st_size)
        end = min(end, about.st_size)
        is_readable = stat.S_ISREG(about.st_mode) and 0 <= start < end
        yield Log(descriptor, start, end, exit_code) if is_readable else None
    finally:
        os.close(descriptor)


def _ends(log: Log, head: int, tail: int) -> str:
    left_out = log.end - log.start - head - tail
    if left_out <= 0:
        data = log.read_exactly(log.start, log.end)
    else:
        first = log.read_exactly(log.start, log.start + head)
        last = log.read_exactly(log.end - tail, log.end)
        data = first + f"\n[... {left_out} bytes cut ...]\n".encode() + last
    return printable(data.decode(errors="replace"))


def _text(line: bytes) -> str:
    return printable(line.decode(errors="replace")).removesuffix("\n").rstrip(" ")
