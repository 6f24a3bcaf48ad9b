"""The scheduler's state for one host."""

import heapq
from typing import NamedTuple

from presmoke.model.card import HostInfo
from presmoke.model.case import Stage, requirement_reason
from presmoke.schedule.roster import Demand
from presmoke.schedule.unit import Unit


class Queue(list[tuple[float, int, Unit]]):
    """A heap of units by a priority, lowest first, and then in build order."""

    def push(self, unit: Unit, priority: float = 0) -> None:
        heapq.heappush(self, (priority, unit.rank, unit))

    def peek(self) -> Unit:
        return self[0][2]

    def take(self) -> Unit:
        return heapq.heappop(self)[2]

    def drain(self) -> list[Unit]:
        return [self.take() for _ in range(len(self))]


class Lane:
    """Slots for stages that hold no card."""

    def __init__(self, slots: int) -> None:
        self.free = slots
        self.waiting = Queue()


class Request(NamedTuple):
    lease: int
    demand: Demand
    claim: int | None
    """The free card that this request was made for, so that no other is made for it."""


class Site:
    def __init__(self, info: HostInfo) -> None:
        self.name = info.name
        self.info = info
        self.builds = Lane(info.slots.builds)
        self.cpu_runs = Lane(info.slots.cpu_run_slots)
        # Apart from the builds: a verdict must not wait for them, since blame waits for it.
        self.checks = Lane(max(info.slots.builds, info.slots.cpu_run_slots))
        self.pool_size = len(info.pool)
        self.free_slots = {card.id: info.slots.npu_slots for card in info.cards}
        self.singles = Queue()
        self.gangs = Queue()
        """Built cases that wait for one card, and for several."""
        self.misfits = Queue()
        """Built cases that want more cards than are left here."""
        self.requests: dict[Unit, Request] = {}
        self.locks: set[str] = set()

    def lane_for(self, stage: Stage) -> Lane:
        if stage in (Stage.CLEAN, Stage.BUILD):
            return self.builds
        return self.cpu_runs if stage is Stage.RUN else self.checks

    def lacks(self, unit: Unit) -> str | None:
        return requirement_reason(unit.case, self.info.missing_programs)

    def fits(self, unit: Unit) -> bool:
        return unit.case.cards <= self.pool_size and not self.lacks(unit)

    @property
    def backlog(self) -> int:
        return len(self.singles) + len(self.gangs) + len(self.cpu_runs.waiting)
