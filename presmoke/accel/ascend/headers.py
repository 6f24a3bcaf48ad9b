"""Compare the headers of an asc-devkit checkout with those of the installed CANN."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HEADER_DIRS = ("include", "impl")


class HeaderChange(NamedTuple):
    """The headers that a change touches, by their path in the checkout."""

    touched: frozenset[str] = frozenset()
    added: frozenset[str] = frozenset()


def not_installed(root: Path, home: Path, change: HeaderChange | None) -> list[str]:
    """The headers of `change` that the CANN in `home` does not have as the checkout has them.

    If the change is not known, all headers count that both have.
    """
    candidates = [home / "asc", home / f"{platform.machine()}-linux/asc"]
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
