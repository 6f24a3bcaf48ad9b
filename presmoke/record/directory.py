"""Make and tidy a run directory, without touching anything in it that is not ours."""

import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from presmoke.errors import PresmokeError
from presmoke.files import remove_tree
from presmoke.model.layout import (
    ARTIFACTS_DIR,
    BUILD_DIR,
    JOURNAL,
    RUNNING_DIR,
    STATE_DIR,
    AttemptFiles,
)
from presmoke.record.journal import Journal
from presmoke.record.run import RunRecord

REPORTS_DIR = "presmoke_reports"
_OUR_NAMES = {
    *("status.txt", "FINAL_REPORT.md", "ALL_CASE_TIMINGS.tsv", "FAILURES.tsv", "junit.xml"),
    *("effective_rc.txt", "report.json", "report.html", "trace.json", "metrics.prom"),
    *(STATE_DIR, BUILD_DIR, RUNNING_DIR),
}
_ATTEMPTS_DIR = re.compile(r"(full|retry_.+)_card[0-9]+(_.+)?", re.DOTALL)


def fresh_path(project_root: Path, arch: str) -> Path:
    name = f"presmoke_{arch.replace('/', '_')}_{time.strftime('%Y%m%d_%H%M%S')}"
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    paths = (project_root / REPORTS_DIR / name for name in names)
    return next(path for path in paths if not os.path.lexists(path))


def start_journal(run_dir: Path) -> tuple[Journal, Path | None]:
    """Clear the directory of an earlier run's results.

    Files that have our names but are not known to be ours are moved to the returned directory.
    """
    try:
        run_dir.mkdir(parents=True, exist_ok=True)
        was_a_run = _starts_with(run_dir / JOURNAL, b'{"event":"run_started"')
        aside = run_dir / f".replaced-{time.strftime('%Y%m%d_%H%M%S')}-{os.getpid()}"
        if not was_a_run and os.path.lexists(run_dir / JOURNAL):
            _move(run_dir / JOURNAL, aside)
        journal = Journal(run_dir)
        journal.start_over()
        for entry in list(run_dir.iterdir()):
            if entry.name in _OUR_NAMES or _ATTEMPTS_DIR.fullmatch(entry.name):
                remove_tree(entry) if was_a_run else _move(entry, aside)
        # Many CI jobs keep files of their own in a directory of this name.
        for mode in ("npu", "cpu", "sim"):
            for entry in list((run_dir / ARTIFACTS_DIR).glob(f"*__{mode}")):
                remove_tree(entry) if was_a_run else _move(entry, aside / ARTIFACTS_DIR)
    except OSError as error:
        raise PresmokeError(f"cannot use {run_dir} as the run directory: {error}") from None
    return journal, aside if aside.exists() else None


def tidy(record: RunRecord) -> None:
    """File what a killed run left unfiled, and remove the scaffolding."""
    run_dir = record.directory
    if (run_dir / RUNNING_DIR).is_dir() and not (run_dir / RUNNING_DIR).is_symlink():
        for directory, _, _ in os.walk(run_dir / RUNNING_DIR, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)
    if (run_dir / RUNNING_DIR).is_dir():
        for result in record.results:
            for attempt in result.attempts:
                unfiled = AttemptFiles.while_running(result.case.file_name, attempt.number)
                unfiled.move_to(attempt.files, run_dir)
        remove_tree(run_dir / RUNNING_DIR)
    for name in (BUILD_DIR, ARTIFACTS_DIR):
        with suppress(OSError):
            (run_dir / name).rmdir()


def _starts_with(path: Path, start: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return start.startswith(file.read(len(start)))


def _move(entry: Path, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    entry.rename(directory / entry.name)
