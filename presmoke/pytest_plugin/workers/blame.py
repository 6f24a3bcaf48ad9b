"""Retries, trials and quarantine: is it the card or the case? docs/blame.md has the rules.

A card is blamed only for failures that pass elsewhere and then fail on it again. Simpler rules
deadlock or forgive flaky cases, so change these only against the property tests.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from presmoke.model.card import CardRef
from presmoke.model.outcome import Purpose, Status
from presmoke.pytest_plugin.workers.result import TIMEOUT, Result, Sign, Subject
from presmoke.pytest_plugin.workers.roster import Demand, Roster
from presmoke.pytest_plugin.workers.standing import Standing, Suspicion, describe_evidence

RETRIES_PER_CARD_BEFORE_A_PASS = 2


class Try(NamedTuple):
    result: Result
    cards: tuple[Standing, ...]

    @property
    def is_void(self) -> bool:
        """What goes wrong on a card in quarantine does not count, unless it wedged the card."""
        went_wrong = self.result.sign not in (Sign.PASSED, Sign.NONE) and not self.result.stuck
        return went_wrong and any(standing.quarantined for standing in self.cards)


class Flight(NamedTuple):
    """An attempt that has its cards and no result yet."""

    purpose: Purpose
    cards: tuple[Standing, ...]
    tick: int
    on_trusted_cards: bool


class Dossier(Struct, eq=False):
    """A case with a result that is not final yet."""

    tries: list[Try] = []
    retries: int = 0
    passed: Result | None = None
    guilty: bool = False
    """It has also failed on a card that was above suspicion."""


class Review(NamedTuple):
    outcomes: list[tuple[Subject, Result]]
    demands: dict[Subject, Demand]
    quarantines: list[tuple[CardRef, str]]


class Blame:
    """Tell it when attempts `begin` and `finish`, and then ask for a `review`.

    When no attempt is under way and none can start, call `relent`, or it would wait for ever.
    """

    def __init__(self, roster: Roster, retries: int) -> None:
        self.roster = roster
        self._retry_limit = retries
        self._retries_made = 0
        self._anything_passed = False
        self._tick = 0
        self._flights: dict[Subject, Flight] = {}
        self._dossiers: dict[Subject, Dossier] = {}
        self._outcomes: list[tuple[Subject, Result]] = []
        self._quarantines: list[tuple[CardRef, str]] = []
        self.paused: set[Subject] = set()
        """Subjects that are being built for the attempt that was demanded."""

    @property
    def is_waiting_for_results(self) -> bool:
        return bool(self.paused) or any(flight.cards for flight in self._flights.values())

    def begin(self, subject: Subject, purpose: Purpose, cards: Sequence[CardRef]) -> None:
        self._tick += 1
        standings = tuple(self.roster[ref] for ref in cards)
        for standing in standings:
            standing.last_used = self._tick
        trusted = all(standing.trusted for standing in standings)
        self._flights[subject] = Flight(purpose, standings, self._tick, trusted)

    def abandon(self, subject: Subject) -> None:
        """The attempt will have no result."""
        self._flights.pop(subject, None)
        self.paused.discard(subject)

    def forget(self, subject: Subject) -> Result | None:
        """Its host is gone, so the subject starts afresh, unless this returns a failure."""
        self.abandon(subject)
        self._withdraw(subject)
        dossier = self._dossiers.pop(subject, None)
        return self._unforgivable(dossier) if dossier else None

    def has_dossier(self, subject: Subject) -> bool:
        return subject in self._dossiers

    def finish(self, subject: Subject, result: Result) -> None:
        flight = self._flights.pop(subject, None) or Flight(Purpose.FIRST, (), self._tick, False)
        self.paused.discard(subject)
        if result.sign is Sign.PASSED:
            self._anything_passed = True
            for standing in flight.cards:
                standing.record_pass(subject, flight.tick)
        if result.sign in (Sign.PASSED, Sign.NONE) and subject not in self._dossiers:
            self._outcomes.append((subject, result))
            return

        dossier = self._dossiers.setdefault(subject, Dossier())
        dossier.tries.append(Try(result, flight.cards))
        if flight.purpose is Purpose.RETRY:
            dossier.retries += 1
            self._retries_made += 1
        elif flight.purpose is Purpose.RERUN:
            dossier.passed = None
        self._weigh(subject, dossier, flight)
        self._quarantine_if_stuck(subject, dossier.tries[-1])
        for standing in [standing for standing in self.roster if standing.streak]:
            self._convict_if_proven(standing)

    def review(self) -> Review:
        """The outcomes and quarantines since the last review, and all attempts wanted now."""
        demands: dict[Subject, Demand] = {}
        decided = None
        while decided != len(self._outcomes):  # An outcome can lift a hold that blocked another.
            decided = len(self._outcomes)
            demands = self._next_steps() if self._dossiers else {}
        review = Review(self._outcomes, demands, self._quarantines)
        self._outcomes, self._quarantines = [], []
        return review

    def relent(self) -> bool:
        """Lift the holds, or with none drop all suspicions. Returns whether there were any."""
        accused = [standing for standing in self.roster if standing.streak]
        held = [standing for standing in accused if standing.held]
        # Those lifted for the first time stay on record, as the card may yet be convicted.
        spared = {s for standing in held for s in standing.streak if not s.is_lifted}
        for standing in held or accused:
            standing.streak = [suspicion for suspicion in standing.streak if suspicion in spared]
        for suspicion in spared:
            suspicion.is_lifted = True
        return bool(accused)

    def close(self) -> None:
        """The run ends early: the failures that nothing casts doubt on stand."""
        for standing in self.roster:
            if not standing.held:
                standing.streak = []

    def remove_card(self, ref: CardRef) -> None:
        self.roster[ref].gone = True

    def _unforgivable(self, dossier: Dossier) -> Result | None:
        return _ordinary_failure(dossier)

    def _weigh(self, subject: Subject, dossier: Dossier, flight: Flight) -> None:
        """Enter the latest try as evidence for or against cards."""
        latest = dossier.tries[-1]
        suspicions = [suspicion for _, suspicion in self._suspicions_of(subject)]
        refs = tuple(standing.ref for standing in flight.cards)
        is_second_opinion = flight.purpose is Purpose.TRIAL or (
            flight.purpose is Purpose.RETRY and flight.on_trusted_cards
        )
        if latest.result.sign is Sign.PASSED:
            dossier.passed = latest.result
            for suspicion in suspicions:
                suspicion.passed_on = suspicion.passed_on or refs
        elif latest.is_void:
            return
        elif flight.purpose is Purpose.CONFIRM and latest.result.sign is not Sign.NONE:
            for suspicion in suspicions:
                suspicion.struck_on.update(refs)
        elif latest.result.sign is Sign.NONE or is_second_opinion:
            dossier.guilty = True
            self._withdraw(subject)
        elif self._retry_limit and not dossier.guilty and self.roster.could_try_elsewhere(subject):
            sign, timed_out = latest.result.sign, latest.result.reason == TIMEOUT
            suspicion = Suspicion(subject, sign, flight.tick, timed_out)
            for standing in flight.cards:
                standing.streak.append(suspicion)

    def _convict_if_proven(self, standing: Standing) -> None:
        """Two strikes, or one and a second case that had a fault here and passed elsewhere."""
        strikes = standing.strikes()
        if not strikes:
            return
        # A failure on several cards points at this one only when its partners have since passed.
        shared = [s for other in self.roster if other is not standing for s in other.streak]
        faults = [s for s in standing.streak if s.sign is Sign.FAULT and s.passed_on]
        proofs = {s.subject.kin: s for s in strikes + [s for s in faults if s not in shared]}
        if len(proofs) >= 2:
            self._quarantine(standing, describe_evidence(list(proofs.values())[:2]))

    def _quarantine_if_stuck(self, subject: Subject, latest: Try) -> None:
        for standing in latest.cards if latest.result.stuck else ():
            self._quarantine(standing, f"a process of {subject.label} survived SIGKILL on it")

    def _quarantine(self, standing: Standing, evidence: str) -> None:
        if standing.gone or all(other is standing for other in self.roster):
            return
        standing.gone = standing.quarantined = True
        self._quarantines.append((standing.ref, evidence))
        for other in self.roster:
            other.streak = [s for s in other.streak if s not in standing.streak]

    def _next_steps(self) -> dict[Subject, Demand]:
        accusations: dict[Subject, list[Standing]] = {}
        on_docket: dict[Subject, list[Standing]] = {}
        for standing in self.roster:
            for suspicion in standing.streak:
                accusations.setdefault(suspicion.subject, []).append(standing)
            for suspicion in standing.docket() if standing.held else ():
                on_docket.setdefault(suspicion.subject, []).append(standing)
        retries_left = self._retries_left()

        demands = {}
        for subject, dossier in list(self._dossiers.items()):
            if subject in self._flights or subject in self.paused:
                continue
            accused, held = accusations.get(subject, []), on_docket.get(subject, [])
            demand = self._second_chance(subject, dossier, may_retry=retries_left > 0)
            if demand is not None:
                retries_left -= demand.purpose is Purpose.RETRY
            elif held and dossier.passed:
                demand = self.roster.for_confirm(subject, held[0])
            elif held:
                demand = self.roster.for_trial(subject, accused)

            if demand is not None:
                if len(demand.candidates) >= subject.count:
                    demands[subject] = demand
            elif not held and not (accused and _may_change(dossier)):
                self._decide(subject, dossier)
        return demands

    def _second_chance(self, subject: Subject, dossier: Dossier, may_retry: bool) -> Demand | None:
        """A rerun or a retry, where no ordinary failure stands in its way."""
        if _ordinary_failure(dossier):
            return None
        latest = dossier.tries[-1]
        if latest.is_void:
            return self.roster.for_rerun(subject)
        if latest.result.sign is not Sign.FAULT or dossier.passed:
            return None
        if not may_retry or dossier.retries >= self._retry_limit:
            return None
        tried = {standing.ref for attempt in dossier.tries for standing in attempt.cards}
        return self.roster.for_retry(subject, tried)

    def _retries_left(self) -> float:
        """Until something passes, everything may be hanging, and retries only lose time."""
        if self._anything_passed:
            return float("inf")
        under_way = sum(flight.purpose is Purpose.RETRY for flight in self._flights.values())
        allowed = RETRIES_PER_CARD_BEFORE_A_PASS * sum(1 for _ in self.roster)
        return allowed - self._retries_made - under_way

    def _decide(self, subject: Subject, dossier: Dossier) -> None:
        outcome = _outcome(dossier, subject.count)
        for _, suspicion in self._suspicions_of(subject):
            suspicion.is_open = False
        if outcome.status is not Status.PASS:
            self._withdraw(subject)
        del self._dossiers[subject]
        self._outcomes.append((subject, outcome))

    def _suspicions_of(self, subject: Subject) -> list[tuple[Standing, Suspicion]]:
        return [(card, s) for card in self.roster for s in card.streak if s.subject is subject]

    def _withdraw(self, subject: Subject) -> None:
        for standing, suspicion in self._suspicions_of(subject):
            standing.streak.remove(suspicion)


def _ordinary_failure(dossier: Dossier) -> Result | None:
    """The first failure that only a quarantine of its card could forgive."""
    for attempt in dossier.tries:
        result = attempt.result
        if result.status is Status.FAIL and result.sign is not Sign.FAULT and not attempt.is_void:
            return result
    return None


def _may_change(dossier: Dossier) -> bool:
    """A case that passed on a retry is done, although its timeout still counts as evidence."""
    latest_passed = dossier.tries[-1].result.sign is Sign.PASSED
    return not latest_passed or _ordinary_failure(dossier) is not None


def _outcome(dossier: Dossier, count: int) -> Result:
    """A failure beats a pass, which beats a fault, which beats a skip."""
    if decisive := _ordinary_failure(dossier) or dossier.passed:
        return decisive
    counting = [attempt.result for attempt in dossier.tries if not attempt.is_void]
    if faults := [result for result in counting if result.status is Status.FAIL]:
        return faults[-1]
    latest = dossier.tries[-1]
    if latest.is_void:  # It should run again, but too few cards are left.
        return Result(Status.FAIL, f"needs {count} cards", Sign.NONE, latest.result.attempt)
    return latest.result
