"""The link matrix: every rank's links, merged and renumbered from local to global ranks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, reduce

from msgspec.structs import replace

from presmoke.profiling.groups import Groups
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.records import (
    Link,
    Links,
    RankLinks,
    RankProfile,
    Section,
    add_links,
    ratio,
)
from presmoke.profiling.spool import Spool
from presmoke.util.text import count

Matrix = dict[Section, dict[str, Links]]

# The labels of Huawei's tools, which count reduceScatter as `reduce`.
_OP_TYPE = re.compile(
    "allgather|allreduce|alltoall|batchsendrecv|broadcast|invalid|receive|reduce|scatter|send"
)


@cache
def is_sample(op: str) -> bool:
    """A sample repeats traffic that the `-total` entry of its op type already counts."""
    return "top" in op or "middle" in op or "bottom" in op


def is_sampled(op: str) -> bool:
    return is_sample(op) or op.endswith("-total")


def sample_by_op_type(ops: dict[str, Links]) -> dict[str, Links]:
    """Reduce single ops to what framework profilers keep: five samples and a total per link."""
    transfers = defaultdict(list)
    for name, links in ops.items():
        known = _OP_TYPE.search(name.lower())
        for ends, link in links.items():
            op_type = known[0] if known else name.split("__")[0]
            transfers[op_type, ends].append(replace(link, op_name=name))
    sampled: dict[str, Links] = defaultdict(dict)
    for (op_type, ends), some in transfers.items():
        some.sort(key=lambda link: link.bandwidth, reverse=True)
        picks = {"top1": some[0], "middle": some[len(some) // 2]}
        picks |= {f"bottom{place}": some[-place] for place in (1, 2, 3) if place <= len(some)}
        picks["total"] = replace(reduce(add_links, some), op_name="", transport=some[0].transport)
        for label, link in picks.items():
            sampled[f"{op_type}-{label}"][ends] = link
    return sampled


def merge_matrix(ranks: Sequence[RankProfile], groups: Groups, notes: ReadingNotes) -> Matrix:
    global_ranks = _global_ranks(ranks, groups)
    matrix: Matrix = defaultdict(dict)
    unplaced = set()
    shared_ends: dict[tuple[int, int], tuple[int, int]] = {}
    for profile in ranks:
        for section, stored in (profile.matrix or {}).items():
            to_global, merged_ops = global_ranks[section.group], matrix[section]
            for op, links in stored.ops.load().items():
                merged = merged_ops.setdefault(op, {})
                for source, target, transport, time_ms, size_mb, op_name, bandwidth in links:
                    if source not in to_global or target not in to_global:
                        unplaced.add((section.group, source, target))
                        continue
                    ends = to_global[source], to_global[target]
                    ends = shared_ends.setdefault(ends, ends)
                    link = Link(transport, time_ms, size_mb, op_name, bandwidth)
                    merged[ends] = add_links(merged[ends], link) if ends in merged else link
    if unplaced:
        notes.warnings.append(
            f"{count(len(unplaced), 'link')} left out of the matrix: one end is a rank that was "
            "not profiled, and no metadata lists the members of its group"
        )
    return matrix


def total_links(ops: Sequence[tuple[str, Links]]) -> Links:
    total: Links = {}
    for op, links in ops:
        if not is_sample(op):
            for ends, link in links.items():
                total[ends] = add_links(total[ends], link) if ends in total else link
    return total


def store_links(ops: dict[str, Links], spool: Spool) -> RankLinks:
    """Bandwidths are worked out anew, as Huawei's tools do."""
    rows = {
        op: [
            (a, b, x.transport, x.time_ms, x.size_mb, x.op_name, ratio(x.size_mb, x.time_ms))
            for (a, b), x in links.items()
        ]
        for op, links in ops.items()
    }
    own = next((a for links in ops.values() for a, b in links if a == b), None)
    return RankLinks(spool.store(rows), own)


def _global_ranks(ranks: Sequence[RankProfile], groups: Groups) -> dict[str, dict[int, int]]:
    """Per group, the global rank of each local one.

    A rank gives its own away by a link to itself. The metadata covers those not profiled.
    """
    mapping = {group.name: dict(enumerate(group.declared_ranks)) for group in groups.values()}
    for profile in ranks:
        for section, stored in (profile.matrix or {}).items():
            own = stored.local_rank
            if own is not None and not (profile.from_database and own in mapping[section.group]):
                mapping[section.group][own] = profile.rank
    return mapping
