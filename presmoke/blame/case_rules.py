"""The rules for a case that has had an attempt: its outcome, another attempt, or to wait."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from presmoke.blame.card_pool import CardPool, CardSet
from presmoke.blame.controls import Control
from presmoke.blame.health import RETRIED, JudgedAttempt, common_suspects, spoils_cards
from presmoke.blame.result import CaseInfo, Result
from presmoke.blame.second_card import MAX_TRIES, CauseTries, tally
from presmoke.model.outcome import Purpose, Reason, Sign, Status

EXTRA_ATTEMPTS_PER_CARD = 2
"""In the whole run, until some case passes."""
OTHER_CARDS_FOR_A_SKIP = 2


class Again(NamedTuple):
    purpose: Purpose
    host: str
    sets: list[CardSet]


class Wait:
    """The answer for a case that has to see what its cards, or other cases, do next."""


class Phase(Enum):
    """How far a case goes to get its answer. It moves on when nothing else is left to do."""

    WAIT = "for its cards to pass something"
    ELSEWHERE = "it is tried on other cards, for want of a control"
    STAND = "what is still open stands"


class OpenCase(Struct, eq=False):
    """The attempts of an undecided case."""

    attempts: list[JudgedAttempt] = []
    phase: Phase = Phase.WAIT
    is_on_second_card: bool = False
    """A failure stands, and further attempts only show whose fault it is."""
    must_run_again: bool = False
    """Its latest pass does not count: a failed control spoiled its files, or it was slow."""

    @property
    def valid(self) -> list[JudgedAttempt]:
        return [attempt for attempt in self.attempts if not attempt.is_void]


class FirstSkip(Struct, eq=False):
    """The first case that gave a reason on a set of cards. Its test holds for the later ones."""

    case: CaseInfo
    holds: bool | None = None
    """Whether other cards gave the same reason; None until that is known."""
    waiting: list[JudgedAttempt] = []


class CaseRules:
    def __init__(
        self,
        pools: Mapping[str, CardPool],
        hosts_for: Callable[[CaseInfo], Sequence[str]],
        retries: int,
        repeat: int,
    ) -> None:
        self._pools = pools
        self._hosts_for = hosts_for
        self._retries = retries
        self._repeat = repeat
        self.undecided: dict[CaseInfo, OpenCase] = {}
        self.passes: dict[CaseInfo, Control] = {}
        """The latest pass on cards of each case."""
        self._changed: dict[CaseInfo, None] = {}
        """The undecided cases but those that wait, and for which nothing has changed since."""
        self._first_skips: dict[tuple[CardSet, str], FirstSkip] = {}
        self._extra_attempts: set[tuple[CaseInfo, int]] = set()
        self._tries = CauseTries()
        self._has_passed = False

    def note(self, attempt: JudgedAttempt) -> None:
        case, result = attempt.case, attempt.result
        history = self.undecided.setdefault(case, OpenCase())
        history.attempts.append(attempt)
        attempt.is_second_try = history.is_on_second_card
        attempt.is_void = result.kind is Reason.NEIGHBOURS
        history.must_run_again = False
        self._changed[case] = None
        if result.sign is Sign.SKIPPED and not attempt.is_second_try:
            first = self._first_skips.setdefault((attempt.cards, result.detail), FirstSkip(case))
            attempt.is_expected = bool(first.holds)
        elif not attempt.is_void and result.sign not in RETRIED:
            self._close_skip_tests(
                case, history
            )  # The answer differs, so the others need not wait.
        for card in attempt.cards:
            self.reconsider(card.note(attempt))
        if result.status is Status.PASS and attempt.cards and not attempt.is_second_try:
            at_once, verifies = len(history.valid) == 1, result.sign is Sign.VERIFIED
            self.passes[case] = Control(case, at_once, verifies, result.seconds)
            for skip in (each for each in history.valid if each.result.sign is Sign.SKIPPED):
                for card in set(skip.cards).difference(attempt.cards):
                    card.disputed_skip = case
            if not self._has_passed:
                self._has_passed = True
                self.reconsider_all()

    def run_again(self, case: CaseInfo) -> None:
        if history := self.undecided.get(case):
            history.must_run_again = True
            self._changed[case] = None

    def conclude(self, case: CaseInfo, is_sound: bool) -> Control | None:
        """Forget the case. Returns it as a control, if it passed and nothing counts against it."""
        failure = self.standing_failure(case)
        history = self.undecided.pop(case, OpenCase())
        self._changed.pop(case, None)
        self._close_skip_tests(case, history)
        if found := tally(history.attempts):
            self.reconsider(self._tries.conclude(found))
        if failure or not is_sound:
            self.passes.pop(case, None)
        return self.passes.get(case)

    def reconsider(self, attempts: Iterable[JudgedAttempt]) -> None:
        self._changed.update((a.case, None) for a in attempts if a.case in self.undecided)

    def reconsider_all(self) -> None:
        self._changed = dict.fromkeys(self.undecided)

    def undecided_passes(self) -> list[Control]:
        """The undecided cases that passed elsewhere. Each may be a control, whatever needs it."""
        if not self._has_passed:
            return []
        return [self.passes[case] for case in self.undecided if case in self.passes]

    def standing_failure(self, case: CaseInfo) -> Result | None:
        history = self.undecided.get(case, OpenCase())
        return next((a.result for a in history.valid if a.is_plain_failure), None)

    def has_failed(self, case: CaseInfo) -> bool:
        """Whether the case's last attempt failed, and no other is coming for now."""
        waits = case in self.undecided and case not in self._changed
        return waits and self.undecided[case].attempts[-1].result.status is Status.FAIL

    def escalate(self) -> bool:
        for phase, following in ((Phase.WAIT, Phase.ELSEWHERE), (Phase.ELSEWHERE, Phase.STAND)):
            if histories := [each for each in self.undecided.values() if each.phase is phase]:
                for history in histories:
                    history.phase = following
                self.reconsider_all()
                return True
        return False

    def review(
        self, running: Container[CaseInfo], has_controls: bool
    ) -> Iterator[tuple[CaseInfo, Result | Again]]:
        asked: set[CaseInfo] = set()
        # The answer for one case can change that for another.
        while cases := [c for c in self._changed if c not in running and c not in asked]:
            for case in cases:
                history = self.undecided[case]
                answer = self._decide(case, history)
                if isinstance(answer, Result) and answer.status is Status.PASS:
                    answer = self._accept_pass(case, history, has_controls) or answer
                if isinstance(answer, Again):
                    history.is_on_second_card = answer.purpose is Purpose.SECOND_CARD
                if isinstance(answer, Wait):
                    del self._changed[case]
                else:
                    asked.add(case)
                    yield case, answer

    def _decide(self, case: CaseInfo, history: OpenCase) -> Result | Again | Wait:
        valid, last = history.valid, history.attempts[-1]
        if last.result.kind is Reason.NEIGHBOURS and not history.is_on_second_card:
            return self._rerun_alone(case, last)
        if self._repeat > 1:
            counted = [a for a in history.attempts if a.result.kind is not Reason.NEIGHBOURS]
            return self._repeat_or_end(case, counted)
        if not self._retries or spoils_cards(history.attempts):
            return self.standing_failure(case) or last.result
        failures = [attempt for attempt in valid if attempt.is_plain_failure]
        for failure in failures:
            if history.is_on_second_card or not self._may_become_void(failure, history):
                return self._try_second_card(case, history) or failure.result
        if last.result.status is Status.PASS and not failures:
            return last.result
        if self._may_be_spoiling_cards(history):
            return Wait()
        if last.is_void and not failures:
            return self._rerun(case, last)
        if not failures and (again := self._retry(case, history)):
            return again
        if any(self._may_become_void(attempt, history) for attempt in valid):
            return self._try_elsewhere(case, history) or Wait()
        # A skip does not make up for a timeout.
        return max(reversed(valid), key=lambda a: a.result.status is Status.FAIL).result

    def _accept_pass(
        self, case: CaseInfo, history: OpenCase, has_controls: bool
    ) -> Result | Again | Wait | None:
        """None if the pass is the case's outcome."""
        is_only_control = not (case.may_be_control or has_controls) and self._repeat == 1
        if is_only_control and any(self._may_become_void(a, history) for a in history.valid):
            return Wait()
        if not history.must_run_again:
            return None
        tried = [attempt.cards for attempt in history.valid]
        again = case.cards and self._elsewhere(case, tried, (), anywhere=True)
        return again or self._rerun(case, history.attempts[-1])

    def _retry(self, case: CaseInfo, history: OpenCase) -> Again | Wait | None:
        """The retry of a hang, a fault or a skip. None if the case gets none."""
        valid = history.valid
        last, tried = valid[-1], [attempt.cards for attempt in valid]
        if last.result.sign is Sign.SKIPPED:
            return self._test_skip(case, history)
        if last.result.sign not in RETRIED or len(valid) > self._retries:
            return None
        again = self._elsewhere(case, tried, tried, anywhere=False)
        if again is None and last.result.sign in (Sign.BUSY, Sign.FORESEEN):
            again = self._elsewhere(case, tried, (), anywhere=True)
        is_asked_for = last.result.sign is Sign.FORESEEN
        return again if is_asked_for else self._within_budget(case, history, again)

    def _try_second_card(self, case: CaseInfo, history: OpenCase) -> Again | Wait | None:
        """The next attempt of a case whose failure stands, or None once its blame is known."""
        found, tries = tally(history.attempts), sum(a.is_second_try for a in history.attempts)
        if not (found and self._has_passed and found.points_to_the_card) or found.convicts:
            return None
        there, again = found.failure.cards, None
        if not found.elsewhere:
            again = self._elsewhere(case, [there], [there], anywhere=True)
            if again is None and found.failure.result.had_neighbours and not tries:
                again = self._on(case, there)  # The reports can at least say how it does alone.
        else:
            is_behind = len(found.there) <= len(found.elsewhere)
            again = self._on(case, there if is_behind else found.passed_on)
        is_settled = not found.elsewhere and self._tries.is_settled(found.failure)
        if again is None or tries >= MAX_TRIES or is_settled:
            return None
        if not found.elsewhere and not self._tries.admit(found.failure):
            return Wait()
        self.passes.pop(case, None)
        return again._replace(purpose=Purpose.SECOND_CARD)

    def _on(self, case: CaseInfo, cards: CardSet) -> Again | None:
        host = cards[0].host
        is_possible = all(card.is_usable for card in cards) and host in self._hosts_for(case)
        return Again(Purpose.RETRY, host, [cards]) if is_possible else None

    def _test_skip(self, case: CaseInfo, history: OpenCase) -> Again | Wait | None:
        skips = [attempt for attempt in history.valid if attempt.result.sign is Sign.SKIPPED]
        reason = skips[0].result.detail
        first = self._first_skips[skips[0].cards, reason]
        if first.case is not case and first.holds is None and history.phase is not Phase.STAND:
            first.waiting.append(skips[0])
            return Wait()
        again = None
        if not first.holds and len(skips) <= OTHER_CARDS_FOR_A_SKIP:
            tried = [attempt.cards for attempt in history.valid]
            gave_it = [cards for cards, given in self._first_skips if given == reason]
            again = self._elsewhere(case, tried, tried + gave_it, anywhere=True)
        if again is None:
            self._close_skip_tests(case, history)
        return again if first.holds is False else self._within_budget(case, history, again)

    def _close_skip_tests(self, case: CaseInfo, history: OpenCase) -> None:
        answers = {(a.result.sign, a.result.detail) for a in history.valid}
        for attempt in history.attempts:
            first = self._first_skips.get((attempt.cards, attempt.result.detail))
            if first and first.case is case and first.holds is None:
                first.holds = answers == {(Sign.SKIPPED, attempt.result.detail)}
                self.reconsider(first.waiting)

    def _try_elsewhere(self, case: CaseInfo, history: OpenCase) -> Again | Wait | None:
        """Try an open failure on other cards, while one card could explain all its attempts."""
        valid = history.valid
        if history.phase is Phase.WAIT or len(valid) > self._retries or not common_suspects(valid):
            return None
        tried = [attempt.cards for attempt in valid]
        again = self._elsewhere(case, tried, tried, anywhere=True)
        return self._within_budget(case, history, again)

    def _within_budget(
        self, case: CaseInfo, history: OpenCase, again: Again | None
    ) -> Again | Wait | None:
        if again is None or history.phase is Phase.STAND:
            return None
        extra, cards = self._extra_attempts, sum(len(pool.cards) for pool in self._pools.values())
        if len(extra) < EXTRA_ATTEMPTS_PER_CARD * cards:
            extra.add((case, len(history.attempts)))
        return again if self._has_passed or (case, len(history.attempts)) in extra else Wait()

    def _elsewhere(
        self, case: CaseInfo, tried: list[CardSet], excluded: Sequence[CardSet], anywhere: bool
    ) -> Again | None:
        for host in self._hosts_for(case):
            if not case.cards:
                return None if excluded else Again(Purpose.RETRY, host, [])
            if sets := self._pools[host].for_retry(case.cards, tried, excluded, anywhere):
                return Again(Purpose.RETRY, host, sets)
        return None

    def _rerun_alone(self, case: CaseInfo, last: JudgedAttempt) -> Result | Again:
        """On the same card if that has passed nothing since, or a dead one would never show."""
        is_untested = all(c.is_clear and not c.has_passed_since(last.began) for c in last.cards)
        if is_untested and self._retries and (again := self._on(case, last.cards)):
            return again._replace(purpose=Purpose.ALONE)
        return self._rerun(case, last, Purpose.ALONE)

    def _rerun(
        self, case: CaseInfo, last: JudgedAttempt, purpose: Purpose = Purpose.RERUN
    ) -> Result | Again:
        for host in self._hosts_for(case):
            sets = self._pools[host].for_first_attempts(case.cards) if case.cards else []
            if sets or not case.cards:
                return Again(purpose, host, sets)
        return _needs_cards(case, last)

    def _repeat_or_end(self, case: CaseInfo, attempts: list[JudgedAttempt]) -> Result | Again:
        """--repeat spreads a fixed number of attempts over the cards, and forgives nothing."""
        results = [attempt.result for attempt in attempts]
        failed = [result for result in results if result.status is Status.FAIL]
        passed = [result for result in results if result.status is Status.PASS]
        worst = (failed or passed[-1:] or results)[0]
        if len(attempts) >= self._repeat or attempts[-1].began < 0 or not case.is_repeated:
            return worst
        uses = Counter(card for attempt in attempts for card in attempt.cards)
        for host in self._hosts_for(case):
            if not case.cards:
                return Again(Purpose.REPEAT, host, [])
            if sets := self._pools[host].for_first_attempts(case.cards):
                used = {cards: sum(uses[card] for card in cards) for cards in sets}
                least = min(used.values())
                return Again(Purpose.REPEAT, host, [c for c in sets if used[c] == least])
        return worst if worst.status is Status.FAIL else _needs_cards(case, attempts[-1])

    def _may_become_void(self, attempt: JudgedAttempt, history: OpenCase) -> bool:
        if history.phase is Phase.STAND or not any(card.is_usable for card in attempt.open_on):
            return False
        return sum(len(pool.usable) for pool in self._pools.values()) > 1

    def _may_be_spoiling_cards(self, history: OpenCase) -> bool:
        """A third card is not risked until one of the first two has been seen to recover."""
        hangs = [a for a in history.attempts if a.result.sign is Sign.FAULT]
        pending = sum(self._may_become_void(attempt, history) for attempt in hangs)
        lost = sum(attempt.was_first for attempt in hangs)
        return history.phase is Phase.WAIT and pending > 0 and pending + lost >= 2


def _needs_cards(case: CaseInfo, last: JudgedAttempt) -> Result:
    return Result(Status.FAIL, Reason.NEEDS_CARDS, str(case.cards), attempt=last.result.attempt)
