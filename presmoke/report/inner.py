"""The inner tests of an attempt, from the JUnit file that it left."""

from contextlib import suppress

from presmoke.errors import PresmokeError
from presmoke.inner_tests import InnerTest, read_tests
from presmoke.record.run import Attempt, RunRecord
from presmoke.report.excerpts import locations


def tests_of(record: RunRecord, attempt: Attempt | None) -> list[InnerTest]:
    """Empty if there is no file that can be read."""
    for files in locations(attempt) if attempt and attempt.tests else ():
        with suppress(PresmokeError):
            return read_tests(record.directory / files.junit)
    return []
