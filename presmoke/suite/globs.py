"""Globs over case ids and file paths.

`*` crosses slashes, and `**/` also matches no directory at all. Brackets are plain text,
because matrix ids contain them. `{a,b}` matches either text, and also itself.
"""

import re
from collections.abc import Callable
from functools import cache

from presmoke.util.errors import PresmokeError

MAX_ALTERNATIVES = 1024
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_BRACES_OF_NAMES = re.compile(r"\{([^{}*?]*,[^{}*?]*)\}")
_WILDCARDS = {"**/": "(?:.*/)?", "*": ".*", "?": "."}


@cache
def matcher(*globs: str) -> Callable[[str], object]:
    """A function that is true of a text which one of the globs matches as a whole."""
    plain = dict.fromkeys(each for glob in globs for each in (glob, *alternatives(glob)))
    return re.compile("|".join(map(_expression, plain)) or "(?!)", re.DOTALL).fullmatch


def path_matcher(*globs: str) -> Callable[[str], object]:
    """A function that is true of a path which one of the globs matches, or a directory above it."""
    return matcher(*globs, *(glob.rstrip("/") + "/*" for glob in globs))


def alternatives(glob: str, braces: re.Pattern[str] = _BRACES) -> list[str]:
    """The globs without braces that a glob stands for, as a shell expands them."""
    found = [glob]
    while any(map(braces.search, found)):
        found = list(dict.fromkeys(each for text in found for each in _expand_once(text, braces)))
        if len(found) > MAX_ALTERNATIVES:
            raise PresmokeError(f'"{glob}" has more than the limit of {MAX_ALTERNATIVES} forms')
    return found


def required_parts(glob: str) -> list[str]:
    """The globs that must each match something: one for each plain name in braces."""
    return alternatives(glob, _BRACES_OF_NAMES)


def _expand_once(glob: str, braces: re.Pattern[str]) -> list[str]:
    if not (found := braces.search(glob)):
        return [glob]
    return [glob[: found.start()] + text + glob[found.end() :] for text in found[1].split(",")]


def _expression(glob: str) -> str:
    parts = re.split(r"((?<![^/])\*\*/|\*+|\?)", glob)
    tokens = ("*" if set(part) == {"*"} else part for part in parts)
    return "".join(_WILDCARDS.get(token) or re.escape(token) for token in tokens)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text or bool(_BRACES.search(text))
