"""Find the headers of asc-devkit that a change touches, and whether CANN has them installed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from presmoke.util import git
from presmoke.util.errors import PresmokeError

HEADER_DIRS = ("include", "impl")
_TRUNK = re.compile(r"refs/(remotes/[^/]+/(HEAD|master|main|v?\d+\.\d.*)|heads/(master|main))")


class HeaderChange(NamedTuple):
    """The headers that a change touches, by their path in the checkout."""

    touched: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()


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


def not_installed(root: Path, home: Path, change: HeaderChange | None) -> list[str]:
    """The headers of `change` that the CANN in `home` does not have as the checkout has them.

    If the change is not known, all headers count that both have.
    """
    candidates = [home / "asc", home / f"{os.uname().machine}-linux/asc"]
    installed = next(filter(os.path.isdir, candidates), candidates[0])
    if change is None:
        return sorted(_differing(root, installed))

    def is_left_out(name: str) -> bool:
        """Neither it nor an older header beside it is installed."""
        beside = (str(path.relative_to(root)) for path in (root / name).parent.glob("*.h"))
        older = {name} - change.added or set(beside) - change.added
        return bool(older) and not any(os.path.exists(installed / each) for each in {name, *older})

    names = sorted(n for n in change.touched if _content(root / n) != _content(installed / n))
    # Some headers are only compiled into libraries. An install of this very checkout shows which.
    is_excused = installed.is_dir() and names and all(map(is_left_out, names))
    return [] if is_excused and not any(_differing(root, installed)) else names


def _differing(root: Path, installed: Path) -> Iterator[str]:
    for directory in HEADER_DIRS:
        for header in (root / directory).rglob("*.h"):
            name = header.relative_to(root)
            if (theirs := _content(installed / name)) is not None and theirs != _content(header):
                yield str(name)


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None
