"""Find the ranks, links and cards that stand out from their peers."""

import math
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, MutableSequence, Sequence
from statistics import median
from typing import NamedTuple

from presmoke.model.profile import Finding, Kernel, LinkSpeed, RankTime
from presmoke.profiling.cluster import ClusterProfile
from presmoke.profiling.matrix import Matrix, is_sample
from presmoke.profiling.records import INSTANT, Kind, RankProfile
from presmoke.profiling.slowdowns import slow_devices

MIN_DELAY_MS = 10.0
MIN_SHARE_OF_TIME = 0.05
MIN_DELAY_OVER_SCATTER = 4.0
MIN_HOST_DELAY_PER_OP_MS = 100.0
SLOW_LINK = 0.5
BULK_TRANSFER_MB = 1.0
USUAL_OVERLAP = 0.3


class Meetings(NamedTuple):
    """For each op of a rank: how much longer its peers waited, and how long it did."""

    delays: MutableSequence[float]
    waits: MutableSequence[float]


def rank_times(ranks: Sequence[RankProfile]) -> tuple[RankTime, ...]:
    return tuple(
        RankTime(
            rank=profile.rank,
            computing_us=sum(step.computing for step in profile.steps),
            communication_us=sum(step.communication for step in profile.steps),
            overlapped_us=sum(step.overlapped for step in profile.steps),
            free_us=sum(step.free for step in profile.steps),
        )
        for profile in ranks
        if any(step.computing or step.communication for step in profile.steps)
    )


def slow_ranks(cluster: ClusterProfile, times: Sequence[RankTime]) -> Iterator[Finding]:
    """A collective ends for all at once, so the rank that waits least in it arrived last.

    Delays are summed with their sign. A rank that is late in one group only because it was held
    up in another comes out even, and the blame stays with the cause.
    """
    total_ms = {each.rank: each.total_us / 1000 for each in times}
    held_up = {
        rank: max(0.0, -sum(meetings.delays))
        for rank, meetings in _meetings(cluster.ranks, "p2p").items()
    }
    for rank, meetings in sorted(_meetings(cluster.ranks, "collective").items()):
        delays = sorted(meetings.delays)
        # One late arrival, such as at start-up, does not make a slow rank.
        recurring = sum(delays[:-1]) - held_up.get(rank, 0.0)
        own_wait = sum(meetings.waits)
        scatter = math.sqrt(2 * sum(delay**2 for delay in delays if delay < 0))
        if recurring < max(
            MIN_DELAY_MS,
            own_wait,
            MIN_SHARE_OF_TIME * total_ms.get(rank, 0.0),
            MIN_DELAY_OVER_SCATTER * scatter,
        ):
            continue
        if cluster.taken_on_host and median(delays) < MIN_HOST_DELAY_PER_OP_MS:
            continue
        message = (
            f"Rank {rank} is slow: over {len(delays)} collective ops its peers waited "
            f"{own_wait + sum(delays):,.1f} ms, and it waited {own_wait:,.1f} ms."
        )
        yield Finding("slow_rank", message, (rank,))


def _meetings(ranks: Sequence[RankProfile], kind: Kind) -> dict[int, Meetings]:
    members = defaultdict(list)
    for profile in ranks:
        for section, ops in (profile.times or {}).items():
            if section.kind == kind:
                members[section].append((profile.rank, ops.waits))
    meetings: dict[int, Meetings] = defaultdict(lambda: Meetings(array("d"), array("d")))
    for some in members.values():
        by_op: dict[str, dict[int, float]] = defaultdict(dict)
        for rank, stored in some:
            waits, total = stored.load()
            # The two ends of a transfer have different names, so only totals compare.
            for op, waited in waits.items() if kind == "collective" else [("", total)]:
                by_op[op][rank] = waited
        for by_rank in by_op.values():
            if len(by_rank) > 1:
                ordered = sorted(by_rank.values())
                for rank, waited in by_rank.items():
                    meetings[rank].delays.append(median_without(waited, ordered) - waited)
                    meetings[rank].waits.append(waited)
    return meetings


def median_without(value: float, ordered: Sequence[float]) -> float:
    """The median of the others. Among two or three, an outlier would shift its own yardstick."""
    index = bisect_left(ordered, value)
    low, high = (len(ordered) - 2) // 2, (len(ordered) - 1) // 2
    return (ordered[low + (low >= index)] + ordered[high + (high >= index)]) / 2


def link_speeds(matrix: Matrix) -> tuple[LinkSpeed, ...]:
    """Each link between two ranks, over all groups and steps."""
    moved: dict[tuple[int, int, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    largest: dict[tuple[int, int, str], float] = {}
    for ops in matrix.values():
        for op, links in ops.items():
            counts, is_one_transfer = not is_sample(op), not op.endswith("-total")
            for (source, target), link in links.items():
                if source == target or link.time_ms < INSTANT or link.size_mb <= 0:
                    continue
                key = source, target, link.transport
                if counts:
                    moved[key][0] += link.size_mb
                    moved[key][1] += link.time_ms
                if is_one_transfer and link.size_mb > largest.get(key, 0.0):
                    largest[key] = link.size_mb
    # Latency, not bandwidth, bounds a link that carries only small messages.
    bulk = {
        key: size / time
        for key, (size, time) in moved.items()
        if largest.get(key, size) >= BULK_TRANSFER_MB
    }
    by_transport = defaultdict(list)
    for (_, _, transport), bandwidth in sorted(bulk.items(), key=lambda item: item[1]):
        by_transport[transport].append(bandwidth)
    speeds = []
    for key, (size, time) in sorted(moved.items()):
        peers = by_transport[key[2]]
        usual = median_without(bulk[key], peers) if key in bulk and len(peers) > 1 else None
        speeds.append(LinkSpeed(*key, size, size / time, usual))
    return tuple(speeds)


def slow_links(links: Sequence[LinkSpeed]) -> Iterator[Finding]:
    for link in links:
        if link.median_gb_s and link.gb_s < SLOW_LINK * link.median_gb_s:
            message = (
                f"The {link.transport} link from rank {link.source} to rank {link.target} is slow: "
                f"{link.gb_s:.3g} GB/s against a median of {link.median_gb_s:.3g} GB/s."
            )
            yield Finding("slow_link", message, (link.source, link.target))


def slow_cards(kernels: Sequence[Kernel]) -> Iterator[Finding]:
    for (rank, device), ratio in sorted(slow_devices(kernels).items(), key=lambda item: -item[1]):
        name = "The card" if device is None else f"Card {device}"
        message = (
            f"{name}{'' if rank is None else f' of rank {rank}'} is slower than its peers: "
            f"the same kernels take {ratio:.2f} times as long."
        )
        yield Finding("slow_card", message, () if rank is None else (rank,))


def low_overlap(times: Sequence[RankTime], stages: Sequence[tuple[int, ...]]) -> Iterator[Finding]:
    """Many sound jobs overlap nothing, so a rank is only held to what its stage achieves."""
    stage_of = {rank: index for index, stage in enumerate(stages) for rank in stage}
    by_stage = defaultdict(list)
    for each in times:
        if each.communication_us > 0:
            by_stage[stage_of.get(each.rank)].append(each)
    for peers in by_stage.values():
        if len(peers) < 2:
            continue
        shares = sorted(each.overlap for each in peers)
        hidden = sorted(each.overlapped_us for each in peers)
        for each in peers:
            usual = median_without(each.overlap, shares)
            # In time as well as share: waiting for a slow rank lowers the share of the others.
            usual_us = median_without(each.overlapped_us, hidden)
            lost_us = usual_us - each.overlapped_us
            if (
                usual >= USUAL_OVERLAP
                and each.overlap < usual / 2
                and lost_us > max(usual_us / 2, MIN_SHARE_OF_TIME * each.total_us)
            ):
                message = (
                    f"Rank {each.rank} overlaps {each.overlap:.0%} of its communication with "
                    f"computation, against {usual:.0%} on its peers."
                )
                yield Finding("low_overlap", message, (each.rank,))
