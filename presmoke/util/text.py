"""Escape text from cases for each format, and put numbers, lists and times into words."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import lru_cache

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Control characters, what XML forbids, and what hides text or turns it around.
_UNPRINTABLE = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u200b\u2028-\u202e\u2060-\u2069\ufeff]"
)
_MARKDOWN = re.compile(
    r"[\\`*|~$]"
    # An underscore inside a word and a bracket without a link target mean nothing.
    r"|(?<![^\W_])(?<!_)_+|_+(?![^\W_])(?!_)|(?<=\])[(:]"
    # These begin a heading, a rule or a list.
    r"|(?:^|(?<=^ ))[#+=-]"
)


def printable(text: str) -> str:
    """The text without colours, and with other control characters spelled out. XML accepts it."""
    if text.replace("\n", "").isprintable():
        return text
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[\t\n]+", " ", printable(text))


def shorten(text: str, limit: int) -> str:
    """Cut from the middle, since both ends of a line tend to matter."""
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"


@lru_cache(maxsize=64)
def markdown(text: str) -> str:
    line = re.sub(r"^\s+", " ", one_line(text))  # Four spaces would begin a code block.
    escaped = _MARKDOWN.sub(lambda match: "".join(f"\\{c}" for c in match[0]), line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_code(text: str, *, block: bool = False) -> str:
    """A code span or block, in a fence that the text cannot close."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    if block:
        fence = "`" * max(3, longest + 1)
        return f"{fence}text\n{printable(text).rstrip()}\n{fence}"
    fence, space = "`" * (longest + 1), " " if longest or not text else ""
    return f"{fence}{space}{one_line(text)}{space}{fence}"


def table_cell(value: object) -> str:
    """A cell of a tab-separated file, which no spreadsheet takes for a formula."""
    text = "" if value is None else one_line(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def abridged(items: Sequence[str], limit: int) -> list[str]:
    """The first `limit` items, followed by "and N more" if there are others."""
    return [*items[:limit], f"and {len(items) - limit} more"] if items[limit:] else list(items)


def listed(items: Sequence[str], limit: int = 1) -> str:
    """Such as `a, b and 3 more`."""
    shown = abridged(items, limit)
    return " ".join([", ".join(shown[:limit]), *shown[limit:]])


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.2f}s" if seconds < 1 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%dT%H:%M:%S%z")
