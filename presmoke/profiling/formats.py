"""Read JSON and SQLite without touching the input. Every error names its file."""

import csv
import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from presmoke.util.errors import PresmokeError

T = TypeVar("T")
# Column definitions in SQL, and rows.
Table = tuple[str, Iterable[Sequence[object]]]

DATABASE_FORMAT = 1


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into an error that names it."""
    try:
        if path.exists() and not path.is_file():
            raise PresmokeError(f"{path}: not a regular file")
        yield
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.MsgspecError, sqlite3.Error, csv.Error) as error:
        raise PresmokeError(f"{path}: {error}") from None


def read_json(path: Path, shape: type[T]) -> T:
    with reading(path):
        data = path.read_bytes()
        if not data.isascii():
            data = data.decode(json.detect_encoding(data)).encode()
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            # The profiler is written in Python, whose JSON may hold NaN. This slower parser
            # takes that, and otherwise gives the line and column of the damage.
            try:
                value = json.loads(data, parse_constant=lambda _: 0)
            except json.JSONDecodeError as error:
                raise ValueError(f"cut short or not JSON ({error})") from None
            return msgspec.json.decode(msgspec.json.encode(value), type=shape, strict=False)


class Database:
    """An input database. Queries check the types of what they return."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def columns(self, table: str) -> set[str]:
        """Empty when there is no such table."""
        rows = self._connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
        return {name for (name,) in rows}

    def select(self, columns: str, source: str, shape: Any) -> list[Any]:
        """`SELECT columns FROM source` as tuples of `shape`; none if its first table is absent."""
        table = source.split()[0]
        if not self.columns(table):
            return []
        rows = self._connection.execute(f"SELECT {columns} FROM {source}").fetchall()
        try:
            return msgspec.convert(rows, list[shape], strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"table {table}: {error}") from None


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with reading(path), ExitStack() as stack:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        # Even read-only, SQLite creates files beside a database unless it is called immutable,
        # and then it overlooks a write-ahead log. A database with such a log is read from a copy.
        log = Path(f"{path}-wal")
        if log.is_file() and log.stat().st_size:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="presmoke-"))
            shutil.copyfile(log, Path(scratch, log.name))
            uri = shutil.copyfile(path, Path(scratch, path.name)).as_uri()
        else:
            uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        yield Database(stack.enter_context(closing(sqlite3.connect(uri, uri=True))))


def write_database(path: Path, tables: Mapping[str, Table]) -> None:
    """A new database of the tables that have rows."""
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        connection.execute(f"PRAGMA user_version = {DATABASE_FORMAT}")
        for name, (columns, rows) in tables.items():
            remaining = iter(rows)
            if first := next(remaining, None):
                connection.execute(f"CREATE TABLE {name} ({columns})")
                insert = f"INSERT INTO {name} VALUES ({','.join('?' * len(first))})"
                connection.execute(insert, first)
                connection.executemany(insert, remaining)
