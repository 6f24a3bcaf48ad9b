"""Split a selection over CI jobs."""

import heapq
import zlib
from collections.abc import Sequence

from presmoke.model.case import Case, CaseKey
from presmoke.model.links import families


def split_into_shards(cases: Sequence[Case], count: int) -> dict[CaseKey, int]:
    """Deal whole families to the lightest shard. No timing decides, so every job agrees."""
    shard_of = {case.key: 1 for case in cases}
    if count == 1:
        return shard_of
    loads = [(0, index) for index in range(1, count + 1)]
    for family in sorted(families(cases, with_after=True), key=_largest_first):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + _weight(family), index))
        shard_of.update((case.key, index) for case in family)
    return shard_of


def _weight(family: Sequence[Case]) -> int:
    return sum(case.skip_reason is None for case in family)


def _largest_first(family: Sequence[Case]) -> tuple[int, int, CaseKey]:
    # The checksum parts neighbours, which tend to be alike in length.
    first = min(case.key for case in family)
    return -_weight(family), zlib.crc32(first.id.encode()), first
