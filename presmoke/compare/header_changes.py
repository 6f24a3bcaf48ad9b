"""Find the headers of asc-devkit that the change under test touches."""

import re
from contextlib import suppress
from pathlib import Path

from presmoke.accel.ascend.headers import HEADER_DIRS
from presmoke.accel.ascend.headers import HeaderChange as HeaderChange
from presmoke.accel.ascend.headers import not_installed as not_installed
from presmoke.util import git
from presmoke.util.errors import PresmokeError

_TRUNK = re.compile(r"refs/(remotes/[^/]+/(HEAD|master|main|v?\d+\.\d.*)|heads/(master|main))")


def base_of_the_change(root: Path, ref: str | None, has_edits: bool) -> str | None:
    """The commit on which the change builds. None without git, or if a clone is too shallow.

    A branch's change begins where it left `ref`, or else the main or a release branch. On such a
    branch itself it is the last commit, unless that is published and there are edits on top.
    """
    if (head := git.current_commit(root)) is None:
        return None
    listed = git.run(root, "for-each-ref", "--format=%(refname)").split()
    trunks = list(filter(_TRUNK.fullmatch, listed))
    published = [ref] if ref else [name for name in trunks if name.startswith("refs/remotes/")]
    if others := published or trunks:
        try:
            base = git.run(root, "merge-base", "--end-of-options", head, *others).strip()
        except PresmokeError:
            return None
        if base != head or (published and has_edits):
            return base
    with suppress(PresmokeError):
        return git.run(root, "rev-parse", "--verify", f"{head}^").strip()
    is_shallow = git.run(root, "rev-parse", "--is-shallow-repository").strip() == "true"
    return None if is_shallow else head


def headers_changed_since(root: Path, base: str) -> HeaderChange:
    """What differs between `base` and the files of the checkout, tracked or not."""

    def listed(*command: str) -> frozenset[str]:
        paths = (f"{directory}/*.h" for directory in HEADER_DIRS)
        return frozenset(filter(None, git.run(root, *command, "-z", "--", *paths).split("\0")))

    diff = "diff", "--name-only", "--no-renames", "--relative", base
    added = listed(*diff, "--diff-filter=A") | listed("ls-files", "--others", "--exclude-standard")
    return HeaderChange(listed(*diff) | added, added)
