"""Globs over case ids and file paths.

`*` crosses slashes, and `**/` also matches no directory at all. Brackets are plain text,
because matrix ids contain them.
"""

import re
from functools import cache

_WILDCARDS = {"**/": "(?:.*/)?", "*": ".*", "?": "."}


@cache
def _compiled(glob: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*/|\*+|\?)", glob)
    tokens = ("*" if set(part) == {"*"} else part for part in parts)
    return re.compile("".join(_WILDCARDS.get(t) or re.escape(t) for t in tokens), re.DOTALL)


def matches(glob: str, text: str) -> bool:
    return _compiled(glob).fullmatch(text) is not None


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text
