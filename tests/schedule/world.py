"""Simulated cards and cases that go wrong in the ways that real ones do."""

import random
from dataclasses import dataclass, field
from enum import Enum

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.messages import RunStage
from presmoke.model.outcome import SKIP_EXIT_CODE, Ending
from tests.schedule.simulator import Effect

TIMEOUT_S = 5.0
_AT_ONCE_S = 0.01


class Fault(Enum):
    HANGS = "hangs"
    FAILS = "fails at once"
    WRONG = "computes wrong results"
    SKIPS = "skips"
    WEDGES = "leaves a process that cannot be killed"
    NO_BUILD = "does not build"


@dataclass
class World:
    """Call it with an order to learn what the stage does."""

    rng: random.Random
    bad_cards: dict[CardRef, Fault] = field(default_factory=dict)
    broken: dict[str, Fault] = field(default_factory=dict)
    flaky: dict[str, tuple[Fault, float]] = field(default_factory=dict)
    """Each with the chance that a run of it goes wrong, on whatever card."""
    _wrong: set[str] = field(default_factory=set)

    def __call__(self, order: RunStage) -> Effect:
        case = order.key.id
        seconds = min(self.rng.lognormvariate(-0.87, 0.9), 1.6)
        if order.stage is Stage.BUILD and not order.cards:
            return Effect(2.6 * seconds, rc=int(self.broken.get(case) is Fault.NO_BUILD))
        if order.stage is Stage.VERIFY:
            return Effect(seconds / 10, rc=int(case in self._wrong))
        if order.stage in (Stage.CLEAN, Stage.CLEANUP):
            return Effect(_AT_ONCE_S)

        fault = self._fault_of(order)
        (self._wrong.add if fault is Fault.WRONG else self._wrong.discard)(case)
        if fault in (Fault.HANGS, Fault.WEDGES):
            return Effect(TIMEOUT_S, 124, Ending.TIMED_OUT, stuck=fault is Fault.WEDGES)
        if fault in (Fault.FAILS, Fault.SKIPS, Fault.NO_BUILD):
            return Effect(_AT_ONCE_S, SKIP_EXIT_CODE if fault is Fault.SKIPS else 1)
        return Effect(seconds)

    def _fault_of(self, order: RunStage) -> Fault | None:
        for card in order.cards:
            if fault := self.bad_cards.get(CardRef(order.host, card)):
                return fault
        fault, chance = self.flaky.get(order.key.id, (None, 0.0))
        return fault if self.rng.random() < chance else self.broken.get(order.key.id)
