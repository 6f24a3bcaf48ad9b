"""Which cards are due for the probe, and which it convicts. A pass proves nothing."""

from collections import Counter
from collections.abc import Iterable

from presmoke.blame.health import CardHealth
from presmoke.model.outcome import Status

FAILED_PROBES = 2


class Probes:
    """For the cards of one host."""

    def __init__(self, cards: Iterable[CardHealth]) -> None:
        self._cards = list(cards)
        self._failures = Counter(dict.fromkeys(self._cards, 0))
        """Of each card that has yet to pass."""
        self._in_doubt: set[CardHealth] = set()
        self._has_ever_passed = False
        self._outputs: dict[CardHealth, str] = {}

    def holds(self, card: CardHealth) -> bool:
        return card in self._failures

    def due(self, cases_are_left: bool) -> list[CardHealth]:
        """Without cases, only a card that is under suspicion is worth the wait."""
        return [
            card
            for card, failures in self._failures.items()
            if card.is_usable and failures < FAILED_PROBES
            if cases_are_left or failures or card in self._in_doubt
        ]

    def note_doubts(self, in_doubt: Iterable[CardHealth]) -> None:
        """A card is probed again each time that it comes into doubt."""
        before, self._in_doubt = self._in_doubt, set(in_doubt)
        for card in self._cards:
            if card in self._in_doubt and card not in before:
                self._failures[card] += 0

    def note(self, card: CardHealth, status: Status, output: str) -> None:
        """SKIP is for a probe that could not tell."""
        if status is Status.FAIL:
            self._failures[card] += 1
            self._outputs[card] = output
        else:
            self._has_ever_passed |= status is Status.PASS
            del self._failures[card]

    def take_convicted(self) -> dict[CardHealth, str]:
        """Each with the probe's output. Only a probe that has passed somewhere can convict."""
        if not self._has_ever_passed:
            return {}
        failed = [card for card, count in self._failures.items() if count >= FAILED_PROBES]
        for card in failed:
            del self._failures[card]
        return {card: self._outputs[card] for card in failed}

    def turn_off_if_broken(self) -> str | None:
        """Stop probing once it has failed on every card, and return its output."""
        failed = [card for card in self._failures if card in self._outputs]
        if self._has_ever_passed or not failed or self.due(cases_are_left=True):
            return None
        self._cards, self._failures = [], Counter()
        return self._outputs[failed[0]]
