"""Split a selection over CI jobs, so that every job computes the same split."""

import bisect
import heapq
import zlib
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from presmoke.model.case import Case, CaseKey, Stage, Timing
from presmoke.model.links import families

MAX_SWAPS = 32
LOPSIDED = 1.5
"""Times an even share."""


class _Part(NamedTuple):
    """A family of cases, which no split may part."""

    weight: int
    keys: list[CaseKey]


def split_into_shards(
    cases: Sequence[Case], count: int, timings: Mapping[CaseKey, Timing] = {}
) -> dict[CaseKey, int]:
    """Give each family, the heaviest first, to the lightest shard, and even out what is left."""
    if count == 1:
        return {case.key: 1 for case in cases}
    weights = _weights(cases, timings)
    parts = [_part(family, weights) for family in families(cases, with_after=True)]
    shards: list[list[_Part]] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    # The checksum parts neighbours, which tend to be alike in length.
    for part in sorted(parts, key=lambda p: (-p.weight, zlib.crc32(p.keys[0].id.encode()), p.keys)):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + part.weight, index))
        shards[index].append(part)
    is_timed = timings or any(case.estimate_s for case in cases)
    for _ in range(MAX_SWAPS if is_timed else 0):
        if not _swap(max(shards, key=_load), min(shards, key=_load)):
            break
    return {key: n for n, shard in enumerate(shards, 1) for part in shard for key in part.keys}


def lopsided_warning(
    cases: Sequence[Case],
    count: int,
    timings: Mapping[CaseKey, Timing],
    unit: Literal["shard", "host"] = "shard",
) -> str | None:
    """A warning if cases that must stay together give one of `count` far more than its share."""
    is_shard, cases = unit == "shard", [case for case in cases if not case.is_setup]
    weights = _weights(cases, timings) if count > 1 else {}
    if not weights:
        return None
    part = max(_part(family, weights) for family in families(cases, with_after=is_shard))
    total = sum(weights.values())
    if part.weight <= LOPSIDED * max(total / count, *weights.values()):
        return None
    ties, at = ("`needs`, `after` or `group`", "in") if is_shard else ("`needs` or `group`", "on")
    return (
        f"the {unit}s are lopsided: {ties} keep {part.keys[0].label} and "
        f"{len(part.keys) - 1} more {at} one, with {part.weight / total:.0%} of the work. "
        f"If they only share a preparation, make that a [[setup]], which runs {at} each {unit}"
    )


def _part(family: Sequence[Case], weights: Mapping[CaseKey, int]) -> _Part:
    keys = sorted(case.key for case in family)
    return _Part(sum(weights.get(key, 0) for key in keys), keys)


def _load(shard: Sequence[_Part]) -> int:
    return sum(part.weight for part in shard)


def _swap(heavy: list[_Part], light: list[_Part]) -> bool:
    """Exchange the two parts that bring the shards closest, if any two bring them closer."""
    gap = _load(heavy) - _load(light)
    light.sort()
    weights = [part.weight for part in light]
    best = (gap, 0, 0)
    for given, part in enumerate(heavy):
        ideal = bisect.bisect(weights, part.weight - gap // 2)
        for taken in range(max(0, ideal - 1), min(len(light), ideal + 1)):
            best = min(best, (abs(gap - 2 * (part.weight - weights[taken])), given, taken))
    new_gap, given, taken = best
    if new_gap < gap:
        heavy[given], light[taken] = light[taken], heavy[given]
    return new_gap < gap


def _weights(cases: Sequence[Case], timings: Mapping[CaseKey, Timing]) -> dict[CaseKey, int]:
    """Whole milliseconds, so that no sum depends on its order. An unknown case gets the mean."""
    runnable = [case for case in cases if case.skip_reason is None]
    listed = {c.key: Timing(run=c.estimate_s) for c in runnable if c.estimate_s is not None}
    timings = {**listed, **timings}
    known = {c.key: _milliseconds(c, timings[c.key]) for c in runnable if c.key in timings}
    mean = sum(known.values()) // len(known) if known else 1
    return {case.key: known.get(case.key, mean) for case in runnable}


def _milliseconds(case: Case, timing: Timing) -> int:
    """A stage counts once for each card that it holds."""
    stages = {Stage.BUILD: timing.build, Stage.RUN: timing.run, Stage.VERIFY: timing.verify}
    seconds = sum(
        duration * (case.cards if stage in case.card_stages else 1)
        for stage, duration in stages.items()
        if stage in case.commands
    )
    return max(1, round(seconds * 1000))
