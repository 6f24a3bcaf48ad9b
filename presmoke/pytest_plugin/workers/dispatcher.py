"""Decide what each idle worker does next, and which cards new workers should get.

A worker is dear to start, so it keeps its cards while there are tests of its size. The cards that
come free then go to workers for the tests that are left.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from presmoke.blame.judge import Choices, Demand
from presmoke.blame.result import CaseInfo
from presmoke.model.outcome import Purpose
from presmoke.pytest_plugin.workers.backlog import Group
from presmoke.pytest_plugin.workers.judging import Outcomes
from presmoke.pytest_plugin.workers.worker_state import State, Worker

_STAYING = State.STARTING, State.IDLE, State.BUSY


class Limits(NamedTuple):
    workers: int
    """How many tests run at a time. A retry may add a worker, and another then leaves."""
    cards_per_worker: int
    """For a test that does not ask for more."""
    workers_per_card: int


class Need(NamedTuple):
    """What a lease is for."""

    purpose: Purpose | None
    """None for the probe."""
    number: int | None = None
    """The card to check, or how many cards the first attempts take."""


class Dispatcher:
    def __init__(self, outcomes: Outcomes, workers: Sequence[Worker], limits: Limits) -> None:
        """`workers` is kept up to date by the caller, and so are `demands` and `probes`."""
        self._outcomes = outcomes
        self._backlog = outcomes.backlog
        self._workers = workers
        self._limits = limits
        self.demands: dict[CaseInfo, Demand] = {}
        """The further attempts and controls that are wanted and have not begun."""
        self.probes: list[int] = []
        """The cards that are due for the probe, and do not have it running."""

    def feed(self) -> bool:
        """Give one idle worker a test. Returns whether there was such a pair."""
        if len(self._in(State.BUSY, State.LEAVING)) >= self._limits.workers:
            return False
        for worker in self._in(State.IDLE):
            if test := self._test_for(worker):
                demand, group = self.demands.get(test), self._backlog.group_of[test]
                attempt = self._outcomes.begin(test, worker.cards, demand)
                is_free = worker.group not in self._backlog and group not in self._claimed()
                if is_free and not attempt.is_control:
                    worker.group = group
                worker.run(attempt)
                return True
        return False

    def dismiss_unneeded(self) -> None:
        """Other runs want cards too, and two runs that waited with cards in hand could deadlock."""
        is_waiting_for_cards = not self._in(State.STARTING, State.BUSY, State.LEAVING)
        for worker in self._in(State.IDLE):
            has_tests = worker.group in self._backlog or self._unclaimed(len(worker.cards), 1)
            may_get_a_retry = self._outcomes.undecided and not self._other_sizes_wait(worker)
            is_useful = (has_tests or may_get_a_retry) and self._takes_new_tests(worker)
            if is_waiting_for_cards or not (is_useful or any(self.demands_for(worker))):
                worker.dismiss()

    def needs(self) -> dict[Need, Choices]:
        """The leases to ask for, the most urgent first, each with the cards that would do."""
        needs = self._unserved()
        reserved = {card for choices in needs.values() for card in self._easiest(choices)}
        for count in self._sizes_short_of_workers():
            choices = self._outcomes.judge.choices(self._outcomes.host, count)
            needs[Need(Purpose.FIRST, count)] = tuple(filter(reserved.isdisjoint, choices))
        free = {need: self._free(choices) for need, choices in needs.items()}
        return {need: choices for need, choices in free.items() if choices}

    def demands_for(self, worker: Worker) -> Iterator[CaseInfo]:
        return (test for test, demand in self.demands.items() if _suits(worker, demand))

    def _test_for(self, worker: Worker) -> CaseInfo | None:
        """A control, else the rest of its group, else a further attempt, else something new."""
        backlog, running = self._backlog, self._running()
        demanded = [t for t in self.demands_for(worker) if backlog.group_of[t] not in running]
        if controls := [t for t in demanded if self.demands[t].purpose is Purpose.CONTROL]:
            return controls[0]
        takes_new = self._takes_new_tests(worker)
        if worker.group and worker.group in backlog:
            if takes_new and worker.group not in self._paused():
                return backlog.take(worker.group)
        elif takes_new and not demanded and (groups := self._unclaimed(len(worker.cards), 1)):
            return backlog.take(groups[0])
        return demanded[0] if demanded else None

    def _takes_new_tests(self, worker: Worker) -> bool:
        if len(self._in(State.IDLE, State.BUSY)) > self._limits.workers:
            return False
        staying = self._in(*_STAYING)
        for choices in self._unserved().values():
            if worker in self._in_the_way(self._easiest(choices), staying):
                return False
        return worker.cards in self._outcomes.judge.choices(self._outcomes.host, len(worker.cards))

    def _unserved(self) -> dict[Need, Choices]:
        """The probes, the controls and the first other demand that no worker can meet."""
        needs: dict[Need, Choices] = {Need(None, card): ((card,),) for card in self.probes}
        staying = self._in(*_STAYING)
        for demand in self.demands.values():
            if demand.choices and not any(_suits(worker, demand) for worker in staying):
                purpose = Purpose.RETRY if demand.checks is None else Purpose.CONTROL
                needs.setdefault(Need(purpose, demand.checks), demand.choices)
        return needs

    def _sizes_short_of_workers(self) -> Iterator[int]:
        if len(self._workers) >= self._limits.workers:
            return
        if self._outcomes.catalog.is_empty:
            yield self._limits.cards_per_worker
        for count in self._backlog.card_counts:
            starting = sum(len(worker.cards) == count for worker in self._in(State.STARTING))
            if len(self._unclaimed(count, starting + 1)) > starting:
                yield count

    def _other_sizes_wait(self, worker: Worker) -> bool:
        return any(count != len(worker.cards) for count in self._backlog.card_counts)

    # Which workers are on which cards.

    def _free(self, choices: Choices) -> Choices:
        """Those that have room for a worker, the least shared first."""
        free = (cards for cards in choices if not self._in_the_way(cards, self._workers))
        return tuple(sorted(free, key=lambda cards: len(_on(cards, self._workers))))

    def _easiest(self, choices: Choices) -> tuple[int, ...]:
        """The one for which the fewest workers must leave."""
        staying = self._in(*_STAYING)
        return min(choices, key=lambda cards: len(self._in_the_way(cards, staying)))

    def _in_the_way(self, cards: tuple[int, ...], workers: Sequence[Worker]) -> list[Worker]:
        """Only workers of one card share it, since collectives would clash on the card's ports."""
        others = _on(cards, workers)
        can_share = all(len(each) == 1 for each in (cards, *(other.cards for other in others)))
        return others[self._limits.workers_per_card - 1 :] if can_share else others

    def _in(self, *states: State) -> list[Worker]:
        return [worker for worker in self._workers if worker.state in states]

    # Groups.

    def _running(self) -> set[Group]:
        return {self._backlog.group_of[w.attempt.test] for w in self._workers if w.attempt}

    def _paused(self) -> set[Group]:
        """The tests of a group neither overlap nor overtake a retry."""
        return self._running().union(self._backlog.group_of[test] for test in self.demands)

    def _claimed(self) -> set[Group | None]:
        return {worker.group for worker in self._in(State.IDLE, State.BUSY)}

    def _unclaimed(self, cards: int, at_most: int) -> list[Group]:
        return list(islice(self._backlog.groups(cards, self._claimed() | self._paused()), at_most))


def _on(cards: tuple[int, ...], workers: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in workers if any(card in cards for card in worker.cards)]


def _suits(worker: Worker, demand: Demand) -> bool:
    """A control needs a process that no test can have spoiled, or the card would get the blame."""
    return worker.cards in demand.choices and (worker.is_fresh or demand.checks is None)
