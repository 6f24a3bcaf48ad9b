"""The cases that are known to be good, and the best one to check a card with."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from presmoke.blame.card_pool import CardSet
from presmoke.blame.health import CardHealth
from presmoke.blame.result import CaseInfo
from presmoke.model.outcome import Sign

KEPT_OF_A_KIND = 4
"""Enough that the three controls of a card are different cases."""


class Control(NamedTuple):
    """A case that has passed."""

    case: CaseInfo
    passed_at_once: bool
    verifies: bool
    seconds: float

    @property
    def time_limit(self) -> float:
        return 5 * self.seconds + 10

    def can_clear(self, card: CardHealth) -> bool:
        """Only a pass that verifies closes a wrong result."""
        others = (attempt.result.sign is not Sign.WRONG for attempt in card.open)
        return self.verifies or card.is_answered_by(self.case) or any(others)


class Controls:
    def __init__(self) -> None:
        self._kept: dict[tuple[int, bool], list[Control]] = defaultdict(list)
        self._durations: list[float] = []

    def __iter__(self) -> Iterator[Control]:
        return (control for kept in self._kept.values() for control in kept)

    def add(self, control: Control) -> list[CaseInfo]:
        """Returns the cases that are no longer among the best of their kind."""
        bisect.insort(self._durations, control.seconds)
        kept = self._kept[control.case.cards, control.verifies]
        kept.append(control)
        kept.sort(key=lambda each: (not each.passed_at_once, self._cost(each)))
        samples = [each.case.sample for each in kept]
        repeats = {each.case: samples[:i].count(samples[i]) for i, each in enumerate(kept)}
        kept.sort(key=lambda each: (not each.passed_at_once, repeats[each.case]))
        return [kept.pop().case] if len(kept) > KEPT_OF_A_KIND else []

    def remove(self, case: CaseInfo) -> None:
        for kept in self._kept.values():
            kept[:] = [control for control in kept if control.case is not case]

    def best(
        self,
        card: CardHealth,
        candidates: Iterable[Control],
        samples: set[object],
        sets_for: Callable[[CaseInfo], list[CardSet]],
        can_wait: Callable[[set[object]], bool],
    ) -> Control | None:
        """None if none can run, or if the best has a flaw and another sample may soon pass.

        To be of one of `samples` is a flaw.
        """
        if not (candidates := [each for each in candidates if sets_for(each.case)]):
            return None
        width = max((attempt.case.cards for attempt in card.open), default=1)
        has_wrong = any(attempt.result.sign is Sign.WRONG for attempt in card.open)

        def flaws(control: Control) -> tuple[bool, ...]:
            return not control.passed_at_once, control.case.sample in samples

        def rank(control: Control) -> tuple[object, ...]:
            return (
                control.case is not card.disputed_skip,
                not all(each.is_clear or each is card for each in sets_for(control.case)[0]),
                flaws(control),
                control.case.cards != width,
                has_wrong and not control.verifies,
                (card.failed_controls + card.failed_weak_controls).count(control.case),
                self._cost(control),
            )

        best = min((each for each in candidates if each.can_clear(card)), key=rank, default=None)
        if best is None or best.case is card.disputed_skip:
            return best
        return None if any(flaws(best)) and can_wait(samples) else best

    def _cost(self, control: Control) -> tuple[bool, float]:
        """The shortest tests may never touch a card, so of those the median is best."""
        if control.case.uses_card or not self._durations:
            return False, control.seconds
        return True, abs(control.seconds - self._durations[len(self._durations) // 2])
