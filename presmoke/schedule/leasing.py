"""Keep the requests for leases in step with what the cases want.

Other runs hold cards too, so the scheduler never assumes that a card is free. It asks, names
every card that would do, and asks again when the answer to that changes.
"""

import itertools
from collections.abc import Callable, Mapping

from presmoke.model.messages import Action, Granted, Release, RequestCards, RequestPaths
from presmoke.model.outcome import Purpose
from presmoke.schedule.roster import Demand, Roster
from presmoke.schedule.site import Request, Site
from presmoke.schedule.unit import Family, Unit


class Leasing:
    def __init__(self, roster: Roster, emit: Callable[[Action], None]) -> None:
        self._roster = roster
        self._emit = emit
        self._ids = itertools.count(1)
        self.for_cards: dict[int, tuple[Site, Unit]] = {}
        self.for_paths: dict[int, Family] = {}
        """Both hold the requests that have no answer yet."""
        self.holders: set[Unit] = set()

    def enqueue(self, site: Site, unit: Unit) -> None:
        queue = site.gangs if unit.case.cards > 1 else site.singles
        (queue if site.fits(unit) else site.misfits).push(unit, -unit.urgency)

    def update(self, site: Site, demands: Mapping[Unit, Demand]) -> None:
        """`demands` are the further attempts wanted here, which go before all first attempts."""
        can_start_one = site.singles and any(site.free_slots.values())
        if not (demands or site.requests or site.gangs or can_start_one):
            return
        first = Demand(Purpose.FIRST, site.name, self._roster.open_cards(site.name))
        unclaimed = dict(site.free_slots)
        for unit, request in list(site.requests.items()):
            wanted = first if request.demand.purpose is Purpose.FIRST else demands.get(unit)
            lost_its_card = request.claim is not None and not unclaimed[request.claim]
            if lost_its_card or not _same(wanted, request.demand):
                self.withdraw(site, unit)
            elif request.claim is not None:
                unclaimed[request.claim] -= 1

        for unit, demand in demands.items():
            if unit not in site.requests:
                self._ask(site, unit, demand, None)
        if site.gangs and site.gangs.peek().case.cards <= len(first.candidates):
            # One at a time: two that gathered cards side by side would idle more of them.
            gathering = (u for u, r in site.requests.items() if r.demand.purpose is Purpose.FIRST)
            if not any(unit.case.cards > 1 for unit in gathering):
                self._ask(site, site.gangs.take(), first, None)
        for card in first.candidates:
            while site.singles and unclaimed[card]:
                unclaimed[card] -= 1
                self._ask(site, site.singles.take(), first, card)

    def accept(self, grant: Granted) -> Unit:
        site, unit = self.for_cards.pop(grant.lease)
        unit.purpose = site.requests.pop(unit).demand.purpose
        unit.lease, unit.cards = grant.lease, grant.cards
        self.holders.add(unit)
        for card in grant.cards:
            site.free_slots[card] -= 1
        return unit

    def release(self, site: Site, unit: Unit) -> None:
        if unit.lease is not None:
            self._emit(Release(site.name, unit.lease))
            self.holders.remove(unit)
            unit.lease = None
            for card in unit.cards:
                site.free_slots[card] += 1

    def withdraw(self, site: Site, unit: Unit) -> None:
        request = site.requests.pop(unit)
        del self.for_cards[request.lease]
        self._emit(Release(site.name, request.lease))
        if request.demand.purpose is Purpose.FIRST:
            self.enqueue(site, unit)

    def withdraw_all(self, site: Site) -> None:
        for unit in list(site.requests):
            self.withdraw(site, unit)

    def ask_for_paths(self, family: Family, host: str) -> None:
        if family.lease is None:
            family.lease = next(self._ids)
            self.for_paths[family.lease] = family
            self._emit(RequestPaths(host, family.lease, family.paths))

    def release_paths(self, family: Family) -> None:
        if family.lease is not None and family.host is not None:
            self.for_paths.pop(family.lease, None)
            self._emit(Release(family.host, family.lease))
        family.lease, family.has_paths = None, False

    def _ask(self, site: Site, unit: Unit, demand: Demand, claim: int | None) -> None:
        lease = next(self._ids)
        site.requests[unit] = Request(lease, demand, claim)
        self.for_cards[lease] = site, unit
        case = unit.case
        choices = tuple(itertools.combinations(demand.candidates, case.cards))
        self._emit(RequestCards(site.name, lease, choices, case.label))


def _same(wanted: Demand | None, asked: Demand) -> bool:
    return (
        wanted is not None
        and wanted.purpose is asked.purpose
        and set(wanted.candidates) == set(asked.candidates)
    )
