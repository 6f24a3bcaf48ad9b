"""Keep the requests for leases in step with what is wanted.

Other runs hold cards too, so the scheduler never assumes that a card is free. It asks, names
every set of cards that would do, and asks again when the answer to that changes.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from presmoke.blame.card_pool import position
from presmoke.blame.judge import Choices
from presmoke.model.card import CardRef
from presmoke.model.messages import Action, Granted, Release, RequestCards, RequestPaths
from presmoke.schedule.case_run import CaseRun
from presmoke.schedule.dependencies import Family
from presmoke.schedule.host_state import HostState

Holder = CaseRun | CardRef
"""A case, or a card that is to be probed."""

ROUNDS_BEFORE_DRAINING = 16
"""So many cases may go through each slot while another waits to be alone."""


class Need(NamedTuple):
    choices: Choices
    is_alone: bool
    is_urgent: bool = False
    """Others wait for its result, so a card drains for it at once."""


class Held(NamedTuple):
    host: str
    cards: tuple[int, ...]
    slots: int
    """Of each card."""
    holder: Holder


class LeaseRequests:
    def __init__(
        self,
        hosts: Mapping[str, HostState],
        emit: Callable[[Action], None],
        has_several_widths: bool,
    ) -> None:
        self._has_several_widths = has_several_widths
        self._hosts = hosts
        self._emit = emit
        self._ids = itertools.count(1)
        self._requests: dict[str, dict[Holder, RequestCards]] = {name: {} for name in hosts}
        self.unanswered: dict[int, tuple[str, Holder | Family]] = {}
        self._overtaken: Counter[str] = Counter()
        """By host, how many cases have got a shared card while another waited to be alone."""
        self.held: dict[int, Held] = {}
        """The leases on cards."""

    def update(
        self, host: HostState, checks: Mapping[Holder, Need], choices: Callable[[int], Choices]
    ) -> None:
        """`checks` are the probes and further attempts, which go before all first attempts."""
        requests = self._requests[host.name]
        wanted = {holder: need for holder, need in checks.items() if need.choices}
        waiting = sorted(
            ((wish, queue) for wish, queue in host.ready.items() if queue), reverse=True
        )
        for (count, is_alone), queue in waiting:
            # The cases that must be alone come first, so all of them are known by now.
            draining = set() if is_alone else self._cards_to_drain(host, wanted)
            if count == 1 and not is_alone and not any(host.free_slots.values()):
                continue
            if not (sets := tuple(each for each in choices(count) if draining.isdisjoint(each))):
                continue
            # One request of each width: two that gathered side by side would idle more cards.
            room = 1 if count > 1 else len(sets) if is_alone else _free_slots(host, sets)
            asked = [run for run in requests if isinstance(run, CaseRun) and run in queue]
            others = (run for run in queue if run not in requests)
            runs = list(itertools.islice(itertools.chain(asked, others), room))
            if count > 1 and any(wish.cards == 1 for wish, _ in waiting):
                # Gathering a block idles cards, and taking one over from a case does not.
                in_use = {each.cards for each in self.held.values() if each.host == host.name}
                sets = tuple(cards for cards in sets if cards in in_use) or sets
            if runs and host.shares_cards and not is_alone:
                sets = tuple(sorted(sets, key=partial(_crowding, host)))
            elif runs and self._has_several_widths:
                sets = _sparing_blocks(sets, host)
            wanted.update({run: Need(sets, is_alone, run.is_awaited) for run in runs})
        for holder, request in list(requests.items()):
            if holder not in wanted or set(request.choices) != set(wanted[holder].choices):
                self.withdraw(host.name, holder)
        for holder, (sets, is_alone, _) in wanted.items():
            if holder not in requests:
                label = holder.case.label if isinstance(holder, CaseRun) else "the probe"
                request = RequestCards(host.name, next(self._ids), sets, label, is_alone)
                requests[holder] = request
                self.unanswered[request.lease] = host.name, holder
                self._emit(request)

    def _cards_to_drain(self, host: HostState, wanted: Mapping[Holder, Need]) -> set[int]:
        """The cards that get no new neighbours, so that a case can have them alone.

        Draining idles slots, so such cases gather for a while, and then follow one another.
        """
        alone = [need for need in wanted.values() if need.is_alone] if host.shares_cards else []
        if not alone:
            self._overtaken[host.name] = 0
        patience = ROUNDS_BEFORE_DRAINING * host.info.slots.npu_slots * len(host.info.pool)
        cards: set[int] = set()
        for need in alone:
            if need.is_urgent or self._overtaken[host.name] >= patience:
                cards.update(max(need.choices, key=partial(_ease_of_draining, host, cards)))
        return cards

    def ask_for_paths(self, family: Family) -> None:
        assert family.host is not None
        family.lease = next(self._ids)
        self.unanswered[family.lease] = family.host, family
        self._emit(RequestPaths(family.host, family.lease, family.paths))

    def accept(self, grant: Granted) -> Holder | None:
        """Who gets cards by it. A grant that crossed a withdrawal is void."""
        if grant.lease not in self.unanswered:
            return None
        host, holder = self.unanswered.pop(grant.lease)
        if isinstance(holder, Family):
            holder.has_paths = True
            return None
        state, is_alone = self._hosts[host], self._requests[host].pop(holder).alone
        slots = state.info.slots.npu_slots if is_alone else 1
        if state.shares_cards and not is_alone:
            self._overtaken[host] += 1
            sharing = [
                each.holder for each in self.held.values() if each[:2] == (host, grant.cards)
            ]
            for run in [*sharing, holder] if sharing else ():
                if isinstance(run, CaseRun):
                    run.doing.had_neighbours = True
        self.held[grant.lease] = Held(host, grant.cards, slots, holder)
        for card in grant.cards:
            state.free_slots[card] -= slots
        return holder

    def is_shared(self, lease: int | None) -> bool:
        """Whether other leases of the run may hold its card too."""
        held = self.held.get(lease or 0)
        return held is not None and held.slots < self._hosts[held.host].info.slots.npu_slots

    def release(self, lease: int) -> None:
        host, cards, slots, _ = self.held.pop(lease)
        self._emit(Release(host, lease))
        for card in cards:
            self._hosts[host].free_slots[card] += slots

    def release_paths(self, family: Family) -> None:
        if family.lease is not None and family.host is not None:
            self.unanswered.pop(family.lease, None)
            self._emit(Release(family.host, family.lease))
        family.lease, family.has_paths = None, False

    def withdraw(self, host: str, holder: Holder) -> None:
        if request := self._requests[host].pop(holder, None):
            del self.unanswered[request.lease]
            self._emit(Release(host, request.lease))

    def withdraw_all(self, host: str) -> None:
        for holder in list(self._requests[host]):
            self.withdraw(host, holder)


def _crowding(host: HostState, choice: tuple[int, ...]) -> tuple[bool, int]:
    card = next(card for card in host.info.cards if card.id == choice[0])
    return card.suspect or card.is_full, -host.free_slots[card.id]


def _free_slots(host: HostState, sets: Choices) -> int:
    return sum(host.free_slots[card] for (card,) in sets)


def _ease_of_draining(host: HostState, taken: set[int], cards: tuple[int, ...]) -> tuple[bool, int]:
    """Cards that no other case has chosen come first, and then those that run the least."""
    return taken.isdisjoint(cards), sum(host.free_slots[card] for card in cards)


def _sparing_blocks(sets: Choices, host: HostState) -> Choices:
    """Put those sets first that leave the free aligned blocks whole, for wider cases."""
    cards = {card.id: card for card in host.info.cards}
    busy = [position(cards[card]) for card, free in host.free_slots.items() if not free]

    def free_block_around(choice: tuple[int, ...]) -> tuple[bool, int]:
        here = position(cards[choice[0]])
        distance = min(((here ^ other).bit_length() for other in busy), default=0)
        return any(cards[card].suspect or cards[card].is_full for card in choice), distance

    return tuple(sorted(sets, key=free_block_around))
