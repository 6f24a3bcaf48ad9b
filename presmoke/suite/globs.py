"""Globs over case ids and file paths.

`*` crosses slashes, and `**/` also matches no directory at all. Brackets are plain text,
because matrix ids contain them.
"""

import re
from collections.abc import Callable
from functools import cache

_WILDCARDS = {"**/": "(?:.*/)?", "*": ".*", "?": "."}


@cache
def matcher(*globs: str) -> Callable[[str], object]:
    """A function that is true of a text which one of the globs matches as a whole."""
    return re.compile("|".join(map(_expression, globs)) or "(?!)", re.DOTALL).fullmatch


def _expression(glob: str) -> str:
    parts = re.split(r"((?<![^/])\*\*/|\*+|\?)", glob)
    tokens = ("*" if set(part) == {"*"} else part for part in parts)
    return "".join(_WILDCARDS.get(token) or re.escape(token) for token in tokens)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text
