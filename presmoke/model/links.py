"""Which cases belong together."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from presmoke.model.case import Case, CaseKey

T = TypeVar("T", bound=Hashable)


def families(cases: Sequence[Case], *, with_after: bool) -> list[list[Case]]:
    """Split the cases into sets that no `needs`, `group` or (if asked) `after` connects."""

    def links() -> Iterator[tuple[Hashable, Hashable]]:
        for case in cases:
            for other in case.needs + case.after if with_after else case.needs:
                yield case.key, CaseKey(other, case.mode)
            if case.group is not None:
                yield case.key, case.group

    by_key = {case.key: case for case in cases}
    return [[by_key[key] for key in keys] for keys in connected_sets(by_key, links())]


def connected_sets(
    members: Iterable[T], links: Iterable[tuple[Hashable, Hashable]]
) -> list[list[T]]:
    """Split the members, in their order, into the sets that the links join, directly or not."""
    parent: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while (above := parent.get(node, node)) != node:
            parent[node] = parent.get(above, above)
            node = parent[node]
        return node

    for one, other in links:
        parent[root(one)] = root(other)
    sets: dict[Hashable, list[T]] = {}
    for member in members:
        sets.setdefault(root(member), []).append(member)
    return list(sets.values())
