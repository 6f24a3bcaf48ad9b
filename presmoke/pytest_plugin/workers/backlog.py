"""The tests that have not been tried yet."""

from collections import OrderedDict, deque
from collections.abc import Container, Hashable, Iterator, Sequence


class Backlog:
    """Tests by index, in groups that should stay on one worker. Most are groups of one."""

    def __init__(self, groups: Sequence[str | None] = ()) -> None:
        self._group_of = [index if name is None else name for index, name in enumerate(groups)]
        self._waiting: OrderedDict[Hashable, deque[int]] = OrderedDict()
        for index, group in enumerate(self._group_of):
            self._waiting.setdefault(group, deque()).append(index)

    def __contains__(self, group: Hashable) -> bool:
        return group in self._waiting

    def group_of(self, index: int) -> Hashable:
        return self._group_of[index]

    def groups(self, but: Container[Hashable]) -> Iterator[Hashable]:
        return (group for group in self._waiting if group not in but)

    def take(self, group: Hashable) -> int:
        index = self._waiting[group].popleft()
        if not self._waiting[group]:
            del self._waiting[group]
        return index

    def put_back(self, index: int) -> None:
        group = self._group_of[index]
        self._waiting.setdefault(group, deque()).appendleft(index)
        self._waiting.move_to_end(group, last=False)
