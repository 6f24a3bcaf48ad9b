"""Find the locks that killed processes left in torch's cache of compiled extensions.

torch locks a build by creating a file, and whoever finds that file waits until it is gone.
"""

import os
from collections.abc import Mapping
from pathlib import Path

CACHE_VARIABLE = "TORCH_EXTENSIONS_DIR"


def cache_dir(variables: Mapping[str, str]) -> str:
    caches = variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME', '')}/.cache"
    return variables.get(CACHE_VARIABLE) or f"{caches}/torch_extensions"


def stale_locks(cache: Path) -> list[str]:
    """A build keeps its lock open. The default cache has a level for the version of Python."""
    locks = {os.path.realpath(lock) for name in ("*/lock", "*/*/lock") for lock in cache.glob(name)}
    if locks:
        import psutil

        for process in psutil.process_iter(["open_files"]):
            locks.difference_update(file.path for file in process.info["open_files"] or ())
    return sorted(locks)
