"""Save what a build left, so that every later attempt of its case can start from that."""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from presmoke.host.workspace import has_entries, remove_directory
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.layout import SAVED_BUILDS_DIR
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree


class _Saved(NamedTuple):
    ctimes: dict[str, int]
    """For each directory that the build did not leave empty, when its copy was begun."""
    problem: str | None = None


class SavedBuilds:
    """Copies of the directories that builds wrote to, each of which has a fixed name."""

    def __init__(self, run_dir: Path, is_stopped: Callable[[], bool]) -> None:
        self._root = run_dir / SAVED_BUILDS_DIR
        self._is_stopped = is_stopped
        self._saved: dict[CaseKey, _Saved] = {}

    async def save(self, case: Case, directories: Mapping[str, Path]) -> None:
        """Copy the directories. If that fails, only a later attempt that needs them fails."""
        ctimes = {}
        try:
            for name, directory in directories.items():
                if has_entries(directory):
                    copy = self._root / case.file_name / name
                    await remove_directory(copy)  # A run that was killed may have left one.
                    copy.mkdir(parents=True)
                    ctimes[name] = copy.stat().st_ctime_ns
                    await asyncio.to_thread(_mirror, directory, copy, 0, self._is_stopped)
        except OSError as error:
            await remove_directory(self._root / case.file_name)
            self._saved[case.key] = _Saved({}, str(error))
        else:
            self._saved[case.key] = _Saved(ctimes)

    async def restore(self, case: Case, directories: Mapping[str, Path]) -> None:
        """Put the copies back. Raises PresmokeError if the case's build is not here."""
        missing = "it was not built here" if Stage.BUILD in case.commands else None
        saved = self._saved.get(case.key, _Saved({}, missing))
        if self._is_stopped():
            raise InterruptedError
        if saved.problem:
            raise PresmokeError(f"its build cannot be restored: {saved.problem}")
        for name, directory in directories.items():
            if name in saved.ctimes:
                copy, since_ns = self._root / case.file_name / name, saved.ctimes[name]
                directory.parent.mkdir(parents=True, exist_ok=True)
                await asyncio.to_thread(_mirror, copy, directory, since_ns, self._is_stopped)
            else:
                await remove_directory(directory)
                directory.mkdir(parents=True)

    def holds(self, case: Case, name: str) -> bool:
        """Whether the build left something in the directory of that name."""
        return case.key in self._saved and name in self._saved[case.key].ctimes

    async def discard(self, case: Case) -> None:
        if (saved := self._saved.pop(case.key, None)) and saved.ctimes:
            await remove_directory(self._root / case.file_name)

    async def discard_all(self) -> None:
        await remove_directory(self._root)


def _mirror(source: Path, target: Path, since_ns: int, is_stopped: Callable[[], bool]) -> None:
    """Make `target` a copy of `source`, as it was at the ctime `since_ns`.

    Only what has changed since is copied again. Unlike an mtime, no program can set a ctime back.
    """
    if is_stopped():
        raise InterruptedError("the run ended early")
    wanted = source.lstat()
    found = target.lstat() if os.path.lexists(target) else None
    if stat.S_ISDIR(wanted.st_mode):
        if not (found and stat.S_ISDIR(found.st_mode)):
            remove_tree(target)
            target.mkdir()
        target.chmod(0o700)
        names = set(os.listdir(source))
        for name in set(os.listdir(target)) - names:
            remove_tree(target / name)
        for name in names:
            _mirror(source / name, target / name, since_ns, is_stopped)
    elif found and found.st_ctime_ns < since_ns and _summary(found) == _summary(wanted):
        return
    else:
        remove_tree(target)
        if stat.S_ISREG(wanted.st_mode) or stat.S_ISLNK(wanted.st_mode):
            shutil.copyfile(source, target, follow_symlinks=False)
        else:
            os.mknod(target, wanted.st_mode, wanted.st_rdev)
    shutil.copystat(source, target, follow_symlinks=False)


def _summary(status: os.stat_result) -> tuple[int, int, int]:
    """A file keeps its ctime when its directory is renamed, so that alone does not identify it."""
    return status.st_mode, status.st_size, status.st_mtime_ns
