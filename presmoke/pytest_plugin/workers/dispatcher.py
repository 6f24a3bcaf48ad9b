"""Decide what each idle worker does next, and which cards a new worker should get."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice

from presmoke.model.card import CardRef
from presmoke.model.outcome import Purpose
from presmoke.pytest_plugin.workers.outcomes import HOST, Outcomes
from presmoke.pytest_plugin.workers.roster import Demand
from presmoke.pytest_plugin.workers.worker import State, Worker


class Dispatcher:
    """At most `limit` tests run at a time. A retry may add a worker, and another then leaves."""

    def __init__(self, ledger: Outcomes, workers: Sequence[Worker], limit: int, count: int) -> None:
        """`workers` is kept up to date by the caller. Each has `count` cards."""
        self._ledger = ledger
        self._roster = ledger.blame.roster
        self._workers = workers
        self._limit = limit
        self._count = count
        self._left_behind: set[int] = set()
        self.demands: dict[int, Demand] = {}
        """The further attempts that are wanted and have not begun."""

    def feed(self) -> None:
        for worker in self._in(State.IDLE):
            if len(self._in(State.BUSY, State.LEAVING)) >= self._limit:
                return
            if work := self._work_for(worker):
                index, purpose = work
                if worker.group not in self._ledger.backlog and self._is_unclaimed(index):
                    worker.group = self._ledger.backlog.group_of(index)
                worker.run(self._ledger.begin(index, purpose, worker.cards))

    def send_home(self) -> None:
        """Other runs want cards too, and two runs that waited with cards in hand could deadlock."""
        is_waiting_for_cards = not self._in(State.STARTING, State.BUSY, State.LEAVING)
        for worker in self._in(State.IDLE):
            may_be_needed = self._ledger.undecided or self._has_tests_for(worker)
            is_useless = self._is_surplus(worker) or not may_be_needed
            if is_waiting_for_cards or (is_useless and not self._demands_for(worker)):
                worker.dismiss()

    def try_other_cards(self) -> bool:
        """Move a worker off held cards that have passed nothing. Returns whether one leaves.

        A worker is dear to start, so other holds are lifted instead, and a card is left only once.
        """
        taken = {card for worker in self._workers for card in worker.cards}
        untried = set(self._roster.open_cards(HOST)) - taken - self._left_behind
        if len(self._workers) < self._limit or len(untried) < self._count:
            return False
        for worker in self._in(State.IDLE):
            standings = [self._roster[CardRef(HOST, card)] for card in worker.cards]
            is_suspect = any(standing.held and not standing.has_passed for standing in standings)
            is_first_time = self._left_behind.isdisjoint(worker.cards)
            if is_suspect and is_first_time and self._has_tests_for(worker):
                self._left_behind.update(worker.cards)
                worker.dismiss()
                return True
        return False

    def wishes(self) -> Mapping[str, Sequence[int]]:
        """The cards that would do for a new worker, by what it is for, the most urgent first."""
        wishes: dict[str, Sequence[int]] = {}
        if for_retry := self._unserved():
            wishes["a retry"] = for_retry
        staying = self._in(State.STARTING, State.IDLE, State.BUSY)
        taken = {card for worker in staying for card in worker.cards}.union(for_retry)
        free = [card for card in self._roster.open_cards(HOST) if card not in taken]
        free.sort(key=lambda card: bool(self._roster[CardRef(HOST, card)].streak))
        has_room = len(self._workers) < self._limit and len(free) >= self._count
        starting = len(self._in(State.STARTING))
        if has_room and (
            self._ledger.tests is None or len(self._unclaimed(starting + 1)) > starting
        ):
            wishes["tests"] = free
        return wishes

    def _work_for(self, worker: Worker) -> tuple[int, Purpose] | None:
        """The rest of its group, else a further attempt, else something new."""
        backlog = self._ledger.backlog
        is_open = set(worker.cards) <= set(self._roster.open_cards(HOST))
        takes_new = is_open and not self._is_surplus(worker)
        if takes_new and worker.group in backlog and worker.group not in self._paused():
            return backlog.take(worker.group), Purpose.FIRST
        for index in self._demands_for(worker):
            if backlog.group_of(index) not in self._running():
                return index, self.demands.pop(index).purpose
        if takes_new and worker.group not in backlog:
            for group in self._unclaimed(1):
                worker.group = group
                return backlog.take(group), Purpose.FIRST
        return None

    def _has_tests_for(self, worker: Worker) -> bool:
        return worker.group in self._ledger.backlog or bool(self._unclaimed(1))

    def _demands_for(self, worker: Worker) -> list[int]:
        return [index for index, demand in self.demands.items() if _suits(worker, demand)]

    def _unserved(self) -> tuple[int, ...]:
        """The candidates of the first demand that no worker can meet."""
        staying = self._in(State.STARTING, State.IDLE, State.BUSY)
        for demand in self.demands.values():
            if not any(_suits(worker, demand) for worker in staying):
                return demand.candidates
        return ()

    def _is_surplus(self, worker: Worker) -> bool:
        pool = {standing.card.id for standing in self._roster.pool(HOST)}
        too_many = len(self._in(State.STARTING, State.IDLE, State.BUSY)) > self._limit
        is_in_the_way = not set(worker.cards).isdisjoint(self._unserved())
        return too_many or is_in_the_way or not pool.issuperset(worker.cards)

    def _running(self) -> set[Hashable]:
        group_of = self._ledger.backlog.group_of
        return {group_of(worker.attempt.index) for worker in self._workers if worker.attempt}

    def _paused(self) -> set[Hashable]:
        """The tests of a group neither overlap nor overtake a retry."""
        return self._running().union(map(self._ledger.backlog.group_of, self.demands))

    def _claimed(self) -> set[Hashable]:
        return {worker.group for worker in self._in(State.IDLE, State.BUSY)}

    def _is_unclaimed(self, index: int) -> bool:
        return self._ledger.backlog.group_of(index) not in self._claimed()

    def _unclaimed(self, at_most: int) -> list[Hashable]:
        groups = self._ledger.backlog.groups(but=self._claimed() | self._paused())
        return list(islice(groups, at_most))

    def _in(self, *states: State) -> list[Worker]:
        return [worker for worker in self._workers if worker.state in states]


def _suits(worker: Worker, demand: Demand) -> bool:
    return set(worker.cards) <= set(demand.candidates)
