"""Remember that `--prepare` has installed another commit, until this checkout is prepared again."""

from pathlib import Path

from presmoke.settings.table import Settings

_NAME = "presmoke-prepared-elsewhere"


def marker_of(settings: Settings) -> Path:
    """The file that exists meanwhile. In git's directory it outlives `git clean`."""
    root = settings.project_root
    git_dir = next((d / ".git" for d in (root, *root.parents) if (d / ".git").exists()), None)
    return (git_dir if git_dir and git_dir.is_dir() else settings.own_dir) / _NAME
