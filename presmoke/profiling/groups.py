"""Communication groups: who took part in each, and what the framework calls it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct

from presmoke.model.links import connected_sets
from presmoke.profiling.records import DeclaredGroup, Kind, RankProfile


class Group(Struct, frozen=True):
    """`name` is the hash in op keys. `declared_ranks` may hold ranks that were not profiled."""

    kind: Kind
    name: str
    observed_ranks: tuple[int, ...]
    declared_ranks: tuple[int, ...]
    group_id: str
    pg_name: str

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.declared_ranks or self.observed_ranks


Groups = dict[tuple[Kind, str], Group]


def double_hash(group_id: str) -> str:
    """The name under which HCCL's profiler records a group."""
    high = low = 0
    for character in group_id:
        high = (high * 29 + ord(character)) % 2**32
        low = (low * 131 + ord(character)) % 2**32
    return str(high << 32 | low)


def find_groups(ranks: Iterable[RankProfile], declared: Mapping[str, DeclaredGroup]) -> Groups:
    """Collective groups first. A group that is used both ways appears once for each."""
    members = defaultdict(set)
    for profile in ranks:
        for section in (*(profile.times or ()), *(profile.matrix or ())):
            members[section.kind, section.group].add(profile.rank)
    ids = {double_hash(group_id): group_id for group_id in declared}
    groups = {}
    for (kind, name), observed in sorted(members.items()):
        group_id = ids.get(name, "")
        known = declared.get(group_id, DeclaredGroup())
        declared_ranks = tuple(sorted(known.global_ranks))
        groups[kind, name] = Group(
            kind, name, tuple(sorted(observed)), declared_ranks, group_id, known.group_name
        )
    return groups


def pipeline_stages(groups: Groups) -> list[tuple[int, ...]]:
    """The ranks of each stage: those joined by collectives that cross no pipeline."""
    pipelines = _connected(
        group.ranks
        for group in groups.values()
        if group.kind == "p2p" and group.pg_name.lower().startswith("pp")
    )
    pipeline_of = {rank: index for index, ranks in enumerate(pipelines) for rank in ranks}

    def within_one_stage(group: Group) -> bool:
        crossed = [pipeline_of[rank] for rank in group.ranks if rank in pipeline_of]
        return len(crossed) == len(set(crossed))

    collectives = (group for group in groups.values() if group.kind == "collective")
    return _connected(g.ranks for g in collectives if within_one_stage(g)) if pipelines else []


def _connected(rank_sets: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Merge the sets that share a rank."""
    links = [(ranks[0], rank) for ranks in rank_sets for rank in ranks]
    return list(map(tuple, connected_sets(sorted({rank for _, rank in links}), links)))
