"""Store a run directory under `URL/<run name>/`."""

import os
from collections.abc import Mapping
from pathlib import Path

from presmoke.cloud.url import check_url
from presmoke.util.errors import PresmokeError


def upload_run(run_dir: Path, url: str, environ: Mapping[str, str]) -> str:
    """Upload the run and return its URL. The text of a PresmokeError holds no credential."""
    from presmoke.cloud.transfer.supervisor import transfer  # It loads network modules.

    run_dir = Path(os.path.realpath(run_dir))
    target = check_url(url).child(run_dir.name)
    try:
        if not run_dir.is_dir():
            raise PresmokeError(f"{run_dir} is not a directory")
        if target.scheme == "file":
            if Path(os.path.realpath(target.directory)).is_relative_to(run_dir):
                raise PresmokeError("that is the run directory itself, or lies inside it")
            os.makedirs(target.directory, exist_ok=True)
        transfer("uploading", run_dir, target, environ)
    except (PresmokeError, OSError) as error:
        raise PresmokeError(f"upload to {target} failed: {error}") from None
    return str(target)
