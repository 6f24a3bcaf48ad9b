"""Keep the requests for leases in step with what is wanted.

Other runs hold cards too, so the scheduler never assumes that a card is free. It asks, names
every set of cards that would do, and asks again when the answer to that changes.
"""

import itertools
from collections.abc import Callable, Mapping

from presmoke.faults.card_pool import position
from presmoke.faults.judge import Choices
from presmoke.model.card import CardRef
from presmoke.model.messages import Action, Granted, Release, RequestCards, RequestPaths
from presmoke.schedule.case_run import CaseRun
from presmoke.schedule.dependencies import Family
from presmoke.schedule.host_state import HostState

Holder = CaseRun | CardRef
"""A case, or a card that is to be probed."""


class Leases:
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
        self.held: dict[int, tuple[str, tuple[int, ...]]] = {}
        """The leases on cards."""

    def update(
        self, host: HostState, checks: Mapping[Holder, Choices], choices: Callable[[int], Choices]
    ) -> None:
        """`checks` are the probes and further attempts, which go before all first attempts."""
        requests = self._requests[host.name]
        wanted = {holder: sets for holder, sets in checks.items() if sets}
        for count, queue in sorted(host.ready.items(), reverse=True):
            if queue and (count > 1 or any(host.free_slots.values())) and (sets := choices(count)):
                # One request of each width: two that gathered side by side would idle more cards.
                room = sum(host.free_slots[card] for (card,) in sets) if count == 1 else 1
                asked = [run for run in requests if isinstance(run, CaseRun) and run in queue]
                others = (run for run in queue if run not in requests)
                runs = list(itertools.islice(itertools.chain(asked, others), room))
                if count > 1 and host.ready.get(1):
                    # Gathering a block idles cards, and taking one over from a case does not.
                    in_use = {cards for name, cards in self.held.values() if name == host.name}
                    sets = tuple(cards for cards in sets if cards in in_use) or sets
                if runs and self._has_several_widths:
                    sets = _sparing_blocks(sets, host)
                wanted.update(dict.fromkeys(runs, sets))
        for holder, request in list(requests.items()):
            if set(request.choices) != set(wanted.get(holder, ())):
                self.withdraw(host.name, holder)
        for holder, sets in wanted.items():
            if holder not in requests:
                label = holder.case.label if isinstance(holder, CaseRun) else "the probe"
                requests[holder] = RequestCards(host.name, next(self._ids), sets, label)
                self.unanswered[requests[holder].lease] = host.name, holder
                self._emit(requests[holder])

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
        del self._requests[host][holder]
        self.held[grant.lease] = host, grant.cards
        for card in grant.cards:
            self._hosts[host].free_slots[card] -= 1
        return holder

    def release(self, lease: int) -> None:
        host, cards = self.held.pop(lease)
        self._emit(Release(host, lease))
        for card in cards:
            self._hosts[host].free_slots[card] += 1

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


def _sparing_blocks(sets: Choices, host: HostState) -> Choices:
    """Put those sets first that leave the free aligned blocks whole, for wider cases."""
    cards = {card.id: card for card in host.info.cards}
    busy = [position(cards[card]) for card, free in host.free_slots.items() if not free]

    def free_block_around(choice: tuple[int, ...]) -> tuple[bool, int]:
        here = position(cards[choice[0]])
        distance = min(((here ^ other).bit_length() for other in busy), default=0)
        return any(cards[card].suspect for card in choice), distance

    return tuple(sorted(sets, key=free_block_around))
