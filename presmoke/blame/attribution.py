"""Say whose fault it was that some of a case's attempts went wrong."""

from collections.abc import Sequence

from presmoke.blame.health import JudgedAttempt, common_suspects, spoils_cards
from presmoke.blame.result import Result
from presmoke.blame.second_card import tally
from presmoke.model.outcome import Blame, Reason, Sign, Status


def blame(attempts: Sequence[JudgedAttempt], outcome: Result) -> Blame:
    """None without grounds."""
    wrong = [attempt for attempt in attempts if attempt.result.status is not Status.PASS]
    if spoils_cards(wrong):
        return "case"
    if outcome.status is Status.SKIP or outcome.kind in (Reason.NEEDS_CARDS, Reason.NO_HOST):
        return None
    if (found := tally(attempts)) and found.elsewhere and found.points_to_the_card:
        if found.convicts:
            return "card"
        if not all(card.is_usable for card in (*found.failure.cards, *found.passed_on)):
            return None  # The tries were broken off.
    of_card = [a for a in wrong if a.is_void or a.result.sign is Sign.FULL]
    neutral = [a for a in wrong if a.result.sign is Sign.BUSY or a.result.kind is Reason.BROKEN]
    left = [attempt for attempt in wrong if attempt not in of_card and attempt not in neutral]
    if not left:
        return "card" if of_card and outcome.status is Status.PASS else None
    if not (suspects := common_suspects([a for a in left if not a.is_second_try] or left)):
        return "case"
    if found and not found.points_to_the_card:
        return "case"
    passed_elsewhere = len(wrong) < len(attempts)
    always_fails = len(left) > 1 and not all(card.has_passed for card in suspects)
    return "card" if passed_elsewhere and always_fails else None
