"""Make, clear and tidy a run directory. Only what its journal accounts for is ever deleted."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import count
from pathlib import Path
from urllib.parse import quote

from presmoke.model.case import MODES
from presmoke.model.events import RunFinished, RunStopped
from presmoke.model.layout import (
    ARTIFACTS_DIR,
    BUILD_DIR,
    JOURNAL,
    PROBES_DIR,
    REPORTS_DIR,
    RUNNING_DIR,
    AttemptFiles,
)
from presmoke.record import own_files
from presmoke.record.fold import load_run
from presmoke.record.in_use import is_in_use
from presmoke.record.journal import Journal
from presmoke.record.run import RunRecord
from presmoke.record.run_times import keep_end
from presmoke.util.errors import PresmokeError
from presmoke.util.files import hide_from_git, remove_tree

# The suffix is a host, an attempt or a shard.
_ATTEMPTS_DIR = re.compile(r"(full|check|retry_.+)_card[0-9]+(?P<suffix>_.+)?", re.DOTALL)
_SHARED_DIRS = {ARTIFACTS_DIR: [f"*__{mode}" for mode in MODES], PROBES_DIR: ["*_card*_*.log"]}


def fresh_path(project_root: Path, arch: str) -> Path:
    name = f"presmoke_{arch.replace('/', '_')}_{time.strftime('%Y%m%d_%H%M%S')}"
    names = (name if number == 1 else f"{name}_{number}" for number in count(1))
    paths = (project_root / REPORTS_DIR / name for name in names)
    return next(path for path in paths if not os.path.lexists(path))


def work_dirs(project_root: Path, run_id: str) -> Path:
    """The parent of the directories in which this machine works as a host of a run."""
    return project_root / ".presmoke" / "hosts" / quote(run_id, safe="")


def start_journal(run_dir: Path) -> tuple[Journal, Path | None]:
    """Clear the directory of an earlier run's files.

    Any others that have names which the new run may need are moved to the returned directory.
    """
    aside = run_dir / f".replaced-{time.strftime('%Y%m%d_%H%M%S')}-{os.getpid()}"
    try:
        if run_dir.parent.name == REPORTS_DIR and not os.path.lexists(run_dir):
            hide_from_git(run_dir)
        run_dir.mkdir(parents=True, exist_ok=True)
        journal, earlier = _open_earlier_run(run_dir) or (None, None)
        if earlier:
            remove_paths(run_dir, own_files.of_run(earlier))
        elif os.path.lexists(run_dir / JOURNAL):
            _move(run_dir, JOURNAL, aside)
        journal = journal or Journal(run_dir)
        journal.start_over()
        for name in list(_in_the_way(run_dir)):
            _move(run_dir, name, aside)
    except OSError as error:
        raise PresmokeError(f"cannot use {run_dir} as the run directory: {error}") from None
    return journal, aside if aside.exists() else None


def withdraw_verdict(run_dir: Path) -> None:
    """A run that was to replace the one in `run_dir` did not start, so that must not read as green.

    Its journal and logs stay, for `--rerun-failed` and `--resume`. A run that is going is spared.
    """
    with suppress(OSError, PresmokeError):
        if opened := _open_earlier_run(run_dir):
            with opened[0] as journal:
                remove_paths(run_dir, own_files.reports_of(opened[1]))
                if opened[1].exit_code == 0:
                    journal.take_over()
                    journal.append(RunStopped(reason="a later run in this directory did not start"))
                    journal.append(RunFinished())


def delete_run(run_dir: Path) -> None:
    """Raises PresmokeError for a run that is going. What the user added to the directory stays."""
    if opened := _open_earlier_run(run_dir):
        with opened[0]:
            remove_paths(run_dir, [*own_files.of_run(opened[1]), JOURNAL])
        remove_if_bare(run_dir)


def remove_if_bare(run_dir: Path) -> None:
    """Remove a run directory that holds no more than what hid it from git."""
    if os.listdir(run_dir) in ([], [".gitignore"]):
        remove_tree(run_dir)


@contextmanager
def holding_run(run_dir: Path, only_looks: bool = False) -> Iterator[RunRecord]:
    """A run's record, while no other process can resume it. Raises PresmokeError if it is going.

    With `only_looks`, no lock is taken.
    """
    if is_in_use(run_dir / JOURNAL) and not load_run(run_dir).has_finished:
        raise PresmokeError("it is still running")
    with nullcontext() if only_looks else Journal(run_dir):
        yield load_run(run_dir)


def tidy(record: RunRecord) -> None:
    """File what a killed run left unfiled, and remove the scaffolding."""
    run_dir = record.directory
    if (run_dir / RUNNING_DIR).is_dir() and not (run_dir / RUNNING_DIR).is_symlink():
        for directory, _, _ in os.walk(run_dir / RUNNING_DIR, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)
    if (run_dir / RUNNING_DIR).is_dir():
        keep_end(run_dir)
        for result in record.results:
            for attempt in result.attempts:
                unfiled = AttemptFiles.while_running(result.case.file_name, attempt.number)
                unfiled.move_to(attempt.files, run_dir)
        remove_tree(run_dir / RUNNING_DIR)
    for name in (BUILD_DIR, ARTIFACTS_DIR):
        with suppress(OSError):
            (run_dir / name).rmdir()


def _open_earlier_run(run_dir: Path) -> tuple[Journal, RunRecord] | None:
    """Its locked journal and its record. None unless the directory has a journal that reads."""
    if (run_dir / JOURNAL).is_symlink() or not (run_dir / JOURNAL).is_file():
        return None
    journal = Journal(run_dir)
    try:
        return journal, load_run(run_dir)
    except PresmokeError:
        journal.close()
        return None


def paths_in(top: Path, names: Iterable[str]) -> list[Path]:
    """The names that exist below `top`, and that no symbolic link leads to."""
    top = top.resolve()
    is_plain = cache(lambda parent: Path(os.path.realpath(top / parent)) == top / parent)
    found = (name for name in dict.fromkeys(names) if os.path.lexists(f"{top}/{name}"))
    return [top / name for name in found if is_plain(os.path.dirname(name))]


def remove_paths(top: Path, names: Iterable[str]) -> None:
    """Remove `paths_in(top, names)`, and the directories below `top` that this empties."""
    names = list(names)
    for path in paths_in(top, names):
        remove_tree(path)
    parents = {Path(parent) for parent in set(map(os.path.dirname, names))}
    parents = parents.union(*(parent.parents for parent in parents)) - {Path()}
    for directory in sorted(paths_in(top, map(str, parents)), reverse=True):
        with suppress(OSError):
            directory.rmdir()


def _in_the_way(run_dir: Path) -> Iterator[str]:
    for entry in run_dir.iterdir():
        match = _ATTEMPTS_DIR.fullmatch(entry.name)
        if entry.name in own_files.FIXED_NAMES or (
            match and (entry.is_dir() or not match["suffix"])
        ):
            yield entry.name
    # Many CI jobs keep files of their own in directories of these names.
    for directory, patterns in _SHARED_DIRS.items():
        if (run_dir / directory).is_dir():
            found = (path for glob in patterns for path in (run_dir / directory).glob(glob))
            yield from (f"{directory}/{path.name}" for path in found)
        elif os.path.lexists(run_dir / directory):
            yield directory


def _move(run_dir: Path, name: str, aside: Path) -> None:
    (aside / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(run_dir / name, aside / name)
