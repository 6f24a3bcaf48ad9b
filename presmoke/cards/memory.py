"""Find out whether a card's memory is in use by someone else, or is still being freed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import NamedTuple

from presmoke.model.card import Card

# The driver frees the memory of a killed process a moment after the process is gone.
SHORTEST_COOLING_S = 1.5
LONGEST_COOLING_S = 10.0
MEMORY_SLACK_MB = 512
# An idle card holds about 3 GB, and a large one can keep 10 GB without a process.
IDLE_MEMORY_MB = 4096
IDLE_MEMORY_SHARE = 0.25


class Filled(NamedTuple):
    """A failure met cards whose memory was not its own."""

    came_free: bool
    hints: tuple[str, ...]


class CardMemory:
    """A `subject` is the case or test that used the cards."""

    def __init__(
        self,
        before: Sequence[Card],
        read_cards: Callable[[], Awaitable[Sequence[Card]]],
        is_readable: bool,
    ) -> None:
        self._before = before
        self._read_cards = read_cards
        self._is_readable = is_readable
        self._last_on_card: dict[int, Hashable] = {}
        """The subject whose memory each card may still hold."""
        self._met_late_memory: set[Hashable] = set()

    def note_use(self, subject: Hashable, cards: Sequence[int]) -> None:
        """Call it after each stage or test on cards, and after its `look`."""
        self._last_on_card.update(dict.fromkeys(cards, subject))

    def may_explain(self, cards: Sequence[int], says_so: bool) -> bool:
        """Whether a failure is worth a `look`. With `says_so`, it said that memory ran out."""
        was_full = any(card.is_full for card in self._before if card.id in cards)
        return self._is_readable and (says_so or was_full)

    async def look(self, subject: Hashable, cards: Sequence[int], says_so: bool) -> Filled | None:
        """Call it while the cards are leased and none of the run's processes is on them."""
        filled = [card for card in await self._filled_cards(cards) if says_so or card.is_full]
        if not filled:
            return None
        if came_free := await self._comes_free(cards):
            followed_others = any(self._last_on_card.get(c) not in (None, subject) for c in cards)
            if subject in self._met_late_memory and not followed_others:
                return None  # The card was free when it began, so that was its own memory.
            self._met_late_memory.add(subject)
        return Filled(came_free, tuple(_describe(card, came_free) for card in filled))

    async def wait_until_freed(self, cards: Sequence[int]) -> None:
        """Wait until the cards hold no more than before the run, or that takes too long."""
        give_up = time.monotonic() + LONGEST_COOLING_S
        limits = {
            card.id: card.memory_used_mb + MEMORY_SLACK_MB
            for card in self._before
            if card.id in cards and card.memory_used_mb is not None
        }
        await asyncio.sleep(SHORTEST_COOLING_S)
        while limits and time.monotonic() < give_up:
            now = {card.id: card.memory_used_mb or 0 for card in await self._read_cards()}
            if all(now.get(card_id, 0) <= limit for card_id, limit in limits.items()):
                return
            await asyncio.sleep(0.25)

    async def _filled_cards(self, cards: Sequence[int]) -> list[Card]:
        """The cards that now hold more memory than when idle."""
        return [c for c in await self._read_cards() if c.id in cards and self._is_filled(c)]

    async def _comes_free(self, cards: Sequence[int]) -> bool:
        """Wait for the cards to fall to their idle level, unless they were above it all along."""
        give_up = time.monotonic() + LONGEST_COOLING_S
        if any(self._is_filled(card) for card in self._before if card.id in cards):
            return False
        while time.monotonic() < give_up:
            await asyncio.sleep(0.25)
            if not await self._filled_cards(cards):
                return True
        return False

    def _is_filled(self, card: Card) -> bool:
        limits = [max(IDLE_MEMORY_MB, IDLE_MEMORY_SHARE * (card.memory_total_mb or 0))]
        before = (each.memory_used_mb for each in self._before if each.id == card.id)
        limits += (used + MEMORY_SLACK_MB for used in before if used is not None)
        return (card.memory_used_mb or 0) > min(limits)


def _describe(card: Card, came_free: bool) -> str:
    total = f" of {card.memory_total_mb}" if card.memory_total_mb else ""
    pids = f" (pid {', '.join(map(str, card.pids))})" if card.pids else ""
    if came_free:
        return f"Card {card.id} still held {card.memory_used_mb}{total} MB, which came free later."
    return f"Another program{pids} holds {card.memory_used_mb}{total} MB on card {card.id}."
