"""Remove and copy the directories of attempts, most of which stay empty."""

import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from presmoke.util.files import remove_tree


def remove_if_empty(directory: Path) -> bool:
    """Returns whether it is gone."""
    try:
        os.rmdir(directory)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def has_entries(directory: Path) -> bool:
    try:
        return bool(os.listdir(directory))
    except OSError:
        return False


async def remove_directory(path: Path) -> None:
    """Most are empty or missing; a full one must not hold up the event loop."""
    if not remove_if_empty(path):
        import asyncio  # `exec` loads this module, and has no event loop.

        await asyncio.to_thread(remove_tree, path)


def mirror(source: Path, target: Path, since_ns: int, is_stopped: Callable[[], bool]) -> None:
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
            mirror(source / name, target / name, since_ns, is_stopped)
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
