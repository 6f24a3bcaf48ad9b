"""The state machine of a run: what happened goes in, and what to do comes out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from presmoke.model.card import CardRef, HostInfo
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import (
    CardExcluded,
    CardQuarantined,
    HostLost,
    RunStopped,
    StageFinished,
)
from presmoke.model.messages import AbortStages, Action, Granted, NoteQuarantine, Reply
from presmoke.model.outcome import HOST_LOST, Purpose, Status
from presmoke.schedule.admission import Admission
from presmoke.schedule.attempts import Attempts
from presmoke.schedule.blame import Blame
from presmoke.schedule.leasing import Leasing
from presmoke.schedule.outcomes import Outcomes
from presmoke.schedule.repeat import Repeat
from presmoke.schedule.result import Result, Subject
from presmoke.schedule.roster import Demand, Roster
from presmoke.schedule.site import Site
from presmoke.schedule.unit import Family, Unit, make_units


class Policy(NamedTuple):
    retries: int = 2
    repeat: int = 1
    max_failures: int | None = None
    keep_builds: bool = False


class Earlier(NamedTuple):
    """What a case had come to before its run was resumed."""

    attempts: int
    status: Status | None
    host: str | None


class Scheduler:
    """Call `start`. Then, until `is_done`, `handle` the replies that have come and `dispatch`.

    Each call returns actions to carry out. In the end every case has had its CaseFinished,
    unless the run was stopped.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        hosts: Sequence[HostInfo],
        policy: Policy,
        urgency: Mapping[CaseKey, float] = {},
    ) -> None:
        """`cases` is in build order. Cards take the built case with the highest `urgency`."""
        self._policy = policy
        self._actions: list[Action] = []
        self._units = make_units(cases, urgency)
        self._of_subject = {unit.subject: unit for unit in self._units.values()}
        self._sites = {host.name: Site(host) for host in hosts}
        self._roster = roster = Roster()
        for host in hosts:
            roster.add_host(host.name, host.cards, host.retry_cards)
        repeats = policy.repeat > 1
        self._blame = Repeat(roster, policy.repeat) if repeats else Blame(roster, policy.retries)
        emit = self._actions.append
        self._leasing = Leasing(roster, emit)
        self._admission = Admission(self._sites, self._leasing, self._reject)
        self._attempts = Attempts(self._sites, self._blame, self._leasing, emit)
        self._outcomes = Outcomes(
            self._units.values(),
            self._attempts,
            self._admission,
            self._leasing,
            emit,
            policy.keep_builds,
        )

    @property
    def is_done(self) -> bool:
        is_over = self._attempts.stopping or not self._outcomes.undecided
        return is_over and not self._attempts.running

    @property
    def is_starved(self) -> bool:
        """It has asked for a lease and holds no card."""
        leasing = self._leasing
        return bool(leasing.for_cards or leasing.for_paths) and not leasing.holders

    def start(self, earlier: Mapping[CaseKey, Earlier] = {}) -> list[Action]:
        self._restore(earlier)
        for unit in self._units.values():
            if unit.status is None and (reason := self._why_not_at_all(unit)):
                self._outcomes.settle(unit, Status.SKIP, reason)
            elif unit.status is None and not self._admission.homes(unit):
                self._reject(unit)
        for unit in self._units.values():
            self._admission.offer(unit)
        return self.dispatch()

    def handle(self, reply: Reply) -> list[Action]:
        match reply:
            case StageFinished() if reply.host in self._sites:
                unit = self._units[reply.key]
                self._attempts.stage_finished(unit, reply)
                if reply.stage is Stage.CLEANUP:
                    self._outcomes.cleaned_up(unit)
            case Granted() if reply.lease in self._leasing.for_cards:
                self._attempts.take_cards(reply)
            case Granted() if reply.lease in self._leasing.for_paths:
                self._leasing.for_paths.pop(reply.lease).has_paths = True
                self._admission.unblock()
            case CardExcluded() if reply.host in self._sites:
                self._blame.remove_card(CardRef(reply.host, reply.card))
                self._shrink_pool(self._sites[reply.host])
            case HostLost() if reply.host in self._sites:
                self._review()  # The results that came before it stand.
                self._outcomes.spread_news()
                self._lose_host(self._sites[reply.host])
            case RunStopped():
                self._stop()
        return self._take_actions()

    def dispatch(self) -> list[Action]:
        while not self._attempts.stopping:
            demands = self._review()
            if self._outcomes.spread_news() or self._stop_after_max_failures():
                continue
            self._start_work(demands)
            if not self._outcomes.spread_news() and not self._get_unstuck():
                break
        if self._attempts.stopping and not self._attempts.running:
            self._finish_early()
        return self._take_actions()

    def _take_actions(self) -> list[Action]:
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def _review(self) -> dict[Subject, Demand]:
        review = self._blame.review()
        for card, evidence in review.quarantines:
            self._actions.append(CardQuarantined(host=card.host, card=card.id, evidence=evidence))
            self._actions.append(NoteQuarantine(card.host, card.id, evidence))
            self._shrink_pool(self._sites[card.host])
        self._settle(review.outcomes)
        return review.demands

    def _settle(self, outcomes: Sequence[tuple[Subject, Result]]) -> None:
        for subject, result in outcomes:
            unit = self._of_subject[subject]
            self._attempts.break_off(unit)  # It may be built for an attempt that is now moot.
            self._outcomes.settle(unit, result.status, result.reason, result.attempt)

    def _start_work(self, demands: Mapping[Subject, Demand]) -> None:
        for_cards: dict[str, dict[Unit, Demand]] = {name: {} for name in self._sites}
        for subject, demand in demands.items():
            unit = self._of_subject[subject]
            if self._is_built_for(unit, demand):
                for_cards[demand.host][unit] = demand
        for site in self._sites.values():
            if site.misfits:
                self._evict_misfits(site)
            self._attempts.fill_lanes(site)
            self._leasing.update(site, for_cards[site.name])
        # One case for each host in turn, so that all hosts get their share.
        sites = list(self._sites.values())
        while sites:
            sites = [site for site in sites if self._admit_one(site, for_cards[site.name])]

    def _admit_one(self, site: Site, demands: Mapping[Unit, Demand]) -> bool:
        unit = self._admission.next_for(site)
        if unit is None:
            return False
        unit.position, unit.purpose = 0, Purpose.FIRST
        self._note_hosts(unit)
        self._attempts.advance(unit)
        self._attempts.fill_lanes(site)
        if not unit.in_attempt:  # It begins with its cards.
            self._leasing.update(site, demands)
        return True

    def _is_built_for(self, unit: Unit, demand: Demand) -> bool:
        """Otherwise, start the stages that come before the cards."""
        moves = demand.host != unit.host
        if unit.in_attempt and not moves:
            return True
        self._attempts.break_off(unit)
        unit.host, unit.purpose = demand.host, demand.purpose
        self._note_hosts(unit)
        unit.is_rebuilding = moves or unit.is_rebuilding or unit.rebuilds_for_a_retry
        unit.position = 0 if unit.is_rebuilding else unit.retry_position
        if unit.needs_lease:
            return True
        self._blame.paused.add(unit.subject)
        self._attempts.advance(unit)
        return False

    def _get_unstuck(self) -> bool:
        """Lift holds and let failures stand, once waiting can teach us nothing more."""
        if self._leasing.for_cards or self._blame.is_waiting_for_results:
            return False
        is_blocked = any(site.singles or site.gangs for site in self._sites.values())
        return (is_blocked or not self._attempts.running) and self._blame.relent()

    def _why_not_at_all(self, unit: Unit) -> str | None:
        if unit.case.skip_reason is not None:
            return unit.case.skip_reason
        sites = self._sites.values()
        if all(site.lacks(unit) for site in sites):
            return next(iter(sites)).lacks(unit)
        ever = max(sum(not card.spare for card in s.info.cards) for s in sites if not s.lacks(unit))
        return _needs_cards(unit) if unit.case.cards > max(ever, 1) else None

    def _reject(self, unit: Unit) -> None:
        lacking = unit.case.cards and all(not s.lacks(unit) for s in self._sites.values())
        reason = _needs_cards(unit) if lacking else "no host is left that can run it"
        self._outcomes.settle(unit, Status.FAIL, reason, unit.attempt or None)

    def _note_hosts(self, unit: Unit) -> None:
        assert unit.host is not None
        others = self._sites.values() if unit.can_move else ()
        fitting = (site.name for site in others if site.name != unit.host and site.fits(unit))
        unit.subject.hosts = (unit.host, *fitting)

    def _shrink_pool(self, site: Site) -> None:
        site.pool_size = len(self._roster.pool(site.name))
        self._leasing.withdraw_all(site)
        for unit in [*site.singles.drain(), *site.gangs.drain()]:
            self._leasing.enqueue(site, unit)

    def _evict_misfits(self, site: Site) -> None:
        """Built cases for which the host no longer has enough cards start over, or fail."""
        for unit in site.misfits.drain():
            self._attempts.break_off(unit)
            self._admission.release_locks(unit)
            unit.host = None
            self._admission.offer(unit)

    def _lose_host(self, site: Site) -> None:
        self._leasing.withdraw_all(site)
        stranded = [unit for unit in self._units.values() if unit.host == site.name]
        families = {u.family: None for u in self._units.values() if u.family.host == site.name}
        for unit in stranded:
            self._attempts.lose(unit, HOST_LOST)
        for standing in self._roster.usable(site.name):
            self._blame.remove_card(standing.ref)
        del self._sites[site.name]
        self._admission.forget_host(site.name)
        for family in families:
            self._leasing.release_paths(family)
            family.host = None
        for unit in stranded:
            unit.host, unit.at_gate, unit.holds_locks = None, False, False
        for unit in stranded:
            if unit.status is not None:
                self._outcomes.cleaned_up(unit)
            elif failure := self._blame.forget(unit.subject):
                self._outcomes.settle(unit, failure.status, failure.reason, failure.attempt)
        if not self._sites:
            self._stop("every host was lost")
            return
        for family in families:
            self._outcomes.reopen_prerequisites(family)
        for unit in self._units.values():
            self._admission.offer(unit)
            if unit.host is not None:
                self._note_hosts(unit)

    def _restore(self, earlier: Mapping[CaseKey, Earlier]) -> None:
        homeless: dict[Family, None] = {}
        for key, (attempts, status, host) in earlier.items():
            unit = self._units[key]
            unit.attempt = attempts
            if status is not None:
                self._outcomes.restore(unit, status)
            if status is Status.PASS and unit.dependents:
                if host in self._sites:
                    unit.family.host = host
                else:
                    homeless[unit.family] = None
        self._outcomes.spread_news()
        for family in homeless:
            self._outcomes.reopen_prerequisites(family)

    def _stop_after_max_failures(self) -> bool:
        limit = self._policy.max_failures
        if limit is None or self._outcomes.failures < limit or not self._outcomes.undecided:
            return False
        self._stop(f"--max-failures {limit} was reached")
        return True

    def _stop(self, reason: str | None = None) -> None:
        if self._attempts.stopping:
            return
        self._attempts.stopping = True
        if reason is not None:
            self._actions.append(RunStopped(reason=reason))
        for site in self._sites.values():
            self._leasing.withdraw_all(site)
            self._actions.append(AbortStages(site.name))

    def _finish_early(self) -> None:
        for unit in self._units.values():
            self._attempts.break_off(unit)
        self._blame.close()
        self._review()


def _needs_cards(unit: Unit) -> str:
    return f"needs {unit.case.cards} cards"
