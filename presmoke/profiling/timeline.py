"""Derive the step trace from a timeline, for profilers that write none of their own."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from presmoke.profiling.formats import Database, read_json
from presmoke.profiling.records import Number, StepTime

_RECEIVE = "hcom_receive"


class _Event(Struct, frozen=True, gc=False):
    name: str = ""
    dur: Number = 0.0


def newest_export(directory: Path, stem: str, suffix: str) -> list[Path]:
    """The files of msprof's latest export, which may be cut into slices."""
    by_stamp = defaultdict(list)
    for path in sorted(directory.glob(f"{stem}*{suffix}")):
        if match := re.fullmatch(rf"{stem}(?:_slice)?(?:_\d{{1,13}})*(?:_(\d{{14,}}))?", path.stem):
            by_stamp[match[1] or ""].append(path)
    return by_stamp[max(by_stamp)] if by_stamp else []


def step_from_trace(directory: Path) -> StepTime:
    """The whole of `msprof_*.json` as one step."""
    spent: dict[str, float] = defaultdict(float)
    for path in newest_export(directory, "msprof", ".json"):
        for event in read_json(path, list[_Event]):
            spent[_RECEIVE if event.name.startswith(_RECEIVE) else event.name] += event.dur
    exposed = spent["Communication(Not Overlapped)"]
    return _step(
        spent["Computing"], spent["Communication"], exposed, spent["Free"], spent[_RECEIVE]
    )


def step_from_tasks(database: Database) -> StepTime:
    """All tasks of a profiler database as one step."""
    span = tuple[int, int]
    compute = database.select(
        "startNs, endNs", "COMPUTE_TASK_INFO JOIN TASK USING (globalTaskId)", span
    )
    ops = database.select(
        "startNs, endNs, coalesce(value, '')",
        "COMMUNICATION_OP LEFT JOIN STRING_IDS ON STRING_IDS.id = opName",
        tuple[int, int, str],
    )
    communication = [(start, end) for start, end, _ in ops]
    both = compute + communication
    busy, computing = _covered(both), _covered(compute)
    whole = max(end for _, end in both) - min(both)[0] if both else 0
    bubble = sum(end - start for start, end, name in ops if name.startswith(_RECEIVE))
    nanoseconds = computing, _covered(communication), busy - computing, whole - busy, bubble
    return _step(*(value / 1000 for value in nanoseconds))


def _covered(spans: Iterable[tuple[int, int]]) -> int:
    """The length of the union of the spans."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _step(
    computing: float, communication: float, exposed: float, free: float, bubble: float
) -> StepTime:
    return StepTime(
        step=None,
        computing=computing,
        not_overlapped=exposed,
        overlapped=communication - exposed,
        communication=communication,
        free=free,
        stage=free + computing + exposed - bubble,
        bubble=bubble,
        not_overlapped_without_receive=exposed - bubble,
    )
