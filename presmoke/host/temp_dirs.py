"""The temporary directories of a run's attempts."""

import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from presmoke.host.file_trees import remove_directory
from presmoke.model.case import CaseKey


class TempDirs:
    """Not in the run directory, whose path may be too long for a Unix socket's 108 bytes."""

    def __init__(self) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="presmoke-")).absolute()
        self._numbers = count(1)
        self._of_case: dict[CaseKey, Path] = {}

    def of_case(self, key: CaseKey) -> Path:
        """Where its current attempt has one. After `remove`, that is a new path."""
        if key not in self._of_case:
            self._of_case[key] = self.new_path()
        return self._of_case[key]

    def new_path(self) -> Path:
        return self.root / str(next(self._numbers))

    async def remove(self, key: CaseKey) -> None:
        if directory := self._of_case.pop(key, None):
            with suppress(OSError):  # It is not used again, and the end of the run tries once more.
                await remove_directory(directory)
