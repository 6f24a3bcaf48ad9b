"""The tests of a session, put together from what its workers collected.

A card that does not work may make a module skip itself at import, so the collections can differ.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from typing import NamedTuple

import pytest

from presmoke.blame.case_rules import OTHER_CARDS_FOR_A_SKIP
from presmoke.blame.result import CaseInfo

SKIPPED_MODULES = "the modules that skipped themselves at import"
"""The key of a stand-in test, for which the judge has other cards collect. It is not reported."""


class CollectedTest(NamedTuple):
    nodeid: str
    group: str | None
    cards: int
    uses_card: bool
    has_skip_mark: bool
    has_true_skipif: bool
    provokes_error: bool
    exclusive: bool
    tests_cards: bool
    """False if it is not meant to run, as its own `skip` mark says."""
    argument: str
    """What selects it on the session's command line."""


class WorkerCollection:
    """What one worker collected. A test's key is its node id, and a count for duplicates."""

    def __init__(
        self,
        cards: tuple[int, ...],
        tests: Iterable[CollectedTest],
        reports: Sequence[pytest.CollectReport],
    ) -> None:
        self.cards = cards
        self.errors = [report for report in reports if report.failed]
        self.skipped = {report.nodeid: report for report in reports if report.skipped}
        self.tests: dict[Hashable, CollectedTest] = {}
        seen = Counter[str]()
        for test in tests:
            self.tests[test.nodeid, seen[test.nodeid]] = test
            seen[test.nodeid] += 1
        self.indexes = {key: index for index, key in enumerate(self.tests)}

    def skip_around(self, nodeid: str) -> pytest.CollectReport | None:
        """The report of the module or directory whose skip hid that test."""
        collector = _enclosing(nodeid, self.skipped)
        return None if collector is None else self.skipped[collector]


class Catalog:
    """A worker with more than `cards_per_worker` cards has a say only on the tests of its size."""

    def __init__(self, cards_per_worker: int, pool_size: int) -> None:
        self._cards_per_worker = cards_per_worker
        self._pool_size = pool_size
        self.tests: dict[Hashable, CaseInfo] = {}
        self.collected: dict[CaseInfo, CollectedTest] = {}
        self.skipped: dict[str, pytest.CollectReport] = {}
        """The modules and directories that every worker skipped."""
        self._collected_on: dict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._marked: dict[Hashable, CollectedTest] = {}
        self._unmarked: set[Hashable] = set()
        """The tests that some worker of their size would run."""
        self.is_empty = True

    def odd_test(self, collection: WorkerCollection) -> str | None:
        """A test that only some workers have, without a skip to explain that."""
        for key, known in self.tests.items():
            is_missing = key not in collection.tests and self._has_a_say(collection, known.cards)
            if is_missing and not collection.skip_around(known.label):
                return known.label
        for test in () if self.is_empty else self._new_in(collection).values():
            if _enclosing(test.nodeid, self.skipped) is None:
                return test.nodeid
        return None

    def add(self, collection: WorkerCollection) -> list[tuple[CaseInfo, str | None]]:
        """Returns the tests that are new, each with its group."""
        count, added = len(collection.cards), list[tuple[CaseInfo, str | None]]()
        if self.is_empty and collection.skipped:
            self.skipped = collection.skipped
            stand_in = CaseInfo(SKIPPED_MODULES, SKIPPED_MODULES, cards=count, may_be_control=False)
            added.append((stand_in, None))
        for key, test in self._new_in(collection).items():
            file = test.nodeid.partition("::")[0]
            self.tests[key] = CaseInfo(
                key, test.nodeid, file, test.cards, test.group is None, test.uses_card
            )
            self.collected[self.tests[key]] = test
            added.append((self.tests[key], test.group))
        if count == self._cards_per_worker:
            self.skipped = {
                nodeid: report
                for nodeid, report in {**self.skipped, **collection.skipped}.items()
                if collection.skip_around(nodeid) and _enclosing(nodeid, self.skipped) is not None
            }
        for key, test in collection.tests.items():
            if test.cards == count and (test.has_skip_mark or test.has_true_skipif):
                self._marked[key] = test
            elif test.cards == count:
                self._unmarked.add(key)
        self._collected_on[count].add(collection.cards)
        self.is_empty = False
        return added

    def expects_skip(self, test: CaseInfo) -> bool:
        """Whether the collections show that its skip has nothing to do with one card."""
        sets = self._collected_on[test.cards]
        is_everywhere = len(set().union(*sets)) >= self._pool_size
        enough_agree = is_everywhere or len(sets) > OTHER_CARDS_FOR_A_SKIP
        if test.key == SKIPPED_MODULES:
            return enough_agree or not self.skipped
        if test.key in self._unmarked or test.key not in self._marked:
            return False
        return enough_agree or self._marked[test.key].has_skip_mark

    def _new_in(self, collection: WorkerCollection) -> dict[Hashable, CollectedTest]:
        return {
            key: test
            for key, test in collection.tests.items()
            if key not in self.tests and self._has_a_say(collection, test.cards)
        }

    def _has_a_say(self, collection: WorkerCollection, cards_of_test: int) -> bool:
        return len(collection.cards) in (self._cards_per_worker, cards_of_test)


def _enclosing(nodeid: str, collectors: Container[str]) -> str | None:
    """The one of `collectors` that is this node or holds it. The root is "" or "."."""
    ends = (end for end, character in enumerate(nodeid + "/") if character in "/:")
    prefixes = ("", ".", *(nodeid[:end] for end in ends))
    return next((prefix for prefix in prefixes if prefix in collectors), None)
