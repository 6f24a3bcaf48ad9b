"""Fetch an uploaded run."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from presmoke.cloud.transfer.supervisor import transfer
from presmoke.cloud.url import StoreUrl, check_url, path_of
from presmoke.util.errors import PresmokeError
from presmoke.util.files import new_directory


def fetch_run(url: str, into: Path, environ: Mapping[str, str]) -> Path:
    """A new directory in `into` with the whole run, every checksum verified; or else nothing."""
    source = check_url(url)
    try:
        if source.scheme == "file" and not os.path.isdir(source.directory):
            raise PresmokeError("no run is stored there")
        # Two runs may share a name, and only a fresh directory is sure to hold no symlink.
        run_dir = new_directory(into, _run_name(source))
        try:
            transfer("downloading", run_dir, source, environ)
        except BaseException:
            shutil.rmtree(run_dir, ignore_errors=True)
            raise
    except (PresmokeError, OSError) as error:
        raise PresmokeError(f"cannot fetch {source}: {error}") from None
    return run_dir


def _run_name(url: StoreUrl) -> str:
    name = path_of(url.prefix).rpartition("/")[2]
    return "run" if name in ("", ".", "..") or "\0" in name else name
