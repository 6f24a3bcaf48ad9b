"""The tests that have not been tried yet."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Hashable, Iterator, Sequence
from typing import NamedTuple

from presmoke.blame.result import CaseInfo


class GroupOfTests(NamedTuple):
    """Tests that should stay on one worker. Most are groups of one."""

    cards: int
    is_alone: bool
    """Its worker must be the only one on its card."""
    name: Hashable


_Queue = OrderedDict[GroupOfTests, deque[CaseInfo]]


class Backlog:
    def __init__(self) -> None:
        self.group_of: dict[CaseInfo, GroupOfTests] = {}
        self._queues: dict[tuple[int, bool], _Queue] = defaultdict(OrderedDict)
        """By the number of cards, and by whether the tests must be alone."""

    def __contains__(self, group: GroupOfTests | None) -> bool:
        return group is not None and group in self._queues[group[:2]]

    @property
    def card_counts(self) -> list[int]:
        """The numbers of cards that the remaining tests take, largest first."""
        return sorted({count for (count, _), queue in self._queues.items() if queue}, reverse=True)

    def add(self, tests: Sequence[tuple[CaseInfo, str | None]], alone: Container[CaseInfo]) -> None:
        """Add tests, each with the name of its group. One test in `alone` decides for its group."""
        named = [(test, test if name is None else name) for test, name in tests]
        names_alone = {name for test, name in named if test in alone}
        for test, name in named:
            group = self.group_of[test] = GroupOfTests(test.cards, name in names_alone, name)
            self._queues[group[:2]].setdefault(group, deque()).append(test)

    def groups(
        self, cards: int, is_alone: bool, but: Container[GroupOfTests | None]
    ) -> Iterator[GroupOfTests]:
        return (group for group in self._queues[cards, is_alone] if group not in but)

    def take(self, group: GroupOfTests) -> CaseInfo:
        queue = self._queues[group[:2]]
        test = queue[group].popleft()
        if not queue[group]:
            del queue[group]
        return test

    def take_all(self, cards: int) -> list[CaseInfo]:
        queues = [self._queues.pop((cards, is_alone), _Queue()) for is_alone in (False, True)]
        return [test for queue in queues for tests in queue.values() for test in tests]

    def put_back(self, test: CaseInfo) -> None:
        group = self.group_of[test]
        self._queues[group[:2]].setdefault(group, deque()).appendleft(test)
        self.hurry(test)

    def hurry(self, test: CaseInfo) -> None:
        """Move the test's group to the front, if it is still waiting."""
        if (group := self.group_of[test]) in self:
            self._queues[group[:2]].move_to_end(group, last=False)
