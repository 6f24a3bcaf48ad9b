"""Decide what each idle worker does next, and which cards new workers should get.

A worker is dear to start, so it keeps its cards while there are tests of its size. The cards that
come free then go to workers for the tests that are left. For the same reason, work that would cost
a worker is gathered: tries on a second card, and whatever needs a shared card alone.
"""

import time
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from presmoke.blame.judge import Choices, Demand, Review
from presmoke.blame.result import CaseInfo
from presmoke.model.outcome import Purpose
from presmoke.pytest_plugin.workers.backlog import GroupOfTests
from presmoke.pytest_plugin.workers.judging import WorkerOutcomes
from presmoke.pytest_plugin.workers.occupancy import Occupancy
from presmoke.pytest_plugin.workers.worker_state import Worker, WorkerPhase

MAX_GATHERED = 32
MAX_GATHERING_S = 60.0

_STAYING = WorkerPhase.STARTING, WorkerPhase.IDLE, WorkerPhase.BUSY
_GATHERED = Purpose.SECOND_CARD, Purpose.ALONE


class DispatchLimits(NamedTuple):
    workers: int
    """How many tests run at a time. A retry may add a worker, and another then leaves."""
    cards_per_worker: int
    """For a test that does not ask for more."""
    workers_per_card: int


class LeaseUse(NamedTuple):
    """What a lease is for. Only first attempts may share their card."""

    purpose: Purpose | None
    """None for the probe."""
    number: int | None = None
    """The card to check, or how many cards the first attempts take."""


class Dispatcher:
    def __init__(
        self, outcomes: WorkerOutcomes, workers: Sequence[Worker], limits: DispatchLimits
    ) -> None:
        """`workers` is kept up to date by the caller."""
        self._outcomes = outcomes
        self._backlog = outcomes.backlog
        self._workers = workers
        self._limits = limits
        self.occupancy = Occupancy(workers, limits.workers_per_card)
        self.demands: dict[CaseInfo, Demand] = {}
        """The further attempts and controls that are wanted and have not begun."""
        self._due: dict[CaseInfo, Demand] = {}
        """The demands for which workers start and cards drain. The others wait for a chance."""
        self._gather_until: float | None = None
        self._on_second_card: set[CaseInfo] = set()
        self._has_failed_enough = False
        """The failures that stand reach `--maxfail`, so no new test begins."""
        self._probes: list[int] = []
        """The cards that are due for the probe, and do not have it running."""

    def follow(self, review: Review, probing: Container[int], failures_left: float) -> None:
        """Take over what the judge wants next. After so many more failures, the session stops."""
        backlog, undecided = self._backlog, self._outcomes.undecided
        self._on_second_card = {test for test in self._on_second_card if test in undecided}
        self._on_second_card.update(
            test for test, each in review.demands.items() if each.purpose is Purpose.SECOND_CARD
        )
        self._has_failed_enough = len(self._on_second_card) >= failures_left
        for test in review.hurry:
            backlog.hurry(test)
        self._probes = [card.id for card in review.probes if card.id not in probing]
        self.demands, urgent = {}, {}
        for test, demand in review.demands.items():
            can_wait = demand.purpose in _GATHERED and not self._has_failed_enough
            if can_wait and backlog.group_of[test] not in backlog:
                self.demands[test] = demand
            # A second card changes no outcome, so the rest of the group goes first.
            elif not can_wait or demand.purpose is not Purpose.SECOND_CARD:
                self.demands[test] = urgent[test] = demand
        self._due = urgent if self._gathers(len(self.demands) - len(urgent)) else self.demands

    @property
    def has_work(self) -> bool:
        """Whether the judge lets anything begin, once there is a worker for it."""
        if self._probes or self._outcomes.catalog.is_empty:
            return True
        is_demanded = any(demand.choices for demand in self._due.values())
        return is_demanded or any(map(self._first_choices, self._backlog.card_counts))

    @property
    def is_routine(self) -> bool:
        """Whether only first attempts are under way and to come, so that the judge has no news."""
        running = sum(worker.attempt is not None for worker in self._workers)
        is_quiet = not self.demands and len(self._outcomes.undecided) == running
        return is_quiet and bool(self._backlog.card_counts)

    def feed(self) -> bool:
        """Give one idle worker a test. Returns whether there was such a pair."""
        if len(self._in(WorkerPhase.BUSY, WorkerPhase.LEAVING)) >= self._limits.workers:
            return False
        for worker in self._in(WorkerPhase.IDLE):
            if test := self._test_for(worker):
                demand, group = self.demands.get(test), self._backlog.group_of[test]
                attempt = self._outcomes.begin(test, worker.cards, demand)
                is_free = worker.group not in self._backlog and group not in self._claimed()
                if is_free and not attempt.is_control:
                    worker.group = group
                needs_card = group.is_alone or group.cards > 1 or bool(demand and demand.is_alone)
                attempt.is_alone = needs_card and self.occupancy.shares_cards
                attempt.had_neighbours = bool(self.occupancy.neighbours(worker))
                attempt.is_tentative = attempt.is_control and not worker.is_fresh
                if not (attempt.is_control or test in self._on_second_card):
                    worker.may_take_control = False
                worker.run(attempt)
                return True
        return False

    def dismiss_unneeded(self) -> None:
        """Other runs want cards too, and two runs that waited with cards in hand could deadlock."""
        for worker in self._in(WorkerPhase.IDLE):
            if not self._is_needed(worker):
                worker.dismiss()
        if not self._in(WorkerPhase.STARTING, WorkerPhase.BUSY, WorkerPhase.LEAVING):
            for worker in self._in(WorkerPhase.IDLE):
                worker.dismiss()

    def needs(self) -> dict[LeaseUse, Choices]:
        """The leases to ask for, the most urgent first, each with the cards that would do."""
        occupancy, unserved = self.occupancy, self._unserved()
        needs = {need: occupancy.with_room(each, True) for need, each in unserved.items()}
        reserved = {card for each in unserved.values() for card in occupancy.easiest_to_empty(each)}
        for count, is_alone in self._sizes_short_of_workers():
            taken = reserved.union(self._draining())
            choices = tuple(filter(taken.isdisjoint, self._first_choices(count)))
            needs.setdefault(LeaseUse(Purpose.FIRST, count), occupancy.with_room(choices, is_alone))
        return {need: choices for need, choices in needs.items() if choices}

    def demands_for(self, worker: Worker) -> Iterator[CaseInfo]:
        return (test for test in self.demands if self._suits(worker, test))

    def _gathers(self, waiting: int) -> bool:
        """Whether the demands that can wait go on waiting. Once they are due, all are served."""
        if not waiting:
            self._gather_until = None
            return False
        now, counts = time.monotonic(), self._backlog.card_counts
        if self._gather_until is None:
            self._gather_until = now + MAX_GATHERING_S
        has_other_work = any(self._first_choices(n) and self._unclaimed(n, 1) for n in counts)
        if waiting >= MAX_GATHERED or not has_other_work:
            self._gather_until = now
        return now < self._gather_until

    # What one worker does.

    def _test_for(self, worker: Worker) -> CaseInfo | None:
        """A control, else the rest of its group, else a further attempt, else something new."""
        backlog, is_sole, demanded = self._backlog, not self.occupancy.neighbours(worker), []
        if self.demands:
            running = self._running()
            demanded = [
                test
                for test in self.demands_for(worker)
                if backlog.group_of[test] not in running
                if is_sole or not self.demands[test].is_alone
            ]
        if controls := [t for t in demanded if self.demands[t].purpose is Purpose.CONTROL]:
            return controls[0]
        if worker.group and worker.group in backlog:
            has_room = is_sole or not worker.group.is_alone
            if has_room and self._is_amid_group(worker) and self._takes_new_tests(worker):
                return backlog.take(worker.group)
        elif not demanded and self._takes_new_tests(worker):
            # The tests that must be alone come last, when the neighbours leave in any case.
            groups = self._unclaimed(len(worker.cards), 1)
            if groups := groups or self._unclaimed(len(worker.cards), int(is_sole), is_alone=True):
                return backlog.take(groups[0])
        return demanded[0] if demanded else None

    def _is_needed(self, worker: Worker) -> bool:
        count = len(worker.cards)
        has_tests = worker.group in self._backlog or self._unclaimed(count, 1)
        if has_tests and self._takes_new_tests(worker):
            return True
        if (chosen := self._draining().get(worker.cards[0])) is not None:
            return chosen is worker
        # All other work needs the card alone, and the last worker on it is enough for that.
        if len(self.occupancy.staying_on(worker.cards)) > 1:
            return False
        other_sizes_wait = any(each != count for each in self._backlog.card_counts)
        may_get_a_retry = self._outcomes.undecided and not other_sizes_wait
        may_get_work = may_get_a_retry or self._unclaimed(count, 1, is_alone=True)
        return any(self.demands_for(worker)) or bool(may_get_work and self._takes_new_tests(worker))

    def _takes_new_tests(self, worker: Worker) -> bool:
        """A worker amid a group makes way only for a retry or a check, and else finishes it."""
        if worker.cards not in self._first_choices(len(worker.cards)):
            return False
        is_amid_group = self._is_amid_group(worker)
        for need, choices in self._unserved().items():
            is_in_the_way = worker in self.occupancy.on(self.occupancy.easiest_to_empty(choices))
            if is_in_the_way and not (is_amid_group and need.purpose in _GATHERED):
                return False
        is_surplus = len(self._in(WorkerPhase.IDLE, WorkerPhase.BUSY)) > self._limits.workers
        return is_amid_group or not (is_surplus or worker.cards[0] in self._draining())

    def _suits(self, worker: Worker, test: CaseInfo) -> bool:
        """What could convict a card needs a process that no earlier test can have spoiled."""
        demand = self.demands[test]
        if worker.cards not in demand.choices:
            return False
        if demand.checks is not None:
            return worker.is_fresh or worker.may_take_control
        is_back = demand.purpose is Purpose.SECOND_CARD and any(
            attempt.cards == worker.cards and attempt.has_failed
            for attempt in self._outcomes.undecided[test]
        )
        return worker.is_fresh or not is_back

    # Which cards are wanted.

    def _first_choices(self, count: int) -> Choices:
        outcomes = self._outcomes
        return () if self._has_failed_enough else outcomes.judge.choices(outcomes.host, count)

    def _unserved(self) -> dict[LeaseUse, Choices]:
        """The probes, the controls and the first demand of each purpose that no worker can meet."""
        needs: dict[LeaseUse, Choices] = {LeaseUse(None, card): ((card,),) for card in self._probes}
        for test, demand in self._due.items():
            if demand.choices and not any(self._suits(w, test) for w in self._in(*_STAYING)):
                needs.setdefault(LeaseUse(demand.purpose, demand.checks), demand.choices)
        return needs

    def _draining(self) -> dict[int, Worker]:
        """The cards that are kept for work that must be alone, each with its one worker."""
        if not self.occupancy.shares_cards:
            return {}
        staying = self._in(*_STAYING)
        chosen = {worker.cards[0]: worker for worker in staying if self._works_alone(worker)}

        def effort(worker: Worker, group: GroupOfTests) -> tuple[int, ...]:
            card, crowd = worker.cards[0], len(self.occupancy.staying_on(worker.cards))
            is_taken = chosen.get(card, worker) is not worker
            return is_taken, worker.group != group, card not in chosen, crowd

        for test in self._due:
            group = self._backlog.group_of[test]
            if suited := {w: effort(w, group) for w in staying if self._suits(w, test)}:
                best = min(suited, key=suited.__getitem__)
                chosen.setdefault(best.cards[0], best)
        return chosen

    def _works_alone(self, worker: Worker) -> bool:
        if worker.attempt:
            return worker.attempt.is_alone
        return worker.group is not None and worker.group.is_alone and self._is_amid_group(worker)

    def _sizes_short_of_workers(self) -> Iterator[tuple[int, bool]]:
        """Each number of cards, with whether the new worker would have to be alone on them."""
        if len(self._workers) >= self._limits.workers:
            return
        if self._outcomes.catalog.is_empty:
            yield self._limits.cards_per_worker, False
        for count in self._backlog.card_counts:
            starting = sum(len(worker.cards) == count for worker in self._in(WorkerPhase.STARTING))
            for is_alone in (False, True):
                if len(self._unclaimed(count, starting + 1, is_alone)) > starting:
                    yield count, is_alone

    def _in(self, *states: WorkerPhase) -> list[Worker]:
        return [worker for worker in self._workers if worker.state in states]

    # Groups.

    def _is_amid_group(self, worker: Worker) -> bool:
        """Whether the next test of the worker's group may begin."""
        return worker.group in self._backlog and worker.group not in self._paused()

    def _running(self) -> set[GroupOfTests]:
        attempts = (worker.attempt or worker.unjudged for worker in self._workers)
        return {self._backlog.group_of[attempt.test] for attempt in attempts if attempt}

    def _paused(self) -> set[GroupOfTests]:
        """The tests of a group neither overlap nor overtake a retry."""
        return self._running().union(self._backlog.group_of[test] for test in self.demands)

    def _claimed(self) -> set[GroupOfTests | None]:
        return {worker.group for worker in self._in(WorkerPhase.IDLE, WorkerPhase.BUSY)}

    def _unclaimed(self, cards: int, at_most: int, is_alone: bool = False) -> list[GroupOfTests]:
        groups = self._backlog.groups(cards, is_alone, self._claimed() | self._paused())
        return list(islice(groups, at_most))
