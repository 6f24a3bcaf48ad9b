"""Short pieces of logs. Nothing here loads a whole one."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from presmoke.model.layout import AttemptFiles
from presmoke.record.run import Attempt, RunRecord, Step
from presmoke.report.text import printable, shorten

CUT = "[... cut ...]"
MAX_LINE_CHARS = 400


def step_output(record: RunRecord, attempt: Attempt, step: Step, head: int, tail: int) -> str:
    """What the stage itself printed: at most `head` and `tail` bytes around a marked cut."""
    span = step.end.output if step.end else None
    if span and span[0] == span[1]:
        return ""
    # An attempt's logs move to its directory after it has finished, perhaps between two looks.
    unfiled = AttemptFiles.while_running(attempt.files.name, attempt.number)
    for files in (attempt.files, unfiled, attempt.files):
        path = f"{record.directory}/{files.stage_log(step.stage)}"
        if text := excerpt(path, head, tail, span):
            return text
    return ""


def excerpt(path: str | Path, head: int, tail: int, span: tuple[int, int] | None = None) -> str:
    """Of the whole file, or of `span` in it. Empty if it cannot be read."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        start, end = span or (0, os.fstat(descriptor).st_size)
        left_out = end - start - head - tail
        if left_out <= 0:
            data = os.pread(descriptor, max(0, end - start), start)
        else:
            cut = f"\n[... {left_out} bytes cut ...]\n".encode()
            data = os.pread(descriptor, head, start) + cut + os.pread(descriptor, tail, end - tail)
    except (OSError, OverflowError):
        return ""
    finally:
        os.close(descriptor)
    return printable(data.decode(errors="replace"))


def pick_lines(lines: Sequence[str], wanted: Iterable[int]) -> list[str]:
    """Those of the wanted lines that exist, in order, with a mark for each gap."""
    picked, following = [], 0
    for index in sorted({index for index in wanted if 0 <= index < len(lines)}):
        if index > following:
            is_one_line = index == following + 1
            picked.append(shorten(lines[following], MAX_LINE_CHARS) if is_one_line else CUT)
        picked.append(shorten(lines[index], MAX_LINE_CHARS))
        following = index + 1
    return picked
