"""Follow the logs that the Ascend runtime writes for one worker."""

import os
from contextlib import suppress
from pathlib import Path


class RuntimeLogs:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._size = 0

    def codes(self) -> list[str]:
        """The error codes in the logs, or none if nothing was written since the last call."""
        size, self._size = self._size, _size_of(str(self.directory))
        if self._size == size:
            return []
        from presmoke.host.stages import codes_in_logs

        return codes_in_logs(self.directory)


def _size_of(directory: str) -> int:
    size = 0
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            is_directory = entry.is_dir(follow_symlinks=False)
            size += _size_of(entry.path) if is_directory else entry.stat().st_size
    return size
