"""Short pieces of logs. Nothing here loads a whole one."""

from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from presmoke.causes.attempt_output import open_log, open_output
from presmoke.causes.diagnosis import diagnose
from presmoke.causes.log import Log
from presmoke.record.run import Attempt, RunRecord, Step
from presmoke.util.text import printable, shorten

CUT = "[... cut ...]"
MAX_LINE_CHARS = 400
LINES_BEFORE, LINES_AFTER = 2, 3
"""How many lines are quoted around a cause."""


class Quote(NamedTuple):
    text: str
    is_cause: bool = False


def step_output(record: RunRecord, attempt: Attempt, step: Step, head: int, tail: int) -> str:
    """At most `head` and `tail` bytes of the stage's output, around a marked cut."""
    with open_output(record, attempt, step) as log:
        return _ends(log, head, tail) if log else ""


def excerpt(path: str | Path, head: int, tail: int) -> str:
    """At most `head` and `tail` bytes of a file. Empty if it cannot be read."""
    with open_log(path) as log:
        return _ends(log, head, tail) if log else ""


def quote_failure(record: RunRecord, attempt: Attempt, head: int, tail: int) -> list[Quote]:
    """The first `head` and last `tail` lines of the last stage, and those around the cause."""
    cause = diagnose(record, attempt).offset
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
