"""Write the JSON and CSV files of `cluster_analysis_output`."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import GeneratorType
from typing import BinaryIO, TypeVar

import msgspec
from msgspec import Raw

from presmoke.profiling.from_text import STEP_COLUMNS, decode_record
from presmoke.profiling.groups import Groups
from presmoke.profiling.matrix import Matrix, total_links
from presmoke.profiling.records import (
    TOTAL,
    Links,
    OpSeries,
    RankProfile,
    Record,
    Section,
    add_records,
    op_key,
)
from presmoke.profiling.spool import Spooled
from presmoke.profiling.step_trace import StepRow

T = TypeVar("T")
Arranged = dict[str, dict[str, dict[str, list[T]]]]
Members = Iterator[tuple[str, object]]


def write_groups(path: Path, groups: Groups) -> None:
    content: dict[str, list[object]] = {"collective": [], "p2p": [], "comm_group_parallel_info": []}
    for group in groups.values():
        content[group.kind].append(group.observed_ranks)
        content["comm_group_parallel_info"].append(
            {
                "type": group.kind,
                "rank_set": group.ranks,
                "group_name": group.name,
                "group_id": group.group_id,
                "pg_name": group.pg_name,
            }
        )
    path.write_bytes(msgspec.json.encode(content))


def write_times(path: Path, ranks: Sequence[RankProfile], groups: Groups) -> None:
    parts = (
        (section, (profile.rank, ops.series))
        for profile in ranks
        for section, ops in (profile.times or {}).items()
    )
    _write_steps_of_groups(path, _arrange(parts, groups), _times_of_step)


def _times_of_step(by_group: dict[str, list[tuple[int, Spooled[OpSeries]]]]) -> Members:
    for group, members in by_group.items():
        ops: dict[str, dict[int, Raw]] = defaultdict(dict)
        totals: dict[int, Raw | Record] = {}
        for rank, stored in members:
            names, records, total = stored.load()
            for name, record in zip(names, records, strict=True):
                ops[name].setdefault(rank, Raw(record))
            if rank in totals:  # The group has both collective and p2p ops.
                both = (record for r, each in members if r == rank for record in each.load()[1])
                totals[rank] = add_records(map(decode_record, both))
            else:
                totals[rank] = Raw(total)
        yield from ((op_key(name, group), by_rank) for name, by_rank in ops.items())
        yield op_key(TOTAL, group), totals


def write_matrix(path: Path, matrix: Matrix, groups: Groups) -> None:
    _write_steps_of_groups(path, _arrange(matrix.items(), groups), _links_of_step)


def _links_of_step(by_group: dict[str, list[dict[str, Links]]]) -> Members:
    for group, kinds in by_group.items():
        ops = [entry for kind in kinds for entry in kind.items()]
        if total := total_links(ops):
            ops.append((TOTAL, total))
        for op, links in dict(ops).items():
            yield op_key(op, group), {f"{a}-{b}": link for (a, b), link in links.items()}


def write_steps(path: Path, rows: Sequence[StepRow]) -> None:
    if not rows:
        return
    position = ("DP Index", "PP Index", "TP Index") if rows[0].position else ()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("Step", "Type", "Index", *STEP_COLUMNS[1:], *position))
        writer.writerows(row.cells(str) for row in rows)


def _arrange(parts: Iterable[tuple[Section, T]], groups: Groups) -> Arranged[T]:
    """By set of ranks, then step, then group. Groups of the same ranks share an entry."""
    by_ranks: dict[tuple[int, ...], dict[str, dict[str, list[T]]]] = {}
    # Looked up once per group: hashing the ranks of a large one for each member is quadratic.
    steps_of = {key: by_ranks.setdefault(group.observed_ranks, {}) for key, group in groups.items()}
    for (step, kind, group), part in parts:
        steps_of[kind, group].setdefault(step, {}).setdefault(group, []).append(part)
    return {str(ranks): by_ranks[ranks] for ranks in sorted(by_ranks) if by_ranks[ranks]}


def _write_steps_of_groups(
    path: Path, arranged: Arranged[T], members_of: Callable[[dict[str, list[T]]], Members]
) -> None:
    """Without data there is no file."""
    if arranged:
        content = (
            (rank_set, ((step, members_of(by_group)) for step, by_group in steps.items()))
            for rank_set, steps in arranged.items()
        )
        with path.open("wb", buffering=2**20) as file:
            _write_object(file, content)


def _write_object(file: BinaryIO, members: Members) -> None:
    """A member at a time, to bound memory. A value that is a generator is an object in turn."""
    file.write(b"{")
    for index, (key, value) in enumerate(members):
        file.write(b"%s%s:" % (b"," if index else b"", msgspec.json.encode(key)))
        if isinstance(value, GeneratorType):
            _write_object(file, value)
        else:
            file.write(msgspec.json.encode(value))
    file.write(b"}")
