"""Lines of text on their way to a terminal or a CI log."""

import json
import os
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TextIO

import msgspec

from presmoke.util.text import one_line

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
# GitHub's runner obeys `::name::` at the start of a line, and `##[name]` anywhere in it.
# Azure Pipelines and TeamCity obey `##vso[` and `##teamcity[`.
_CI_COMMAND = re.compile(r"^\s*:(?=:)|##(?=\w*\[)")


class Span(NamedTuple):
    text: str
    style: str = ""
    """Words from _CODES, which rich knows too."""


Line = Sequence[Span | str]


def spans(line: Line) -> list[Span]:
    """The parts of a line, without anything that a terminal would obey."""
    parts = (Span(part) if isinstance(part, str) else part for part in line)
    return [Span(one_line(part.text), part.style) for part in parts]


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return os.environ.get("FORCE_COLOR", "0") not in ("", "0") or is_terminal(stream)


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM", "") not in ("dumb", "unknown")


class Output:
    """A stream of lines. A closed pipe or a full disk silences it, and the run goes on."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.has_colour = wants_colour(stream)

    def print(self, lines: Iterable[Line]) -> None:
        self.write("".join(self.render(line) + "\n" for line in lines))

    def print_json(self, value: object) -> None:
        """Print JSON in ASCII, which suits every locale, with nothing that a CI system obeys."""
        self.write(
            json.dumps(msgspec.to_builtins(value), indent=2).replace("##", r"#\u0023") + "\n"
        )

    def render(self, line: Line) -> str:
        text = "".join(self._paint(span) for span in spans(line))
        return _CI_COMMAND.sub(r"\g<0> ", text)

    def write(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())

    def _paint(self, span: Span) -> str:
        if not (self.has_colour and span.style):
            return span.text
        return f"\x1b[{';'.join(_CODES[word] for word in span.style.split())}m{span.text}\x1b[0m"


def table_lines(
    titles: Sequence[str], rows: Iterable[Iterable[object]], numbers: Container[str] = ()
) -> list[str]:
    """The titles and the rows in columns. Those named in `numbers` are aligned to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(each, justify="right" if each in numbers else "left") for each in titles)
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else one_line(str(cell))) for cell in row))
    # An id that is wrapped or cut cannot be copied.
    lines = Console(width=100_000).render_lines(table, pad=False)
    return ["".join(part.text for part in line).rstrip() for line in lines]
