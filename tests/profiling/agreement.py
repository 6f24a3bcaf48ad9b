"""Compare our output with that of Huawei's tools, whose order depends on the file system."""

import csv
import json
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

Row = tuple[Any, ...]


def differences(theirs: Path, ours: Path) -> list[str]:
    """How the files in the directory `theirs` differ from their namesakes in `ours`."""
    files = [path for path in sorted(theirs.iterdir()) if path.suffix in (".json", ".csv", ".db")]
    found = [] if files else [f"{theirs}: no output"]
    for path in files:
        if path.name.endswith(".db.json"):
            continue
        if (ours / path.name).exists():
            found += compare(load(path), load(ours / path.name), path.name)
        else:
            found.append(f"{path.name}: not written")
    return found


def load(path: Path) -> Any:
    if path.suffix == ".db":
        return {name: {"columns": c, "rows": _sorted(r)} for name, (c, r) in tables(path).items()}
    if path.suffix == ".csv":
        header, *rows = csv.reader(path.read_text().splitlines())
        return {"header": header, "rows": _sorted(map(_numbers, rows))}
    content = json.loads(path.read_bytes())
    if path.name != "communication_group.json":
        return {_rank_set(key): value for key, value in content.items()}
    groups = content.pop("comm_group_parallel_info")
    lists = {kind: sorted(map(sorted, rank_sets)) for kind, rank_sets in content.items()}
    return {**lists, **{f"{group['type']} {group['group_name']}": group for group in groups}}


def tables(path: Path) -> dict[str, tuple[list[str], list[Row]]]:
    found = {}
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        for (name,) in database.execute("SELECT name FROM sqlite_master").fetchall():
            cursor = database.execute(f"SELECT * FROM {name}")
            found[name] = [column[0] for column in cursor.description], cursor.fetchall()
    return found


def compare(theirs: Any, ours: Any, place: str = "") -> Iterator[str]:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs.keys() | ours.keys()):
            if key in theirs and key in ours:
                yield from compare(theirs[key], ours[key], f"{place}/{key}")
            else:
                yield f"{place}/{key}: only {'theirs' if key in theirs else 'ours'}"
    elif isinstance(theirs, list | tuple) and isinstance(ours, list | tuple):
        if len(theirs) != len(ours):
            yield f"{place}: they have {len(theirs)} items, we have {len(ours)}"
            return
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from compare(pair[0], pair[1], f"{place}[{index}]")
    elif not _equal(theirs, ours):
        yield f"{place}: they have {theirs!r}, we have {ours!r}"


def _equal(theirs: Any, ours: Any) -> bool:
    if not (isinstance(theirs, int | float) and isinstance(ours, int | float)):
        return bool(theirs == ours)
    # The order of a sum can tip a quotient that is rounded to four places by one unit.
    both_rounded = all(round(value, 4) == value != 0 for value in (theirs, ours))
    return math.isclose(theirs, ours, rel_tol=1e-12, abs_tol=1.01e-4 if both_rounded else 1e-9)


def _rank_set(text: str) -> str:
    if not re.fullmatch(r"\([\d, ]+\)", text):
        return text
    return str(sorted(map(int, re.findall(r"\d+", text))))


def _numbers(row: list[str]) -> Row:
    return tuple(float(cell) if re.fullmatch(r"-?[\d.]+(e-?\d+)?", cell) else cell for cell in row)


def _sorted(rows: Iterable[Row]) -> list[Row]:
    """Text first, then numbers. NULL and empty text count as the same."""

    def cell(value: Any) -> Any:
        return _rank_set(value or "") if value is None or isinstance(value, str) else value

    def key(row: Row) -> Row:
        numbers = [round(value, 6) for value in row if not isinstance(value, str)]
        return [value for value in row if isinstance(value, str)], numbers

    return sorted((tuple(map(cell, row)) for row in rows), key=key)
