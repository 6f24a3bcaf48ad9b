"""The files that a run made, as its journal tells. Paths are relative to the run directory."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from presmoke.model.events import CardChecked
from presmoke.model.layout import (
    AGAINST_DIR,
    ARTIFACTS_DIR,
    BUILD_DIR,
    RUNNING_DIR,
    STATE_DIR,
    AttemptFiles,
    Directories,
)
from presmoke.record.run import RunRecord

_REPORTS = (
    *("effective_rc.txt", "status.txt", "junit.xml", "report.json", "report.html"),
    *("FINAL_REPORT.md", "ALL_CASE_TIMINGS.tsv", "FAILURES.tsv", "trace.json", "metrics.prom"),
)
_INNER_TESTS = "junit-tests.xml"
_REPORTS_OF_A_DIRECTORY = (
    *("meta.txt", "stdout.log", "stderr.log"),
    *("results/report.json", "results/report.md", "results/suggestions.md"),
)
_WORK_DIRS = (STATE_DIR, BUILD_DIR, RUNNING_DIR)
FIXED_NAMES = frozenset((*_REPORTS, _INNER_TESTS, *_WORK_DIRS))


def of_run(record: RunRecord) -> Iterator[str]:
    """All but the journal. A directory stands for all below it."""
    yield from reports_of(record)
    yield from _WORK_DIRS
    if record.tried_commit:
        yield AGAINST_DIR
    for result in record.results:
        if result.attempts:
            yield f"{ARTIFACTS_DIR}/{result.case.file_name}"
        for attempt in result.attempts:
            yield from attempt.files.everything()
    for card in record.cards.values():
        for check in card.checks:
            yield from of_check(check)


def reports_of(record: RunRecord) -> Iterator[str]:
    yield from _REPORTS
    attempts = record.attempts
    if any(attempt.tests for attempt in attempts):
        yield _INNER_TESTS
    names = Directories(record.hosts.values())
    directories = {names.for_first_attempts(None, []), *(a.files.directory for a in attempts)}
    for host in record.hosts.values():
        directories.update(names.for_first_attempts(host.name, [card.id]) for card in host.pool)
    yield from (f"{each}/{name}" for each in directories for name in _REPORTS_OF_A_DIRECTORY)


def of_check(check: CardChecked) -> list[str]:
    """Its log, and whatever else a control left."""
    if not check.log_file:
        return []
    log = PurePosixPath(check.log_file)
    return AttemptFiles(log.parts[0], log.stem).everything() if check.case else [check.log_file]
