"""Split a selection over CI jobs, so that every job computes the same split."""

import heapq
import zlib
from collections.abc import Mapping, Sequence

from presmoke.model.case import Case, CaseKey, Stage, Timing
from presmoke.model.links import families


def split_into_shards(
    cases: Sequence[Case], count: int, timings: Mapping[CaseKey, Timing] = {}
) -> dict[CaseKey, int]:
    """Give each family, the heaviest first, to the lightest shard."""
    shard_of = {case.key: 1 for case in cases}
    if count == 1:
        return shard_of
    weights = _weights(cases, timings)

    def weight(family: Sequence[Case]) -> int:
        return sum(weights.get(case.key, 0) for case in family)

    def heaviest_first(family: Sequence[Case]) -> tuple[int, int, CaseKey]:
        # The checksum parts neighbours, which tend to be alike in length.
        first = min(case.key for case in family)
        return -weight(family), zlib.crc32(first.id.encode()), first

    loads = [(0, index) for index in range(1, count + 1)]
    for family in sorted(families(cases, with_after=True), key=heaviest_first):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + weight(family), index))
        shard_of.update((case.key, index) for case in family)
    return shard_of


def _weights(cases: Sequence[Case], timings: Mapping[CaseKey, Timing]) -> dict[CaseKey, int]:
    """Whole milliseconds, so that no sum depends on its order. An unknown case gets the mean."""
    runnable = [case for case in cases if case.skip_reason is None]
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
