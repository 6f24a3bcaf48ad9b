"""The tests that have not been tried yet."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Hashable, Iterator
from typing import NamedTuple

from presmoke.blame.result import CaseInfo


class Group(NamedTuple):
    """Tests that should stay on one worker. Most are groups of one."""

    cards: int
    name: Hashable


class Backlog:
    def __init__(self) -> None:
        self.group_of: dict[CaseInfo, Group] = {}
        self._waiting: dict[int, OrderedDict[Group, deque[CaseInfo]]] = defaultdict(OrderedDict)
        """By the number of cards."""

    def __contains__(self, group: Group | None) -> bool:
        return group is not None and group in self._waiting[group.cards]

    @property
    def card_counts(self) -> list[int]:
        """Of the tests that are left, largest first."""
        return sorted((count for count, groups in self._waiting.items() if groups), reverse=True)

    def add(self, test: CaseInfo, group_name: str | None) -> None:
        group = self.group_of[test] = Group(test.cards, test if group_name is None else group_name)
        self._waiting[test.cards].setdefault(group, deque()).append(test)

    def groups(self, cards: int, but: Container[Group | None]) -> Iterator[Group]:
        return (group for group in self._waiting[cards] if group not in but)

    def take(self, group: Group) -> CaseInfo:
        groups = self._waiting[group.cards]
        test = groups[group].popleft()
        if not groups[group]:
            del groups[group]
        return test

    def take_all(self, cards: int) -> list[CaseInfo]:
        return [test for tests in self._waiting.pop(cards).values() for test in tests]

    def put_back(self, test: CaseInfo) -> None:
        group, groups = self.group_of[test], self._waiting[test.cards]
        groups.setdefault(group, deque()).appendleft(test)
        groups.move_to_end(group, last=False)
