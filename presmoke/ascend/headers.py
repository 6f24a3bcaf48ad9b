"""Compare the headers of an asc-devkit checkout with those of the installed CANN."""

import filecmp
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from presmoke.ascend.cann import home_of

HEADER_DIRS = ("include", "impl")


def header_warning(root: Path, environ: Mapping[str, str]) -> str | None:
    """A warning if the installed headers, which the samples build with, are not the checkout's."""
    home = home_of(environ)
    candidates = [home / "asc", home / f"{platform.machine()}-linux/asc"] if home else []
    installed = next(filter(os.path.isdir, candidates), None)
    differing = sorted(_differing_headers(root, installed)) if installed else []
    if not differing:
        return None
    more = f" and {len(differing) - 1} more" if len(differing) > 1 else ""
    return (
        f"this checkout's headers differ from those in {installed}: {differing[0]}{more}. "
        "The samples build with the installed ones; install the checkout to test it"
    )


def _differing_headers(root: Path, installed: Path) -> Iterator[str]:
    """A header that only the checkout has does not count, since not all are installed."""
    for directory in HEADER_DIRS:
        for header in (root / directory).rglob("*.h"):
            name = header.relative_to(root)
            with suppress(OSError):
                if not filecmp.cmp(header, installed / name, shallow=False):
                    yield str(name)
