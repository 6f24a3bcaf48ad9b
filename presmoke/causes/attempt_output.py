"""Open what an attempt left in the run directory: its stages' logs and its inner tests."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from presmoke.causes.inner_tests import InnerTest, read_tests
from presmoke.causes.log import Log
from presmoke.model.layout import AttemptFiles
from presmoke.record.run import Attempt, RunRecord, Step
from presmoke.util.errors import PresmokeError


def tests_of(record: RunRecord, attempt: Attempt | None) -> list[InnerTest]:
    """The attempt's inner tests. Empty if it left no JUnit file that can be read."""
    for files in locations(attempt) if attempt and attempt.tests else ():
        with suppress(PresmokeError):
            return read_tests(record.directory / files.junit)
    return []


def locations(attempt: Attempt) -> tuple[AttemptFiles, ...]:
    """Where to look for an attempt's files, which may move to their directory meanwhile."""
    running = AttemptFiles.while_running(attempt.files.name, attempt.number)
    return attempt.files, running, attempt.files


@contextmanager
def open_output(record: RunRecord, attempt: Attempt, step: Step) -> Iterator[Log | None]:
    """What the stage itself printed. None if that is nothing, or cannot be read."""
    span = step.end.output if step.end else None
    for files in () if span and span[0] == span[1] else locations(attempt):
        with open_log(record.directory / files.stage_log(step.stage), span, step.rc) as log:
            if log:
                yield log
                return
    yield None


@contextmanager
def open_log(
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
