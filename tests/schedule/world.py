"""Simulated cards and cases that go wrong in the ways that real ones do."""

import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.messages import RunProbe, RunStage
from presmoke.model.outcome import SKIP_EXIT_CODE, CodeGroup, Ending
from tests.schedule.simulator import Effect

TIMEOUT_S = 5.0
_AT_ONCE_S = 0.01


class Fault(Enum):
    HANGS = "hangs"
    FAILS = "fails at once"
    WRONG = "computes wrong results"
    SKIPS = "skips"
    WEDGES = "leaves a process that cannot be killed"
    BUSY = "says that it is occupied"
    NO_MEMORY = "runs out of memory"
    NO_BUILD = "does not build"


@dataclass
class World:
    """Call it with an order to learn what the stage does."""

    rng: random.Random
    bad_cards: dict[CardRef, Fault] = field(default_factory=dict)
    broken: dict[str, Fault] = field(default_factory=dict)
    flaky: dict[str, tuple[Fault, float]] = field(default_factory=dict)
    """Each with the chance that a run of it goes wrong, on whatever card."""
    bad_kernels: dict[tuple[CardRef, str], Fault] = field(default_factory=dict)
    """The cases that go wrong on one card, every time."""
    to_neighbours: dict[str, Fault] = field(default_factory=dict)
    """What a case does to those that start beside it, and they to it."""
    neighbours_of: Callable[[RunStage], list[str]] = lambda order: []
    symptoms: int = 1
    """How many different last lines the failures have among them."""
    has_struck: set[int] = field(default_factory=set)
    """The bad cards that have spoiled an attempt."""
    _wrong: set[str] = field(default_factory=set)

    def __call__(self, order: RunStage) -> Effect:
        case = order.key.id
        seconds = min(self.rng.lognormvariate(-0.87, 0.9), 1.6)
        if order.stage is Stage.BUILD and not order.cards:
            return Effect(2.6 * seconds, rc=int(self.broken.get(case) is Fault.NO_BUILD))
        if order.stage is Stage.VERIFY:
            return Effect(seconds / 10, rc=int(case in self._wrong), symptom=self._symptom(case))
        if order.stage in (Stage.CLEAN, Stage.CLEANUP):
            return Effect(_AT_ONCE_S)

        fault = self._fault_of(order)
        (self._wrong.add if fault is Fault.WRONG else self._wrong.discard)(case)
        if fault in (Fault.HANGS, Fault.WEDGES):
            limit = min(TIMEOUT_S, order.time_limit or TIMEOUT_S)
            return Effect(limit, 124, Ending.TIMED_OUT, stuck=fault is Fault.WEDGES)
        if fault is Fault.BUSY:
            return Effect(_AT_ONCE_S, 1, code_group=CodeGroup.BUSY)
        if fault is Fault.NO_MEMORY:
            return Effect(seconds / 2, 1, code_group=CodeGroup.MEMORY)
        if fault in (Fault.FAILS, Fault.SKIPS, Fault.NO_BUILD):
            return Effect(
                _AT_ONCE_S,
                SKIP_EXIT_CODE if fault is Fault.SKIPS else 1,
                symptom=self._symptom(case),
            )
        return Effect(seconds)

    def _symptom(self, case: str) -> str:
        return str(zlib.crc32(case.encode()) % self.symptoms)

    def probe(self, order: RunProbe) -> Effect:
        fault = self.bad_cards.get(CardRef(order.host, order.card))
        return Effect(0.2, rc=int(fault not in (None, Fault.SKIPS)))

    def _fault_of(self, order: RunStage) -> Fault | None:
        for card in order.cards:
            if fault := self.bad_cards.get(CardRef(order.host, card)):
                self.has_struck.add(card)
                return fault
            if fault := self.bad_kernels.get((CardRef(order.host, card), order.key.id)):
                return fault
        neighbours = self.neighbours_of(order)
        for case in [order.key.id, *neighbours] if neighbours else ():
            if fault := self.to_neighbours.get(case):
                return fault
        fault, chance = self.flaky.get(order.key.id, (None, 0.0))
        return fault if self.rng.random() < chance else self.broken.get(order.key.id)
