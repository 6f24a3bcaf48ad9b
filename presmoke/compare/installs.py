"""Remember that another commit has been installed, until this checkout is installed again.

`--prepare` and the set-ups are the installers: what they do outlasts the worktree of a commit.
"""

from collections.abc import Set
from pathlib import Path

from presmoke.settings.table import Settings
from presmoke.util import git
from presmoke.util.files import read_text, write_atomically

PREPARE = "--prepare"
"""Its name among the installers. The others are the names of set-ups."""
_NAME = "presmoke-prepared-elsewhere"


def installers_of(settings: Settings) -> set[str]:
    setups = {str(t.keys.get("name")).strip() for t in settings.tables if t.kind == "setup"}
    return setups if settings.prepare is None else {PREPARE, *setups}


def marker_of(settings: Settings) -> Path:
    """The file that exists meanwhile. In git's directory it outlives `git clean`."""
    top = git.checkout_around(settings.project_root)
    return (top / ".git" if top and (top / ".git").is_dir() else settings.own_dir) / _NAME


def ran_elsewhere(settings: Settings) -> set[str]:
    """The installers that may have run for another commit since they last ran for this one."""
    marker = marker_of(settings)
    return set(read_text(marker, limit=2**20).split()) if marker.exists() else set()


def note_ran_elsewhere(settings: Settings, installers: Set[str]) -> None:
    if installers:
        write_atomically(marker_of(settings), "\n".join(sorted(installers)))
    else:
        marker_of(settings).unlink(missing_ok=True)
