"""Which case begins next, and on which host. One that waits here occupies no slot."""

from collections.abc import Callable, Mapping

from presmoke.schedule.leasing import Leasing
from presmoke.schedule.site import Queue, Site
from presmoke.schedule.unit import Unit


class Line:
    """Cases without a build are kept apart, so that busy build slots do not hold them up."""

    def __init__(self) -> None:
        self.with_build = Queue()
        self.without_build = Queue()

    def push(self, unit: Unit) -> None:
        (self.with_build if unit.starts_with_build else self.without_build).push(unit)

    def queues(self, may_build: bool) -> list[Queue]:
        return [self.without_build, self.with_build] if may_build else [self.without_build]


class Admission:
    def __init__(
        self, sites: Mapping[str, Site], leasing: Leasing, reject: Callable[[Unit], None]
    ) -> None:
        """`reject` is told of a unit that no host can take any more."""
        self._sites = sites
        self._leasing = leasing
        self._reject = reject
        self._anywhere = Line()
        self._only_on = {name: Line() for name in sites}
        self._blocked: list[Unit] = []
        """They wait for a lock or a group lock."""

    def offer(self, unit: Unit) -> None:
        """Put the unit in line, if it waits for no other case."""
        if not unit.in_line and self._may_begin(unit):
            unit.in_line = True
            self._anywhere.push(unit)

    def unblock(self) -> None:
        """A lock has changed hands."""
        while self._blocked:
            self._anywhere.push(self._blocked.pop())

    def forget_host(self, name: str) -> None:
        self.unblock()
        for queue in self._only_on.pop(name).queues(may_build=True):
            for unit in queue.drain():
                self._anywhere.push(unit)

    def next_for(self, site: Site) -> Unit | None:
        """The unit that `site` begins now. It has the unit's locks from here on."""
        # A host that built all that it could would take work that others could run sooner.
        if len(self._sites) > 1 and site.backlog >= max(site.pool_size, 1):
            return None
        may_build = site.builds.free > len(site.builds.waiting)
        queues = self._anywhere.queues(may_build) + self._only_on[site.name].queues(may_build)
        while queue := min(filter(None, queues), key=lambda q: q.peek().rank, default=None):
            unit = queue.take()
            if not self._may_begin(unit):
                unit.in_line = False
            elif self._admit(unit, site):
                return unit
        return None

    def homes(self, unit: Unit) -> list[Site]:
        """The hosts that can take the unit."""
        family = unit.family
        if family.host is not None and len(family.members) > 1:
            pinned = self._sites[family.host]
            return [pinned] if pinned.fits(unit) else []
        homes = [site for site in self._sites.values() if site.fits(unit)]
        others = [member for member in family.members if member.status is None]
        return [site for site in homes if all(map(site.fits, others))] or homes

    def release_locks(self, unit: Unit) -> None:
        if unit.holds_locks and (site := self._sites.get(unit.host or "")):
            site.locks.difference_update(unit.case.locks)
            self.unblock()
        unit.holds_locks = False

    def _may_begin(self, unit: Unit) -> bool:
        waits = unit.unmet_needs or (unit.unmet_after and unit.after_gate == 0)
        return unit.status is None and unit.host is None and not waits

    def _admit(self, unit: Unit, site: Site) -> bool:
        """Otherwise the unit goes where it has to wait."""
        family, homes = unit.family, self.homes(unit)
        if family.lease is not None:
            homes = [home for home in homes if home.name == family.host]
        open_homes = [home for home in homes if home.locks.isdisjoint(unit.case.locks)]
        if not homes:
            unit.in_line = False
            self._reject(unit)
        elif not open_homes:
            self._blocked.append(unit)
        elif site not in open_homes:
            self._only_on[open_homes[0].name].push(unit)
        elif unit.uses_paths and not family.has_paths:
            family.host = site.name
            self._leasing.ask_for_paths(family, site.name)
            self._blocked.append(unit)
        else:
            unit.host = family.host = site.name
            unit.in_line, unit.holds_locks = False, bool(unit.case.locks)
            site.locks.update(unit.case.locks)
            return True
        return False
