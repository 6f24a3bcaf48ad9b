"""Read a rank's `communication.json`, `communication_matrix.json` and `step_trace_time.csv`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Raw

from presmoke.profiling.csv_file import clean, number, open_csv
from presmoke.profiling.formats import read_json
from presmoke.profiling.matrix import sample_by_op_type
from presmoke.profiling.records import (
    NO_STEP,
    Kind,
    Link,
    Links,
    ReadOps,
    Record,
    Section,
    StepTime,
    split_op_key,
)
from presmoke.util.errors import PresmokeError

STEP_COLUMNS = (
    "Step",
    "Computing",
    "Communication(Not Overlapped)",
    "Overlapped",
    "Communication",
    "Free",
    "Stage",
    "Bubble",
    "Communication(Not Overlapped and Exclude Receive)",
    "Preparing",
)
_P2P_PREFIXES = ("hcom_send", "hcom_receive", "hcom_batchsendrecv")

decode_record = msgspec.json.Decoder(Record, strict=False).decode
_decode_links = msgspec.json.Decoder(dict[str, Link], strict=False).decode


def read_times(path: Path, *, flat: bool) -> ReadOps:
    ops = defaultdict(list)
    for section, name, raw in _entries(path, flat):
        try:
            ops[section].append((name, decode_record(raw), bytes(raw)))
        except msgspec.DecodeError as error:
            raise PresmokeError(f"{path}: {section.step}, {name}: {error}") from None
    return ops


def read_matrix(path: Path, *, flat: bool) -> dict[Section, dict[str, Links]]:
    matrix: dict[Section, dict[str, Links]] = defaultdict(dict)
    for section, name, raw in _entries(path, flat):
        try:
            matrix[section][name] = {_ends(key): link for key, link in _decode_links(raw).items()}
        except (ValueError, msgspec.DecodeError) as error:
            raise PresmokeError(f"{path}: {section.step}, {name}: {error}") from None
    return {section: sample_by_op_type(ops) if flat else ops for section, ops in matrix.items()}


def read_steps(path: Path) -> list[StepTime]:
    with open_csv(path, ("Computing",)) as file:
        return [
            StepTime(clean(step) or None, *(number(value, line) for value in values))
            for line, (step, *values) in file.rows([(name,) for name in STEP_COLUMNS])
        ]


def _entries(path: Path, flat: bool) -> Iterator[tuple[Section, str, Raw]]:
    """Every op but the totals. Bare msprof writes `flat` files, without steps and kinds."""
    if flat:
        for key, raw in read_json(path, dict[str, Raw]).items():
            if not key.lower().startswith("total"):
                name, group = split_op_key(key)
                kind: Kind = "p2p" if name.lower().startswith(_P2P_PREFIXES) else "collective"
                yield Section(NO_STEP, kind, group), name, raw
        return
    for step, kinds in read_json(path, dict[str, dict[Kind, dict[str, Raw]]]).items():
        for kind, ops in kinds.items():
            sections: dict[str, Section] = {}
            for key, raw in ops.items():
                if not key.startswith("Total"):
                    name, group = split_op_key(key)
                    if group not in sections:
                        sections[group] = Section(step, kind, group)
                    yield sections[group], name, raw


@cache
def _ends(key: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d{1,10})-(\d{1,10})", key):
        return int(match[1]), int(match[2])
    raise ValueError(f'"{key}" is not a link such as "0-1"')
