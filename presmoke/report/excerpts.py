"""Short pieces of logs. Nothing here loads a whole one."""

import os
from pathlib import Path

from presmoke.record.run import Attempt, RunRecord, Step
from presmoke.report.text import printable


def step_output(record: RunRecord, attempt: Attempt, step: Step, head: int, tail: int) -> str:
    """What the stage itself printed: at most `head` and `tail` bytes around a marked cut."""
    path = f"{record.directory}/{attempt.files.stage_log(step.stage)}"
    if step.end is not None and step.end.output[0] == step.end.output[1]:
        return ""
    return excerpt(path, head, tail, step.end.output if step.end else None)


def excerpt(path: str | Path, head: int, tail: int, span: tuple[int, int] | None = None) -> str:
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
    except OSError:
        return ""
    finally:
        os.close(descriptor)
    return printable(data.decode(errors="replace"))
