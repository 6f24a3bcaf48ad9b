"""Match a user's regular expression within a time limit, which Python's `re` cannot do."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

TIME_LIMIT_S = 2
"""Of CPU time, for one pattern in one block of output."""

_TOKEN = re.compile(
    r"\\N\{[^}]*\}|\\.|\(\?#[^)]*\)|\{\d*,\d*\}|\{\d+\}"
    r"|(?P<set_start>\[\^?\]?)(?P<members>(?:\\.|[^\\\]])*\])|(?P<brace>\{)",
    re.DOTALL,
)
_IN_SET = re.compile(r"(\\.)|\[", re.DOTALL)


def matches(pattern: str, text: str, at: tuple[int, int] | None = None) -> bool:
    """As `re.search` with MULTILINE. Raises TimeoutError past the limit.

    With `at`, only a match that overlaps that span of the text counts.
    """
    if at is None:
        return _compile(pattern).search(text, timeout=TIME_LIMIT_S) is not None
    found = _compile(pattern).finditer(text, timeout=TIME_LIMIT_S)
    return any(match.start() < at[1] and at[0] < match.end() for match in found)


@cache
def _compile(pattern: str) -> "regex.Pattern[str]":
    import regex

    return regex.compile(_TOKEN.sub(_escape_extensions, pattern), regex.MULTILINE | regex.VERSION0)


def _escape_extensions(token: re.Match[str]) -> str:
    """To `regex`, `{e}` is a fuzzy match and `[[:digit:]]` a class. To `re`, both are text."""
    if token["set_start"]:
        return token["set_start"] + _IN_SET.sub(lambda m: m[1] or r"\[", token["members"])
    return r"\{" if token["brace"] else token[0]
