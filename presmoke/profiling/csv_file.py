"""Read chosen columns of a profiler's CSV file, a block of rows at a time."""

import codecs
import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from presmoke.profiling.formats import reading

Column = Sequence[str]
"""The headers that a column may have."""

BLOCK_CHARACTERS = 2**20
_HEADER_WITHIN_LINES = 10
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_FREE_TEXT = ("name", "optype", "shapes")
"""Only headers that end so, and `Type`, have values that may hold the delimiter."""
_MISSING = ("N/A", "NA", "NULL")


class Block(NamedTuple):
    """The values in `columns` have yet to go through `clean` or `number`."""

    line_numbers: Sequence[int]
    lines: Sequence[str]
    columns: list[Sequence[str]]


class CsvFile:
    """Its header is the first line that has the `required` column."""

    def __init__(self, file: TextIO, required: Column) -> None:
        self._file = file
        self._lines_read, self._delimiter, self.header = _find_header(file, required)

    def index(self, column: Column) -> int | None:
        names = map(_plain, column)
        return next((self.header.index(name) for name in names if name in self.header), None)

    def split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def blocks(self, columns: Sequence[Column]) -> Iterator[Block]:
        """An absent column reads as empty."""
        indexes = [self.index(column) for column in columns]
        present = sorted({index for index in indexes if index is not None})
        # msprof leaves out some trailing counters. A row is torn if it ends in what we read.
        needed = min(len(self.header), present[-1] + 2)
        pattern = self._row_pattern(present, needed)
        while text := self._file.read(BLOCK_CHARACTERS) + self._file.readline():
            text, first = text.removesuffix("\n"), self._lines_read + 1
            is_padded = f"{self._delimiter} " in text[:9999]
            matches = [] if is_padded else pattern.findall(f"\n{text}\n")
            lines, *values = tuple(zip(*matches, strict=True)) or [()]
            numbers: Sequence[int] = range(first, first + len(lines))
            matched = "".join(lines)
            if len(matched) + len(lines) == len(text) + 1 and "\n" not in matched:
                self._lines_read += len(lines)
            else:
                rows = list(self._parse(text.split("\n"), present, needed))
                numbers, lines, *values = tuple(zip(*rows, strict=True)) or [(), ()]
            if lines:
                at, empty = dict(zip(present, values, strict=True)), ("",) * len(lines)
                yield Block(numbers, lines, [empty if i is None else at[i] for i in indexes])

    def _row_pattern(self, indexes: list[int], needed: int) -> re.Pattern[str]:
        """Splits rows as the profiler writes them, seven times as fast as `csv`.

        It stops before the counters, which are most of a row. A block with a blank or torn row
        does not match whole, and goes to `_parse`.
        """
        delimiter, fields = self._delimiter, []
        for index, name in enumerate(self.header[: indexes[-1] + 1]):
            field = f"[^{delimiter}]{{0,999}}"
            if name == "type" or name.endswith(_FREE_TEXT):
                field = f'"""[^"]{{0,9999}}"""|"[^"]{{0,999}}"|(?!"){field}'
            fields.append(f"({field})" if index in indexes else f"(?:{field})")
        end = delimiter if needed > len(fields) else rf"(?=[{delimiter}\n])"
        return re.compile(rf"\n(?![{delimiter}\s])({delimiter.join(fields)}{end}.*)")

    def _parse(self, lines: list[str], indexes: list[int], needed: int) -> Iterator[list[Any]]:
        """Each row's line number, its line and its values."""
        for line in lines:
            self._lines_read += 1
            (row,) = self.split([line])
            if any(map(str.strip, row)):
                if len(row) < needed:
                    fields = f"{len(row)} of {len(self.header)} fields"
                    raise ValueError(f"line {self._lines_read} has {fields}")
                yield [self._lines_read, line, *(row[index] for index in indexes)]


@contextmanager
def open_csv(path: Path, required: Column) -> Iterator[CsvFile]:
    with reading(path):
        with path.open("rb") as binary:
            encoding = "utf-16" if binary.read(2) in _UTF16_MARKS else "utf-8-sig"
        with path.open(encoding=encoding, errors="replace") as file:
            yield CsvFile(file, required)


def clean(value: str) -> str:
    value = value.strip().strip('"')
    return "" if value in _MISSING else value


def number(value: str, line_number: int) -> float:
    """A missing value is 0."""
    try:
        parsed = float(clean(value) or 0)
    except ValueError:
        parsed = math.nan
    if not abs(parsed) <= 1e30:
        raise ValueError(f'line {line_number}: "{clean(value)}" is not a number such as 12.5')
    return parsed


def _find_header(lines: Iterator[str], names: Column) -> tuple[int, str, list[str]]:
    for line_number, line in zip(range(1, _HEADER_WITHIN_LINES + 1), lines, strict=False):
        for delimiter in ",;\t":
            fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = list(map(_plain, fields))
            if any(_plain(name) in header for name in names):
                while not header[-1]:
                    header.pop()
                return line_number, delimiter, header
    raise ValueError(f'no header with the column "{names[0]}"')


@lru_cache(maxsize=1024)
def _plain(header: str) -> str:
    return "".join(header.lower().split())
