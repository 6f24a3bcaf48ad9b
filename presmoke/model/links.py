"""Which cases belong together."""

from collections.abc import Sequence

from presmoke.model.case import Case, CaseKey


def families(cases: Sequence[Case], *, with_after: bool) -> list[list[Case]]:
    """Split the cases into sets that no `needs`, `group` or (if asked) `after` connects."""
    position = {case.key: index for index, case in enumerate(cases)}
    parent = list(range(len(cases)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_of_group: dict[str, int] = {}
    for index, case in enumerate(cases):
        linked = case.needs + case.after if with_after else case.needs
        for other in linked:
            parent[root(index)] = root(position[CaseKey(other, case.mode)])
        if case.group is not None:
            parent[root(index)] = root(first_of_group.setdefault(case.group, index))

    members: dict[int, list[Case]] = {}
    for index, case in enumerate(cases):
        members.setdefault(root(index), []).append(case)
    return list(members.values())
