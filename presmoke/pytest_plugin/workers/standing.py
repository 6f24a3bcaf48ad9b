"""What a run has learned about one card."""

from collections import Counter
from functools import cached_property

from msgspec import Struct, field

from presmoke.model.card import Card, CardRef, listing, name_cards
from presmoke.pytest_plugin.workers.result import Sign, Subject

DOCKET_SIZE = 2


class Suspicion(Struct, eq=False):
    """A failure that may be the card's fault. One on several cards is in each of their streaks."""

    subject: Subject
    sign: Sign
    tick: int
    timed_out: bool
    passed_on: tuple[CardRef, ...] = ()
    struck_on: Counter[CardRef] = field(default_factory=Counter)
    """Where and how often the case failed again after it had passed elsewhere."""
    is_lifted: bool = False
    """It holds no card any more, but its case still waits to see what becomes of the card."""
    is_open: bool = True
    """Its case has no outcome yet, so it can still be tried."""


class Standing(Struct, eq=False, dict=True):
    host: str
    card: Card
    streak: list[Suspicion] = []
    """The failures since the card's latest pass."""
    has_passed: bool = False
    last_used: int = 0
    gone: bool = False
    """In quarantine, disabled, or on a lost host."""
    quarantined: bool = False

    @cached_property
    def ref(self) -> CardRef:
        return CardRef(self.host, self.card.id)

    @property
    def trusted(self) -> bool:
        return self.has_passed and not self.streak

    @property
    def held(self) -> bool:
        """It gets no new work while two different cases accuse it and one can still be tried."""
        if not self.streak:
            return False
        accusers = {s.subject.kin for s in self.streak if not s.is_lifted}
        return len(accusers) >= 2 and bool(self.docket())

    def docket(self) -> list[Suspicion]:
        """The suspicions to look into next: two at a time, of different kin."""
        heard = {suspicion.subject.kin for suspicion in self.strikes()}
        docket = []
        for suspicion in self.streak:
            if suspicion.is_open and suspicion.subject.kin not in heard:
                heard.add(suspicion.subject.kin)
                docket.append(suspicion)
        return docket[:DOCKET_SIZE]

    def strikes(self) -> list[Suspicion]:
        return [s for s in self.streak if s.struck_on[self.ref] >= self._repeats_for_a_strike(s)]

    def _repeats_for_a_strike(self, suspicion: Suspicion) -> int:
        """Against a card that has passed cases, a flaky case's bad luck must not be enough."""
        if not self.has_passed:
            return 1
        return 2 if suspicion.timed_out else 3  # A timeout is dear to repeat.

    def record_pass(self, subject: Subject, tick: int) -> None:
        """A pass answers the failures before it, but only a verified one answers wrong results."""
        self.has_passed = True
        self.streak = [
            suspicion
            for suspicion in self.streak
            if suspicion.tick > tick or (suspicion.sign is Sign.WRONG and not subject.verifies)
        ]

    def preference(self) -> tuple[bool, bool, int]:
        """Healthy cards first, and among them the one that has rested longest."""
        ailing = self.card.health not in (None, "OK")
        return self.card.suspect and not self.has_passed, ailing, self.last_used


_VERBS = {
    Sign.FAULT: "timed out or hit a device fault",
    Sign.FAILED: "failed",
    Sign.WRONG: "gave wrong results",
    Sign.SKIPPED: "skipped themselves",
}


def describe_evidence(suspicions: list[Suspicion]) -> str:
    all_timeouts = all(suspicion.timed_out for suspicion in suspicions)
    signs = {suspicion.sign for suspicion in suspicions}
    verb = "timed out" if all_timeouts else _VERBS[signs.pop() if len(signs) == 1 else Sign.FAILED]
    cases = listing(suspicion.subject.label for suspicion in suspicions)
    elsewhere = name_cards(card.id for suspicion in suspicions for card in suspicion.passed_on)
    return f"{cases} {verb} on it and passed on {elsewhere}"
