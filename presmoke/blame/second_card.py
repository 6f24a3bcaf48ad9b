"""Try a failure that stands on a second card, to learn whether it depends on the card."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from presmoke.blame.health import CardHealth, JudgedAttempt
from presmoke.blame.result import CaseInfo
from presmoke.model.outcome import Sign, Status

RUNS_PER_CARD = 3
"""A case that fails so often on one card, and passes so often on another, convicts the first."""
MAX_TRIES = 4 * RUNS_PER_CARD
"""Also where some of them tell nothing, as on a busy card."""
TRIES_PER_CAUSE = 6
"""Once so many cases have failed with one cause on two cards, the others are not tried."""

_TELLING = (Sign.PASSED, Sign.VERIFIED, Sign.FAILED, Sign.WRONG, Sign.FAULT, Sign.SKIPPED)


class Tally(NamedTuple):
    """What a case did from its first plain failure on."""

    failure: JudgedAttempt
    there: list[bool]
    """Whether each attempt on the cards of that failure passed."""
    elsewhere: list[bool]
    passed_on: tuple[CardHealth, ...]

    @property
    def points_to_the_card(self) -> bool:
        """Whether it has so far only failed there, and only passed elsewhere."""
        return not any(self.there) and all(self.elsewhere)

    @property
    def convicts(self) -> bool:
        is_complete = min(len(self.there), len(self.elsewhere)) >= RUNS_PER_CARD
        return is_complete and self.points_to_the_card


def tally(attempts: Sequence[JudgedAttempt]) -> Tally | None:
    """None without a plain failure on a card."""
    telling = [a for a in attempts if a.result.sign in _TELLING and not a.is_void]
    failure = next((attempt for attempt in telling if attempt.is_plain_failure), None)
    if failure is None:
        return None
    found = Tally(failure, [], [], ())
    for attempt in telling[telling.index(failure) :]:
        has_passed = attempt.result.status is Status.PASS
        if attempt.cards == failure.cards:
            found.there.append(has_passed)
        else:
            found.elsewhere.append(has_passed)
            found = found._replace(passed_on=attempt.cards) if has_passed else found
    return found


class _Cause(Struct):
    trying: set[CaseInfo] = set()
    failed_again: Counter[object] = field(default_factory=Counter)
    """How many cases of each sample have failed on their second card too."""
    has_passed: bool = False
    """A case has passed there, so the cause says nothing of what the next will do."""
    waiting: list[JudgedAttempt] = []

    def evidence_for(self, case: CaseInfo) -> int:
        """Cases of one sample speak for each other, and only once for another sample."""
        return max(len(self.failed_again), self.failed_again[case.sample])


class CauseTries:
    """Lets a few tries serve all failures with one cause, so that a red run costs little more."""

    def __init__(self) -> None:
        self._causes: dict[Hashable, _Cause] = defaultdict(_Cause)

    def is_settled(self, failure: JudgedAttempt) -> bool:
        """Whether other cases have shown that its cause does not depend on the card."""
        cause = self._causes[_key(failure)]
        is_exempt = cause.has_passed or failure.case in cause.trying
        return not is_exempt and cause.evidence_for(failure.case) >= TRIES_PER_CAUSE

    def admit(self, failure: JudgedAttempt) -> bool:
        """Whether it may have its try now. If not, `conclude` will name it."""
        cause = self._causes[_key(failure)]
        has_room = len(cause.trying) + cause.evidence_for(failure.case) < TRIES_PER_CAUSE
        if has_room or cause.has_passed or failure.case in cause.trying:
            cause.trying.add(failure.case)
            return True
        cause.waiting.append(failure)
        return False

    def conclude(self, found: Tally) -> list[JudgedAttempt]:
        """The case has its outcome. Returns the failures that waited for that."""
        cause = self._causes[_key(found.failure)]
        cause.trying.discard(found.failure.case)
        if any(found.elsewhere) or any(found.there):
            cause.has_passed = True
        elif found.elsewhere or len(found.there) > 1:
            cause.failed_again[found.failure.case.sample] += 1
        waiting, cause.waiting = cause.waiting, []
        return waiting


def _key(failure: JudgedAttempt) -> Hashable:
    return failure.result.kind, failure.result.detail, failure.result.cause
