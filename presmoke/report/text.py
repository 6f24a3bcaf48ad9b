"""Keep text from cases text, whatever format it goes into."""

import re
from datetime import datetime, timezone

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word and a bracket without a link target mean nothing in Markdown.
_MARKDOWN = re.compile(r"[\\`*|~$]|(?<![^\W_])(?<!_)_+|_+(?![^\W_])(?!_)|(?<=\])\(")


def printable(text: str) -> str:
    """Without colours, and with other control characters spelled out. XML accepts the result."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[\t\n]+", " ", printable(text))


def markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(lambda match: "".join(f"\\{c}" for c in match[0]), one_line(text))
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
    """For tab-separated files, which people open in spreadsheets."""
    text = "" if value is None else one_line(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%dT%H:%M:%S%z")
