"""What must be the same on every host: presmoke, and the checkout."""

import hashlib
import os
from functools import cache
from pathlib import Path

import presmoke
from presmoke.util import git

Identity = dict[str, str | None]
"""Plain data, since the host that answers may have any version of presmoke."""


def identify(root: str) -> Identity:
    return {
        "presmoke": _this_presmoke(),
        "checkout": root if os.path.isdir(root) else None,
        "commit": git.current_commit(Path(root)),
    }


def difference(ours: Identity, theirs: Identity) -> str | None:
    """The rest of a sentence that begins with the host's name."""
    if theirs["presmoke"] != ours["presmoke"]:
        return f"has presmoke {theirs['presmoke']}, and this machine has {ours['presmoke']}"
    if theirs["checkout"] is None:
        return f"has no checkout at {ours['checkout']}"
    if theirs["commit"] != ours["commit"]:
        there, here = (f"commit {c}" if (c := i["commit"]) else "no commit" for i in (theirs, ours))
        return f"has {ours['checkout']} at {there}, and this machine has it at {here}"
    return None


@cache
def _this_presmoke() -> str:
    """Kept, as the imported code is: a worker may outlive an update of the files."""
    package, digest = Path(presmoke.__file__).parent, hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        if not file.is_relative_to(package / "bundled"):  # Only a wheel has it.
            digest.update(file.read_bytes())
    return f"{presmoke.__version__} (sources {digest.hexdigest()[:8]})"
