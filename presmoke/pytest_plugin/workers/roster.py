"""All the cards of a run, and which of them an attempt may use."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from presmoke.model.card import Card, CardRef
from presmoke.model.outcome import Purpose
from presmoke.pytest_plugin.workers.result import Subject
from presmoke.pytest_plugin.workers.standing import Standing


class Demand(NamedTuple):
    """An attempt that should be made, on the subject's count of these cards."""

    purpose: Purpose
    host: str
    candidates: tuple[int, ...]


class Roster:
    def __init__(self) -> None:
        self._hosts: dict[str, dict[int, Standing]] = {}
        self._retry_cards: dict[str, Sequence[int] | None] = {}

    def add_host(self, host: str, cards: Iterable[Card], retry_cards: Sequence[int] | None) -> None:
        self._hosts[host] = {card.id: Standing(host, card) for card in cards if not card.excluded}
        self._retry_cards[host] = retry_cards

    def __getitem__(self, ref: CardRef) -> Standing:
        return self._hosts[ref.host][ref.id]

    def __iter__(self) -> Iterator[Standing]:
        """The cards that are still usable."""
        return (standing for host in self._hosts for standing in self.usable(host))

    def usable(self, host: str) -> list[Standing]:
        return [standing for standing in self._hosts[host].values() if not standing.gone]

    def pool(self, host: str) -> list[Standing]:
        """The cards for first attempts, best first. Spares step in when no other is left."""
        usable = sorted(self.usable(host), key=Standing.preference)
        return [standing for standing in usable if not standing.card.spare] or usable

    def open_cards(self, host: str) -> tuple[int, ...]:
        return _ids(standing for standing in self.pool(host) if not standing.held)

    def for_rerun(self, subject: Subject) -> Demand | None:
        return self._demand(Purpose.RERUN, subject, self.pool)

    def for_retry(self, subject: Subject, tried: Collection[CardRef]) -> Demand | None:
        """Cards that the subject has not tried. One of several cards may bring old partners."""

        def untried(host: str) -> list[Standing]:
            pool, named = self.pool(host), self._retry_cards[host]
            if named is None:
                allowed = sorted(pool, key=lambda standing: bool(standing.streak))
            else:
                usable = {standing.card.id: standing for standing in self.usable(host)}
                allowed = [usable[card_id] for card_id in named if card_id in usable]
            fresh = [standing for standing in allowed if standing.ref not in tried]
            if not 0 < len(fresh) < subject.count:
                return fresh
            partners = [standing for standing in pool if standing not in fresh]
            partners.sort(key=lambda standing: (standing.held, len(standing.streak)))
            return (fresh + partners)[: subject.count]

        return self._demand(Purpose.RETRY, subject, untried)

    def for_trial(self, subject: Subject, accused: Collection[Standing]) -> Demand | None:
        """Trusted cards, or for want of those any that have passed something in this run."""
        for only_trusted in (True, False):
            for host in subject.hosts:
                witnesses = self._witnesses(host, accused, only_trusted)
                if len(witnesses) >= subject.count:
                    return Demand(Purpose.TRIAL, host, _ids(witnesses))
        return None

    def for_confirm(self, subject: Subject, accused: Standing) -> Demand | None:
        """The accused card, with partners that are above suspicion."""
        partners = self._witnesses(accused.host, [accused], True)[: subject.count - 1]
        if len(partners) < subject.count - 1 or accused.host not in subject.hosts:
            return None
        return Demand(Purpose.CONFIRM, accused.host, _ids([accused, *partners]))

    def could_try_elsewhere(self, subject: Subject) -> bool:
        """Whether the subject could ever run without one of the cards that it just had."""
        here, *others = (len(self.usable(host)) for host in subject.hosts)
        return here > subject.count or any(count >= subject.count for count in others)

    def _witnesses(
        self, host: str, accused: Collection[Standing], only_trusted: bool
    ) -> list[Standing]:
        return [
            standing
            for standing in sorted(self.usable(host), key=Standing.preference)
            if standing not in accused
            and (standing.trusted if only_trusted else standing.has_passed)
        ]

    def _demand(
        self, purpose: Purpose, subject: Subject, cards_of: Callable[[str], list[Standing]]
    ) -> Demand | None:
        """None when it can never be met. While cards are held, it may have too few candidates."""
        for host in subject.hosts:
            if len(cards := cards_of(host)) >= subject.count:
                return Demand(purpose, host, _ids(card for card in cards if not card.held))
        return None


def _ids(standings: Iterable[Standing]) -> tuple[int, ...]:
    return tuple(standing.card.id for standing in standings)
