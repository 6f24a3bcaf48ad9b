"""Answer what each case and each card needs next: an outcome, another attempt, or a check."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from presmoke.blame.card_pool import CardPool, CardSet
from presmoke.blame.card_trial import CardTrials
from presmoke.blame.case_rules import Again, CaseRules
from presmoke.blame.health import CardHealth, JudgedAttempt
from presmoke.blame.probes import Probes
from presmoke.blame.result import CaseInfo, Result
from presmoke.blame.runner import JudgeClient
from presmoke.blame.samples import FAILED_CONTROLS
from presmoke.model.card import Card, CardRef, HostInfo
from presmoke.model.events import CardQuarantined, RunStopped, Warned
from presmoke.model.outcome import Purpose, Sign, Status

Choices = tuple[tuple[int, ...], ...]


class Demand(NamedTuple):
    """An attempt that should be made on one of `choices`, of which there may be none for now."""

    purpose: Purpose
    host: str
    choices: Choices
    checks: int | None = None
    """For a control, the card in doubt."""
    time_limit: float | None = None

    @property
    def is_alone(self) -> bool:
        """Whether it must have its cards to itself. Only then is its result evidence."""
        return self.purpose is not Purpose.REPEAT


class Review(Struct):
    """Outcomes are given again until `conclude`, and demands until `begin`."""

    outcomes: dict[CaseInfo, Result] = {}
    demands: dict[CaseInfo, Demand] = {}
    probes: list[CardRef] = []
    hurry: list[CaseInfo] = []
    """Untried cases that should start next, as a card in doubt waits for one to pass."""
    events: list[CardQuarantined | RunStopped | Warned] = []


class _Running(NamedTuple):
    cards: CardSet
    began: int
    checks: CardHealth | None


_NOT_BEGUN = _Running((), -1, None)


class Judge:
    """Tell it when attempts `begin` and `finish`, then `review` and do as it says."""

    def __init__(
        self, hosts: Sequence[HostInfo], runner: JudgeClient, retries: int, repeat: int = 1
    ) -> None:
        self._runner = runner
        self._may_quarantine = retries > 0
        self._makes_controls = retries > 0 and repeat == 1
        self._pools = {host.name: CardPool(host) for host in hosts}
        self._probes = {
            host.name: Probes(self._pools[host.name].usable)
            for host in hosts
            if host.has_probe and retries
        }
        self._own_probes = {host.name for host in hosts if host.has_own_probe}
        self._cases = CaseRules(self._pools, runner.hosts_for, retries, repeat)
        self._trials = CardTrials(self._pools, self._cases, runner)
        self._controls, self._samples = self._trials.controls, self._trials.samples
        self._running: dict[CaseInfo, _Running] = {}
        self._clock = itertools.count()
        self._held: set[CardHealth] = set()
        self._events: list[CardQuarantined | RunStopped | Warned] = []

    def expect(self, cases: Iterable[CaseInfo]) -> None:
        """These cases are to come, in this order. One may serve as a control once it passes."""
        self._samples.expect(cases)

    def choices(self, host: str, count: int) -> Choices:
        """The sets of cards that a first attempt may take now, best first."""
        sets = self._pools[host].for_first_attempts(count)
        # New work closes a lone failure at no cost, but a card with more is a last resort.
        if any(card.doubt for card in self._pools[host].cards.values()):
            sets = sorted(sets, key=lambda each: {0: 1, 1: 0}.get(max(c.doubt for c in each), 2))
        return self._not_held(sets)

    def fits(self, host: str, count: int) -> bool:
        """Whether the host still has a set of so many cards."""
        return not count or bool(self._pools[host].for_first_attempts(count))

    def knows(self, case: CaseInfo) -> bool:
        """Whether the case is undecided, so that its next attempt is for the judge to demand."""
        return case in self._cases.undecided

    def keeps(self, case: CaseInfo) -> bool:
        """Whether the case is a likely control, so that its build is worth keeping."""
        return any(control.case is case for control in self._controls)

    def begin(
        self, case: CaseInfo, host: str, cards: Iterable[int], checks: int | None = None
    ) -> None:
        """The attempt has got its cards, or begins to run without any."""
        pool = self._pools[host].cards
        checked = None if checks is None else pool[checks]
        taken = tuple(pool[card] for card in sorted(cards))
        self._running[case] = _Running(taken, next(self._clock), checked)

    def abandon(self, case: CaseInfo) -> None:
        """The attempt ended without a result."""
        self._running.pop(case, None)

    def finish(self, case: CaseInfo, result: Result) -> None:
        """Note an attempt's result. One that failed before it got its cards need not have begun."""
        cards, began, _ = self._running.pop(case, _NOT_BEGUN)
        attempt = JudgedAttempt(case, result, cards, began)
        self._cases.note(attempt)
        self._samples.note(attempt)
        self._quarantine_if_stuck(case, result, cards)

    def finish_control(self, case: CaseInfo, result: Result) -> None:
        """Note a control's result. One that failed before it got its cards need not have begun."""
        cards, began, card = self._running.pop(case, _NOT_BEGUN)
        if result.status is not Status.PASS and not case.may_be_control:
            self.run_again(case)  # Others rely on its files, which may now be spoiled.
        if card is not None:
            self._trials.note_ended(card)
        if card is None or result.sign in (Sign.NONE, Sign.BUSY, Sign.FULL):
            # It says nothing of the card, and another try of it would say no more.
            self._controls.remove(case)
            self._cases.passes.pop(case, None)
        elif result.status is Status.PASS:
            if card.is_answered_by(case):
                card.disputed_skip = None
            for each in cards:
                self._cases.reconsider(each.note_pass(began, result.sign is Sign.VERIFIED))
        else:
            self._trials.note_failed(case, card, cards)
            self._quarantine_if_stuck(case, result, [card])
            self._convict_if_proven(card)

    def retire_controls(self, cases: Iterable[CaseInfo]) -> None:
        """What these cases need is about to go, so they would fail on any card."""
        for case in cases:
            case.may_be_control = False
            self._controls.remove(case)
            self._cases.passes.pop(case, None)

    def run_again(self, case: CaseInfo) -> None:
        """The latest pass of an undecided case does not count."""
        self._cases.run_again(case)

    def finish_probe(self, ref: CardRef, status: Status, output: str) -> None:
        self._probes[ref.host].note(self._pools[ref.host].cards[ref.id], status, output)

    def restore(self, case: CaseInfo, result: Result, host: str, cards: Sequence[int]) -> None:
        """Take over a failure that a stopped run left undecided."""
        pool = self._pools[host].cards if host in self._pools else {}
        absent = CardHealth(host, Card(id=-1, excluded="not in this run"))
        taken = tuple(pool.get(card, absent) for card in cards)
        self._cases.note(JudgedAttempt(case, result, taken, next(self._clock)))

    def remove_cards(self, host: str, cards: Iterable[int]) -> None:
        """Stop using cards that were disabled, or whose host was lost. That excuses no failure."""
        for card in cards:
            self._pools[host].cards[card].is_usable = False
        self._cases.reconsider_all()

    def conclude(self, case: CaseInfo, is_sound: bool = True) -> list[CaseInfo]:
        """The case has its outcome. Returns the cases that `keeps` no longer holds for."""
        control = self._cases.conclude(case, is_sound)
        self._samples.drop(case)
        self._trials.is_stalled = False
        if control and case.may_be_control and self._makes_controls:
            return self._controls.add(control)
        return []

    def standing_failure(self, case: CaseInfo) -> Result | None:
        """The failure that is the case's outcome if it can have no further attempt."""
        return self._cases.standing_failure(case)

    def count_certain_failures(self) -> int:
        """How many undecided cases have failed, even if one card is to blame."""
        cards = [card for pool in self._pools.values() for card in pool.usable]
        if any(card.is_clear or card.has_passed for card in cards):
            return 0
        failed = [{a.case for a in card.open if self._cases.has_failed(a.case)} for card in cards]
        return len(set().union(*failed)) - max(map(len, failed), default=0)

    def escalate(self) -> bool:
        """Call it when nothing runs or can start. Returns whether `review` has more to say."""
        was_stalled, self._trials.is_stalled = self._trials.is_stalled, True
        return not was_stalled or self._cases.escalate()

    def review(self) -> Review:
        review = Review()
        self._apply_probes()
        for pool in self._pools.values():
            for card in (card for card in pool.usable if card.failed_weak_controls):
                self._convict_if_proven(card)
        further: dict[CaseInfo, Again] = {}
        for case, answer in self._cases.review(self._running, has_controls=any(self._controls)):
            if isinstance(answer, Result):
                review.outcomes[case] = answer
            else:
                further[case] = answer
        self._held = set()
        for pool in (pool for pool in self._pools.values() if pool.usable):
            self._check_cards(pool, review, further)
        for case, (purpose, host, sets) in further.items():
            review.demands[case] = Demand(purpose, host, self._not_held(sets))
        review.events, self._events = self._events, []
        return review

    def _check_cards(self, pool: CardPool, review: Review, further: Collection[CaseInfo]) -> None:
        """Hold the cards that are in doubt, and ask for their probes and controls."""
        in_doubt = [card for card in pool.usable if self._is_in_doubt(card)]
        if probes := self._probes.get(pool.name):
            probes.note_doubts(in_doubt)
            self._held.update(filter(probes.holds, pool.usable))
            due = probes.due(bool(further) or self._runner.has_new_work(pool.name))
            review.probes += [CardRef(pool.name, card.card.id) for card in due]
        self._held.update(each.checks for each in self._running.values() if each.checks)
        for card in (card for card in in_doubt if card not in self._held):
            taken = {*self._running, *further, *review.outcomes, *review.demands}
            can_wait = partial(self._may_yield_a_control, review)
            if control := self._trials.choose_control(card, taken, can_wait):
                sets = pool.for_control(card, control.case.cards)
                choices = tuple(tuple(each.card.id for each in cards) for cards in sets)
                review.demands[control.case] = Demand(
                    Purpose.CONTROL, pool.name, choices, card.card.id, control.time_limit
                )
            # Where no case that has passed would do, the next one hardly will.
            would_do = [each.can_clear(card) for each in self._controls] or [True]
            if control or (any(would_do) and can_wait(set())):
                self._held.add(card)
            if not control and any(would_do) and (awaited := self._trials.awaited_control(card)):
                review.hurry.append(awaited)
                self._held.add(card)
            elif card.failed_weak_controls and (untried := self._trials.untried_control(card)):
                review.hurry.append(untried)

    def _convict_if_proven(self, card: CardHealth) -> None:
        if evidence := self._trials.conviction(card):
            self._quarantine(card, evidence)

    def _is_in_doubt(self, card: CardHealth) -> bool:
        if card.is_clear or not self._makes_controls:
            return False
        is_urgent = card.doubt >= 2 or card.disputed_skip is not None
        has_chances = len(card.failed_controls) < FAILED_CONTROLS
        return has_chances and (is_urgent or not self._runner.has_new_work(card.host))

    def _may_yield_a_control(self, review: Review, but_samples: set[object]) -> bool:
        """Whether a case that would do has just passed, or runs on cards with nothing open."""
        passed = (c for c, r in review.outcomes.items() if c.cards and r.status is Status.PASS)
        running = (
            case
            for case, (cards, _, checks) in self._running.items()
            if cards and checks is None and all(card.is_clear for card in cards)
        )
        cases = itertools.chain(passed, running)
        return any(case.may_be_control and case.sample not in but_samples for case in cases)

    def _apply_probes(self) -> None:
        """Only the built-in probe may be at fault itself. The user's own is always believed."""
        for host, probes in self._probes.items():
            convicted, is_own = probes.take_convicted(), host in self._own_probes
            broken = probes.turn_off_if_broken()
            if broken is not None and not is_own:
                message = f"the probe failed on every card, and is turned off: {broken}"
                self._events.append(Warned(message=message))
            elif broken is not None:
                convicted = dict.fromkeys(self._pools[host].usable, broken)
            usable = {card for pool in self._pools.values() for card in pool.usable}
            if is_own and convicted and usable <= convicted.keys():
                said = next(iter(convicted.values()))
                reason = f"--probe failed on every card: {said}. Repair the cards, or the probe"
                self._events.append(RunStopped(reason=reason))
                continue
            for card, output in convicted.items():
                self._quarantine(card, f"it failed the probe twice: {output}")

    def _quarantine_if_stuck(
        self, case: CaseInfo, result: Result, cards: Iterable[CardHealth]
    ) -> None:
        for card in cards if result.stuck else ():
            self._quarantine(card, f"a process of {case.label} survived SIGKILL")

    def _quarantine(self, card: CardHealth, evidence: str) -> None:
        others = sum(len(pool.usable) for pool in self._pools.values()) - 1
        if self._may_quarantine and card.is_usable and others:
            card.quarantine()
            self._cases.reconsider_all()
            event = CardQuarantined(host=card.host, card=card.card.id, evidence=evidence)
            self._events.append(event)

    def _not_held(self, sets: Iterable[CardSet]) -> Choices:
        free = (cards for cards in sets if self._held.isdisjoint(cards))
        return tuple(tuple(card.card.id for card in cards) for cards in free)
