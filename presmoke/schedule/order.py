"""The order in which to build, so that the cards stay fed and no long case is left for last.

No single rule wins on every suite, so a few are tried in a quick simulation.
"""

import bisect
import graphlib
import heapq
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from presmoke.model.case import Case, CaseKey, Timing

# Start a case at the latest when it would otherwise end after this share of the best possible time.
DEADLINE_SHARES = (0.7, 0.8, 0.85, 0.9, 0.95)
GOOD_ENOUGH_S = 0.1
BAD_NEWS_COST = 0.02
"""The share by which a run may get longer, so that likely failures show early."""
_INSTANT_S = 1e-3


class Capacity(NamedTuple):
    builds: int
    cards: int


class _Work(NamedTuple):
    number: int
    build: float
    run: float
    cards: int
    chain: float
    """From the start of its build to the end of the last case that waits for it."""
    is_first: bool = False
    """It gets a card before all that are not."""


def fill_in(cases: Sequence[Case], known: Mapping[CaseKey, Timing]) -> dict[CaseKey, Timing]:
    """A case that has never run is taken to be a typical one."""
    measured = {case.key: known[case.key] for case in cases if case.key in known}
    if len(measured) in (0, len(cases)):
        return measured

    import statistics

    timings = measured.values()
    typical = Timing(
        statistics.median(timing.build for timing in timings),
        statistics.median(timing.run for timing in timings),
        statistics.median(timing.verify for timing in timings),
    )
    return {case.key: known.get(case.key, typical) for case in cases}


def order_by_timings(
    cases: Sequence[Case], timings: Mapping[CaseKey, Timing], capacity: Capacity
) -> list[Case]:
    """`timings` covers every case. Skipped ones go last."""
    work = _work(cases, timings)
    bound = _bound(work, capacity)
    best, shortest = work, math.inf
    for order in _candidates(work, capacity.builds, bound):
        if (makespan := _makespan(order, capacity)) < shortest:
            best, shortest = order, makespan
        if shortest <= bound + GOOD_ENOUGH_S:
            break
    return [cases[item.number] for item in best] + [c for c in cases if c.skip_reason is not None]


def affordable(
    suspects: Sequence[CaseKey],
    cases: Sequence[Case],
    timings: Mapping[CaseKey, Timing],
    capacity: Capacity,
) -> set[CaseKey]:
    """Those of the suspects that can go first within BAD_NEWS_COST, with what they wait for.

    `cases` is in build order, and `suspects` has the likeliest failure first.
    """
    work = _work(cases, timings)
    limit = _makespan(work, capacity) * (1 + BAD_NEWS_COST)

    def is_too_dear(count: int) -> bool:
        first = with_predecessors(suspects[:count], cases)
        marked = (item._replace(is_first=cases[item.number].key in first) for item in work)
        return _makespan(sorted(marked, key=lambda item: not item.is_first), capacity) > limit

    count = len(suspects)
    if is_too_dear(count):
        count = bisect.bisect(range(1, count), False, key=is_too_dear)
    return with_predecessors(suspects[:count], cases)


def with_predecessors(keys: Sequence[CaseKey], cases: Sequence[Case]) -> set[CaseKey]:
    awaited = {case.key: case.needs + case.after for case in cases}
    found, pending = set(keys), list(keys)
    while pending:
        key = pending.pop()
        new = {CaseKey(other, key.mode) for other in awaited[key]} - found
        found |= new
        pending += new
    return found


def _work(cases: Sequence[Case], timings: Mapping[CaseKey, Timing]) -> list[_Work]:
    chains = _chain_lengths(cases, timings)
    return [
        _Work(i, timings[c.key].build, timings[c.key].run, c.cards, chains[c.key])
        for i, c in enumerate(cases)
        if c.skip_reason is None
    ]


def prerequisites_first(cases: Sequence[Case]) -> list[Case]:
    """Without timings, a chain is the best guess at what takes longest."""
    if not any(case.needs or case.after for case in cases):
        return list(cases)
    depth = _chain_lengths(cases, {case.key: Timing(run=1) for case in cases})
    return sorted(cases, key=lambda case: -depth[case.key])


def _chain_lengths(
    cases: Sequence[Case], timings: Mapping[CaseKey, Timing]
) -> dict[CaseKey, float]:
    waiters: dict[CaseKey, list[CaseKey]] = {}
    for case in cases:
        for other in case.needs + case.after:
            waiters.setdefault(CaseKey(other, case.mode), []).append(case.key)
    lengths = {case.key: timings[case.key].total for case in cases}
    for key in graphlib.TopologicalSorter(waiters).static_order():
        lengths[key] += max((lengths[waiter] for waiter in waiters.get(key, ())), default=0)
    return lengths


def _bound(work: Sequence[_Work], capacity: Capacity) -> float:
    """No order ends sooner."""
    return max(
        max((item.chain for item in work), default=0),
        sum(item.run * item.cards for item in work) / capacity.cards,
        sum(item.build for item in work) / capacity.builds,
    )


def _candidates(work: Sequence[_Work], builds: int, bound: float) -> Iterator[list[_Work]]:
    longest_first = sorted(work, key=lambda item: -item.chain)
    yield longest_first
    best_yield_first = sorted(work, key=lambda i: -i.run * i.cards / (i.build + _INSTANT_S))
    for share in DEADLINE_SHARES:
        yield _by_deadline(best_yield_first, longest_first, builds, share * bound)


def _by_deadline(
    preferred: Sequence[_Work], longest_first: Sequence[_Work], builds: int, deadline: float
) -> list[_Work]:
    """Build what gives most card time per build time, unless a long chain can wait no longer."""
    order: dict[int, _Work] = {}
    free_at = [0.0] * builds
    urgent = relaxed = 0
    while len(order) < len(preferred):
        while longest_first[urgent].number in order:
            urgent += 1
        while preferred[relaxed].number in order:
            relaxed += 1
        is_due = free_at[0] + longest_first[urgent].chain >= deadline
        item = longest_first[urgent] if is_due else preferred[relaxed]
        order[item.number] = item
        heapq.heapreplace(free_at, free_at[0] + item.build)
    return list(order.values())


def _makespan(order: Sequence[_Work], capacity: Capacity) -> float:
    """When the run would end, if a free card always takes the longest run that is built."""
    builds_free_at = [0.0] * capacity.builds
    built = []
    for item in order:
        built.append((builds_free_at[0] + item.build, item))
        heapq.heapreplace(builds_free_at, built[-1][0])
    end = max((at + item.chain - item.build for at, item in built), default=0)

    arrivals = sorted((pair for pair in built if pair[1].cards), reverse=True)
    cards_free_at = [0.0] * capacity.cards
    ready: list[tuple[bool, float, _Work]] = []
    now = 0.0
    while arrivals or ready:
        now = max(now, cards_free_at[0], 0 if ready else arrivals[-1][0])
        while arrivals and arrivals[-1][0] <= now:
            item = arrivals.pop()[1]
            heapq.heappush(ready, (not item.is_first, item.build - item.chain, item))
        item = heapq.heappop(ready)[-1]
        taken = [heapq.heappop(cards_free_at) for _ in range(min(item.cards, capacity.cards))]
        start = max(now, taken[-1])
        for _ in taken:
            heapq.heappush(cards_free_at, start + item.run)
        end = max(end, start + item.chain - item.build)
    return end


def card_priorities(
    cases: Sequence[Case], timings: Mapping[CaseKey, Timing], first: Container[CaseKey] = ()
) -> dict[CaseKey, float]:
    """A free card takes one of `first`, or else the built case with the most time left."""
    chains = _chain_lengths(cases, timings)
    bonus = max(chains.values(), default=0) + 1
    return {c.key: chains[c.key] - timings[c.key].build + bonus * (c.key in first) for c in cases}
