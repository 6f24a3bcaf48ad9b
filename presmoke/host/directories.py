"""Make and remove the directories of attempts, most of which stay empty."""

import asyncio
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from presmoke.files import remove_tree
from presmoke.model.layout import SPARES_DIR

MAX_SPARES = 64


class Spares:
    """Hands empty directories on to later attempts, since freeing one can wait for the disk."""

    def __init__(self, run_dir: Path) -> None:
        self._home = f"{run_dir}/{SPARES_DIR}"
        self._count = 0

    def provide(self, directory: str) -> None:
        if self._count:
            with suppress(OSError):
                os.rename(f"{self._home}/{self._count}", directory)
                self._count -= 1
                return
        make_directory(directory)

    def take_if_empty(self, directory: str) -> bool:
        """Returns whether it is gone."""
        with suppress(OSError):
            if self._count < MAX_SPARES and self._is_as_new(directory):
                os.rename(directory, f"{self._home}/{self._count + 1}")
                self._count += 1
                return True
        return remove_if_empty(directory)

    def _is_as_new(self, directory: str) -> bool:
        """A stage may have changed its permissions, or put a link in its place."""
        return os.lstat(directory).st_mode == self._usual_mode and not os.listdir(directory)

    @cached_property
    def _usual_mode(self) -> int:
        """That of the spares' home, which is made when the first one is offered."""
        make_directory(self._home)
        return os.stat(self._home).st_mode


def make_directory(path: str) -> None:
    """`makedirs` would look at the parents first, which nearly always exist."""
    try:
        os.mkdir(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        os.makedirs(path, exist_ok=True)


def remove_if_empty(directory: str) -> bool:
    """Returns whether it is gone."""
    try:
        os.rmdir(directory)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def has_entries(directory: str) -> bool:
    try:
        return bool(os.listdir(directory))
    except OSError:
        return False


async def remove_directory(path: str) -> None:
    """Most are empty or missing; a full one must not hold up the event loop."""
    if not remove_if_empty(path):
        await asyncio.to_thread(remove_tree, Path(path))
