"""Write the JSON and CSV files of `cluster_analysis_output`."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from presmoke.profiling.from_text import STEP_COLUMNS
from presmoke.profiling.groups import Groups
from presmoke.profiling.matrix import Matrix, total_links
from presmoke.profiling.records import (
    TOTAL,
    Links,
    OpSeries,
    RankProfile,
    Section,
    add_records,
    op_key,
)
from presmoke.profiling.step_trace import StepRow

T = TypeVar("T")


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
        (section, (profile.rank, series))
        for profile in ranks
        for section, series in (profile.times or {}).items()
    )
    _write_object(
        path,
        (
            (rank_set, {step: _times_of_step(by_group) for step, by_group in steps.items()})
            for rank_set, steps in _arrange(parts, groups)
        ),
    )


def _times_of_step(by_group: dict[str, list[tuple[int, OpSeries]]]) -> object:
    ops: dict[str, dict[int, object]] = defaultdict(dict)
    for group, members in by_group.items():
        totals = defaultdict(list)
        for rank, series in members:
            totals[rank].append(series.total)
            for op in series.ops:
                ops[op_key(op.name, group)].setdefault(rank, op.record)
        ops[op_key(TOTAL, group)] = {
            rank: some[0] if len(some) == 1 else add_records(some) for rank, some in totals.items()
        }
    return ops


def write_matrix(path: Path, matrix: Matrix, groups: Groups) -> None:
    _write_object(
        path,
        (
            (rank_set, {step: _links_of_step(by_group) for step, by_group in steps.items()})
            for rank_set, steps in _arrange(matrix.items(), groups)
        ),
    )


def _links_of_step(by_group: dict[str, list[dict[str, Links]]]) -> object:
    content = {}
    for group, kinds in by_group.items():
        ops = [entry for kind in kinds for entry in kind.items()]
        if total := total_links(ops):
            ops.append((TOTAL, total))
        for op, links in ops:
            content[op_key(op, group)] = {f"{a}-{b}": link for (a, b), link in links.items()}
    return content


def write_steps(path: Path, rows: Sequence[StepRow]) -> None:
    if not rows:
        return
    position = ("DP Index", "PP Index", "TP Index") if rows[0].position else ()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("Step", "Type", "Index", *STEP_COLUMNS[1:], *position))
        writer.writerows(row.cells(str) for row in rows)


def _arrange(
    parts: Iterable[tuple[Section, T]], groups: Groups
) -> Iterator[tuple[str, dict[str, dict[str, list[T]]]]]:
    """By set of ranks, then step, then group. Groups of the same ranks share an entry."""
    by_ranks: dict[tuple[int, ...], dict[str, dict[str, list[T]]]] = {}
    # Looked up once per group: hashing the ranks of a large one for each member is quadratic.
    steps_of = {key: by_ranks.setdefault(group.observed_ranks, {}) for key, group in groups.items()}
    for (step, kind, group), part in parts:
        steps_of[kind, group].setdefault(step, {}).setdefault(group, []).append(part)
    return ((str(ranks), by_ranks[ranks]) for ranks in sorted(by_ranks) if by_ranks[ranks])


def _write_object(path: Path, members: Iterator[tuple[str, object]]) -> None:
    """A member at a time, to bound memory. Without members there is no file."""
    if (first := next(members, None)) is None:
        return
    encode = msgspec.json.encode
    with path.open("wb") as file:
        file.writelines((b"{", encode(first[0]), b":", encode(first[1])))
        for key, value in members:
            file.writelines((b",", encode(key), b":", encode(value)))
        file.write(b"}")
