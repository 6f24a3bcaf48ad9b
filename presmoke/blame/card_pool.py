"""The cards of a run, and the sets of them that an attempt may take."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, combinations, islice

from presmoke.blame.health import CardHealth
from presmoke.model.card import Card, HostInfo

CardSet = tuple[CardHealth, ...]
MAX_SETS = 64
"""Of the sets that are no aligned blocks, only so many are considered."""


class CardPool:
    """The cards of one host."""

    def __init__(self, info: HostInfo) -> None:
        self.name = info.name
        self.cards = {card.id: CardHealth(info.name, card) for card in info.cards}
        self._info = info
        self._first_sets: dict[tuple[int, int], list[CardSet]] = {}

    @property
    def usable(self) -> list[CardHealth]:
        return [card for card in self.cards.values() if card.is_usable]

    def for_first_attempts(self, count: int) -> list[CardSet]:
        """Aligned blocks wherever there is one. Spare cards step in when no other is left."""
        usable = self.usable
        if (key := (count, len(usable))) not in self._first_sets:  # No card ever comes back.
            cards = [card for card in usable if not card.card.spare] or usable
            cards.sort(key=_last_resort)
            self._first_sets[key] = _blocks(cards, count) or self._sets(cards, count)
        return self._first_sets[key]

    def for_retry(
        self, count: int, tried: Sequence[CardSet], excluded: Collection[CardSet], anywhere: bool
    ) -> list[CardSet]:
        """The sets that overlap least with those tried. `anywhere` overrides --retry-cards."""

        def overlap(cards: Iterable[CardHealth]) -> int:
            return sum(card in earlier for card in cards for earlier in tried)

        cards = sorted(self.usable, key=lambda card: (not card.is_clear, not card.has_passed))
        if (ids := self._info.retry_cards) is not None:
            named = [card for id in ids for card in cards if card.card.id == id]
            others = [card for card in cards if card not in named]
            cards = named + others if anywhere or 0 < len(named) < count else named
        cards.sort(key=lambda card: overlap([card]))
        sets = [each for each in self._sets(cards, count) if each not in excluded]
        sets = [each for each in sets if not any(card.is_full for card in each)] or sets
        least = min(map(overlap, sets), default=0)
        return [each for each in sets if overlap(each) == least]

    def for_control(self, card: CardHealth, count: int) -> list[CardSet]:
        """The card with partners that have nothing open, and with others only for want of those."""
        others = [other for other in self.usable if other is not card]
        others.sort(key=lambda other: (not other.is_clear, card.failed_with[other]))
        sets = [each for each in self._sets([card, *others], count) if card in each]
        if telling := [each for each in sets if self.counts_against(card, each)]:
            # New partners each time, in case one of them has gone bad unnoticed.
            uses = {each: sum(card.failed_with[other] for other in each) for each in telling}
            return [each for each in telling if uses[each] == min(uses.values())]
        return [each for each in sets if not any(card.failed_with[other] for other in each)]

    def counts_against(self, card: CardHealth, cards: CardSet) -> bool:
        """Whether a control that fails on these cards counts against this one of them."""
        return self._info.only_blocks or all(other.is_clear for other in cards if other is not card)

    def _sets(self, cards: Sequence[CardHealth], count: int) -> list[CardSet]:
        others = () if self._info.only_blocks else islice(combinations(cards, count), MAX_SETS)
        return list(dict.fromkeys(chain(_blocks(cards, count), map(_in_order, others))))


def position(card: Card) -> int:
    """The number by which blocks are aligned."""
    return card.id if card.physical_id is None else card.physical_id


def _last_resort(card: CardHealth) -> tuple[bool, ...]:
    return card.is_full, card.card.suspect, card.card.health not in (None, "OK")


def _blocks(cards: Sequence[CardHealth], count: int) -> list[CardSet]:
    """A count that is no power of two lies within one block of the next size."""
    size = 1 << (count - 1).bit_length()
    blocks = defaultdict(list)
    for card in cards:
        blocks[position(card.card) // size].append(card)
    within = (islice(combinations(block, count), MAX_SETS) for block in blocks.values())
    return list(map(_in_order, chain.from_iterable(within)))


def _in_order(cards: Iterable[CardHealth]) -> CardSet:
    return tuple(sorted(cards, key=lambda card: card.card.id))
