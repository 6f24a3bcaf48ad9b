"""Cluster parallel data: each iteration's computation and communication, from `parallel.db`."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from presmoke.profiling.discover import Device
from presmoke.profiling.formats import open_database, read_json, write_database
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.records import Number
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line

_COMMON = (
    "rank_id INTEGER, device_id INTEGER, model_id INTEGER, iteration_id INTEGER, step_time REAL, "
    "computation_time REAL, pure_communication_time REAL, communication_time REAL"
)
# Per mode: the table, and the columns that it adds with the fields that fill them.
# `revice` is how msprof spells it.
_TABLES = {
    "data_parallel": (
        "ClusterDataParallel",
        {"interval_of_communication_time REAL": "between_ops", "hccl_op_num INTEGER": "op_count"},
    ),
    "model_parallel": ("ClusterModelParallel", {}),
    "pipeline_parallel": (
        "ClusterPipelineParallel",
        {
            "pure_communication_time_only_revice REAL": "exposed_receiving",
            "pure_communication_time_except_revice REAL": "exposed_otherwise",
        },
    ),
}
_STRATEGY = (
    "ai_frame_type TEXT, stage_num INTEGER, rankid INTEGER, stageid INTEGER, paralleltype TEXT, "
    "stagedevices TEXT, parallel_mode TEXT"
)
_RANKS = "job_info TEXT, device_id INTEGER, collection_time TEXT, rank_id INTEGER, dir_name TEXT"
_EXPOSED = "end_time - start_time - overlap_time"
_TICKS_PER_ITERATION = f"""
    model_id, index_id, count(*), step_time, computation_time, total({_EXPOSED}),
    total(end_time - start_time),
    coalesce(max(end_time) - min(start_time), 0) - total(end_time - start_time),
    total(CASE WHEN op_type = 'Receive' THEN {_EXPOSED} END),
    total(CASE WHEN op_type != 'Receive' THEN {_EXPOSED} END)
"""
_ITERATIONS = """
    HcclOperatorOverlap
    LEFT JOIN (SELECT * FROM ComputationTime GROUP BY model_id, index_id) USING (model_id, index_id)
    GROUP BY model_id, index_id ORDER BY model_id, index_id
"""


class Strategy(NamedTuple):
    ai_frame_type: str | None
    stage_num: int | None
    rankid: int | None
    stageid: int | None
    paralleltype: str | None
    stagedevices: str | None
    parallel_mode: str | None


class Iteration(NamedTuple):
    """Times are in microseconds. `exposed` is communication that ran beside no computation."""

    model_id: int | None
    iteration_id: int | None
    op_count: int
    step: Number | None
    computation: Number | None
    exposed: Number
    communication: Number
    between_ops: Number
    exposed_receiving: Number
    exposed_otherwise: Number


class ParallelData(Struct, frozen=True):
    mode: str
    strategies: list[Strategy]
    iterations: dict[Device, list[Iteration]]


class _StartInfo(Struct, frozen=True, rename="camel"):
    collection_date_begin: str | None = None


def collect_parallel(
    root: Path, found: Sequence[Device], out: Path, notes: ReadingNotes
) -> ParallelData | None:
    """Write the rank table into `out`, and the parallel tables if the job recorded any."""
    # msprof orders ranks as text.
    devices = sorted(found, key=lambda device: str(device.info.rank_id))
    recorded = any(device.parallel_db.exists() for device in devices)
    if conflict := _conflict(devices):
        if recorded:
            notes.gaps.append(f"no cluster parallel data: {conflict}")
        return None
    if recorded or any(_start_info(device).exists() for device in devices):
        rows = [_rank_row(root, device, notes) for device in devices]
        write_database(out / "cluster_rank.db", {"ClusterRank": (_RANKS, rows)})
    data = _read(devices, notes) if recorded else None
    if data:
        _write(out / "cluster_parallel.db", data)
    return data


def _conflict(devices: Sequence[Device]) -> str | None:
    counts = Counter(device.info.rank_id for device in devices)
    if -1 in counts and len(counts) > 1:
        unranked = next(device for device in devices if device.info.rank_id == -1)
        return f"{unranked.path} has no rank_id, but other devices do"
    for rank, count in counts.items():
        if rank >= 0 and count > 1:
            paths = ", ".join(str(each.path) for each in devices if each.info.rank_id == rank)
            return f"rank {rank} is claimed by {paths}"
    return None


def _start_info(device: Device) -> Path:
    return device.path / f"start_info.{device.number}"


def _rank_row(root: Path, device: Device, notes: ReadingNotes) -> tuple[object, ...]:
    began = None
    with notes.gap_on_error(device.label):
        began = read_json(_start_info(device), _StartInfo).collection_date_begin
    name = one_line(os.path.relpath(device.path, root))
    return str(device.info.job), device.number, began, device.info.rank_id, name


def _read(devices: Sequence[Device], notes: ReadingNotes) -> ParallelData | None:
    strategies: list[Strategy] = []
    iterations = {}
    for device in devices:
        with notes.gap_on_error(device.label):
            scale = _microseconds_per_tick(device)
            with open_database(device.parallel_db) as database:
                ticks = database.select(_TICKS_PER_ITERATION, _ITERATIONS, Iteration)
                strategies += database.select(
                    ", ".join(Strategy._fields), "ParallelStrategy", Strategy
                )
            iterations[device] = [_scaled(iteration, scale) for iteration in ticks]
    mode = strategies[0].parallel_mode if strategies else None
    if mode is None or mode not in _TABLES or not any(iterations.values()):
        return None
    if any(strategy.parallel_mode != mode for strategy in strategies):
        notes.warnings.append(f"the ranks disagree on the parallel mode; took the first, {mode}")
    return ParallelData(mode, strategies, iterations)


def _scaled(ticks: Iteration, scale: float) -> Iteration:
    times = (None if value is None else value * scale for value in ticks[3:])
    return Iteration._make((*ticks[:3], *times))


def _microseconds_per_tick(device: Device) -> float:
    written = device.info.chips[0].hwts_frequency if device.info.chips else ""
    try:
        megahertz = float(written)
    except ValueError:
        megahertz = math.nan
    if not 1e-6 <= megahertz < math.inf:
        raise PresmokeError(
            f"{device.path}/info.json.{device.number}: "
            f'hwts_frequency is "{written}", not a positive number of MHz'
        )
    return 1 / megahertz


def _write(path: Path, data: ParallelData) -> None:
    table, extra = _TABLES[data.mode]
    fields = (
        "model_id",
        "iteration_id",
        "step",
        "computation",
        "exposed",
        "communication",
        *extra.values(),
    )
    rows = [
        (
            device.info.rank_id if device.info.rank_id >= 0 else None,
            device.number,
            *(getattr(iteration, name) for name in fields),
        )
        for device, iterations in data.iterations.items()
        for iteration in iterations
    ]
    write_database(
        path,
        {
            table: (", ".join((_COMMON, *extra)), rows),
            "ClusterParallelStrategy": (_STRATEGY, data.strategies),
        },
    )
