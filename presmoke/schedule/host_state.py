"""The slots, locks and queues of one host."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from presmoke.model.card import HostInfo
from presmoke.model.case import Stage
from presmoke.schedule.case_run import CaseRun
from presmoke.schedule.turns import Turns


class Wish(NamedTuple):
    """What a first attempt waits for."""

    cards: int
    is_alone: bool


class Queue:
    """Cases by a priority, lowest first, and then in build order."""

    def __init__(self) -> None:
        self.entries: list[tuple[float, int, CaseRun]] = []
        self._priorities: dict[CaseRun, float] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[CaseRun]:
        return (run for _, _, run in self.entries)

    def __contains__(self, run: CaseRun) -> bool:
        return run in self._priorities

    def push(self, run: CaseRun, priority: float = 0) -> None:
        self.discard(run)
        self._priorities[run] = priority
        bisect.insort(self.entries, (priority, run.rank, run))

    def discard(self, run: CaseRun) -> None:
        if (priority := self._priorities.pop(run, None)) is not None:
            del self.entries[bisect.bisect_left(self.entries, (priority, run.rank))]

    def take(self) -> CaseRun:
        run = next(iter(self))
        self.discard(run)
        return run


class Lane:
    """Slots for stages that hold no card."""

    def __init__(self, slots: int) -> None:
        self.free = slots
        self.waiting = Queue()


class HostState:
    def __init__(self, info: HostInfo, turns: Turns) -> None:
        self.turns = turns
        self.name = info.name
        self.info = info
        self.shares_cards = info.slots.npu_slots > 1
        self.builds = Lane(info.slots.builds)
        self.cpu_runs = Lane(info.slots.cpu_run_slots)
        # Apart from the builds: a verdict must not wait for them, since blame waits for it.
        self.checks = Lane(max(info.slots.builds, info.slots.cpu_run_slots))
        self.free_slots = {card.id: info.slots.npu_slots for card in info.cards}
        self.ready: dict[Wish, Queue] = {}
        """The first attempts that wait for cards."""
        self.bound_for_cards: set[CaseRun] = set()
        """The first attempts that wait for cards, or are being built and then will."""
        self.setups: set[str] = set()
        """Those that have passed here, and are not torn down."""
        self.locks: dict[str, CaseRun] = {}
        self.last_lock_holders: dict[str, CaseRun] = {}

    def lane_for(self, stage: Stage) -> Lane:
        if stage in (Stage.CLEAN, Stage.BUILD):
            return self.builds
        return self.cpu_runs if stage is Stage.RUN else self.checks

    def keeps_waiting(self, run: CaseRun) -> bool:
        """Whether the case must wait here for a lock, its turn in a directory, or a set-up."""
        is_locked = any(self.locks.get(lock, run) is not run for lock in run.case.locks)
        lacks_setup = not (run.is_cleaning or self.setups.issuperset(run.case.setups))
        return is_locked or lacks_setup or self.turns.must_wait(run)

    def take_locks(self, run: CaseRun) -> bool:
        """Returns whether another case has had one of them since this case did."""
        mine = dict.fromkeys(run.case.locks, run)
        was_shared = any(self.last_lock_holders.get(lock) is not run for lock in mine)
        self.locks.update(mine)
        self.last_lock_holders.update(mine)
        return self.turns.enter(run) or was_shared

    def let_go(self, run: CaseRun) -> None:
        """The case's task is over: it leaves the queues, and gives up its locks."""
        for lane in (self.builds, self.cpu_runs, self.checks):
            lane.waiting.discard(run)
        self.leave_ready(run)
        self.turns.leave(run)
        for lock in run.case.locks:
            if self.locks.get(lock) is run:
                del self.locks[lock]

    def leave_ready(self, run: CaseRun) -> None:
        self.bound_for_cards.discard(run)
        if queue := self.ready.get(self.wish_of(run)):
            queue.discard(run)

    def wish_of(self, run: CaseRun) -> Wish:
        return Wish(run.case.cards, run.is_alone and self.shares_cards)

    @property
    def backlog(self) -> int:
        return sum(map(len, self.ready.values())) + len(self.cpu_runs.waiting)
