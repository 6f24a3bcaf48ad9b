"""The directories in which an attempt writes on this host. Most of them stay empty."""

import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path

from presmoke.model.case import Case, CaseKey
from presmoke.model.layout import ARTIFACTS_DIR, BUILD_DIR, AttemptFiles
from presmoke.util.files import remove_tree

_FILE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, by which Linux dates files."""


@dataclass(frozen=True)
class Workspace:
    """The paths of one attempt in the run directory."""

    run_dir: Path
    case: Case
    number: int
    is_control: bool = False
    began_ns: int = field(default_factory=lambda: time.clock_gettime_ns(_FILE_CLOCK))

    @cached_property
    def files(self) -> AttemptFiles:
        return AttemptFiles.while_running(self.case.file_name, self.number, self.is_control)

    @cached_property
    def build_dir(self) -> Path:
        return self.run_dir / BUILD_DIR / self.case.file_name

    @cached_property
    def artifact_dir(self) -> Path:
        """A control has its own, which is thrown away."""
        own = f"{ARTIFACTS_DIR}/{self.case.file_name}"
        return self.run_dir / (self.files.artifacts if self.is_control else own)

    @cached_property
    def junit(self) -> Path:
        return self.run_dir / self.files.junit

    @cached_property
    def profile_dir(self) -> Path:
        return self.run_dir / self.files.profile

    @cached_property
    def runtime_log_dir(self) -> Path:
        return self.run_dir / self.files.runtime_logs

    @cached_property
    def msprof_dir(self) -> Path:
        return self.run_dir / self.files.directory / "scratch" / self.case.file_name


class TempDirs:
    """Each attempt's TMPDIR. A path in the run directory may be too long for a Unix socket."""

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="presmoke-")).absolute()
        self._numbers = count(1)
        self._of_case: dict[CaseKey, Path] = {}

    def of_case(self, key: CaseKey) -> Path:
        """The directory of the case's current attempt. After `remove`, it has a new path."""
        if key not in self._of_case:
            self._of_case[key] = self.new_path()
        return self._of_case[key]

    def new_path(self) -> Path:
        return self.root / str(next(self._numbers))

    async def remove(self, key: CaseKey) -> None:
        if directory := self._of_case.pop(key, None):
            with suppress(OSError):  # It is not used again, and the end of the run tries once more.
                await remove_directory(directory)


def remove_if_empty(directory: Path) -> bool:
    """Remove an empty directory. Returns whether it is gone."""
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
    """Remove a tree. One that is not empty goes in a thread, to keep the event loop free."""
    if not remove_if_empty(path):
        import asyncio  # `exec` loads this module, and has no event loop.

        await asyncio.to_thread(remove_tree, path)
