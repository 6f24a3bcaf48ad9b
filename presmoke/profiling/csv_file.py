"""Read chosen columns of a profiler's CSV file, a block of rows at a time."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TextIO

from presmoke.profiling.formats import reading

Column = Sequence[str]
"""The headers that a column may have."""

BLOCK_CHARACTERS = 2**20
LARGEST_NUMBER = 1e30
_HEADER_WITHIN_LINES = 10
_FREE_TEXT = ("name", "type", "shapes")
"""Only headers that end so have values that may hold the delimiter."""
_MISSING = ("N/A", "NA", "NULL")


class RowGroup(NamedTuple):
    """The rows that share their `key`, with the number and the line of each."""

    key: tuple[str, ...]
    numbers: Sequence[float]
    lines: Sequence[str]


class CsvFile:
    """Its header is the first line that has the `required` column.

    An absent column reads as empty. Texts have yet to go through `clean` or `number`.
    """

    def __init__(self, file: TextIO, required: Column) -> None:
        self._file = file
        header_line, self._delimiter, self.header = _find_header(file, required)
        self._block: list[str] = []
        self._first_line = header_line + 1

    def index(self, column: Column) -> int | None:
        names = map(_plain, column)
        return next((self.header.index(name) for name in names if name in self.header), None)

    def split(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)

    def rows(self, columns: Sequence[Column]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its values."""
        indexes = [self.index(column) for column in columns]
        while self._read_block():
            yield from self._parse(indexes)

    def groups(self, key: Sequence[Column], value: Column) -> Iterator[list[RowGroup]]:
        """Each block's rows by their `key`, with their `value` as a number."""
        indexes = [self.index(column) for column in (value, *key)]
        while self._read_block():
            try:
                groups = self._group_quickly(indexes)
            except (ValueError, IndexError):
                by_key = defaultdict(list)
                for line, (text, *texts) in self._parse(indexes):
                    row = number(text, line), self._block[line - self._first_line]
                    by_key[tuple(texts)].append(row)
                groups = [
                    RowGroup(texts, *zip(*rows, strict=True)) for texts, rows in by_key.items()
                ]
            yield groups

    def line_number(self, line: str) -> int:
        """Of a line in the current block."""
        return self._first_line + self._block.index(line)

    def _read_block(self) -> bool:
        self._first_line += len(self._block)
        self._block = self._file.readlines(BLOCK_CHARACTERS)
        return bool(self._block)

    def _parse(self, indexes: list[int | None]) -> Iterator[tuple[int, list[str]]]:
        # msprof leaves out some trailing counters. A row is torn if it ends in what we read.
        needed = min(len(self.header), max(index or 0 for index in indexes) + 2)
        for line_number, line in enumerate(self._block, self._first_line):
            (row,) = self.split([line])
            if any(map(str.strip, row)):
                if len(row) < needed:
                    fields = f"{len(row)} of {len(self.header)} fields"
                    raise ValueError(f"line {line_number} has {fields}")
                yield line_number, ["" if index is None else row[index] for index in indexes]

    def _group_quickly(self, indexes: list[int | None]) -> list[RowGroup]:
        """Several times as fast as `csv`, since the counters at the end of a row stay unsplit.

        Raises ValueError or IndexError unless all rows are as the profiler writes them: whole,
        and without quotes before the last column that we read.
        """
        delimiter, closing = self._delimiter, f'"{self._delimiter}'
        value, last = indexes[0] or 0, max(index or 0 for index in indexes)
        free_text = [i for i, name in enumerate(self.header[:last]) if name.endswith(_FREE_TEXT)]
        texts = sorted({*free_text, *(index for index in indexes[1:] if index is not None)})
        # With a single index, itemgetter would not give a tuple.
        texts_of, by_texts = itemgetter(texts[0], *texts), defaultdict(list)
        for line in self._block:
            fields = line.split(delimiter, last)
            rest = fields[last]
            fields[last] = rest[: rest.index(closing if rest[0] == '"' else delimiter)]
            by_texts[texts_of(fields)].append((float(fields[value]), line))
        groups = []
        positions = [-1 if index is None else 1 + texts.index(index) for index in indexes[1:]]
        for found, rows in by_texts.items():
            numbers, lines = zip(*rows, strict=True)
            unquoted = found[1:-1] if texts[-1] == last and found[-1][:1] == '"' else found
            if '"' in "".join(unquoted) or not sum(map(abs, numbers)) <= LARGEST_NUMBER:
                raise ValueError
            groups.append(RowGroup(tuple(map((*found, "").__getitem__, positions)), numbers, lines))
        return groups


@contextmanager
def open_csv(path: Path, required: Column) -> Iterator[CsvFile]:
    with reading(path):
        with path.open("rb") as binary:
            encoding = json.detect_encoding(binary.read(4))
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
    if not abs(parsed) <= LARGEST_NUMBER:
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
