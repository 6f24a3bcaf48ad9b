"""Where a host writes during a run: a run directory of its own, inside its checkout."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from presmoke.model.layout import ARTIFACTS_DIR, BUILD_DIR, STATE_DIR
from presmoke.record.directory import work_dirs
from presmoke.util.files import remove_tree


def work_dir(project_root: Path, run_id: str, host: str) -> Path:
    """The same when the run is resumed, since a case may need what an earlier one left."""
    return work_dirs(project_root, run_id) / quote(host, safe="@")


def clear_work_dir(directory: Path, may_resume: bool) -> None:
    """Remove what the orchestrator now has. The builds of failed cases stay, as on one host."""
    kept = (BUILD_DIR, STATE_DIR, ARTIFACTS_DIR) if may_resume else (BUILD_DIR,)
    with suppress(OSError):
        for entry in list(directory.iterdir()):
            if entry.name not in kept or not any(entry.iterdir()):
                remove_tree(entry)
        directory.rmdir()
        directory.parent.rmdir()
