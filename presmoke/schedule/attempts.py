"""Walk cases through the stages of their attempts."""

from collections.abc import Callable, Mapping

from presmoke.model.card import CardRef
from presmoke.model.case import Stage
from presmoke.model.events import AttemptFinished, StageFinished
from presmoke.model.messages import Action, Granted, RunStage
from presmoke.model.outcome import INTERRUPTED, NOT_RUN, Ending, Purpose, Status
from presmoke.schedule.blame import Blame
from presmoke.schedule.judge import judge
from presmoke.schedule.leasing import Leasing
from presmoke.schedule.site import Lane, Site
from presmoke.schedule.unit import Unit

# In a lane, a case that is under way goes first, and a final clean last.
_UNDER_WAY, _NEW, _CLEANUP = range(3)


class Attempts:
    def __init__(
        self,
        sites: Mapping[str, Site],
        blame: Blame,
        leasing: Leasing,
        emit: Callable[[Action], None],
    ) -> None:
        self._sites = sites
        self._blame = blame
        self._leasing = leasing
        self._emit = emit
        self._cleaning: set[Unit] = set()
        self.running: dict[Unit, Lane | None] = {}
        """Each unit that has a stage running, and the lane whose slot it takes."""
        self.stopping = False

    def site_of(self, unit: Unit) -> Site:
        assert unit.host is not None
        return self._sites[unit.host]

    def advance(self, unit: Unit) -> None:
        """Start the unit's next stage, or queue it for what that needs."""
        site, stage = self.site_of(unit), unit.stages[unit.position]
        if unit.position == unit.after_gate and unit.unmet_after:
            unit.at_gate = True
        elif unit.needs_lease and self._blame.has_dossier(unit.subject):
            self._blame.paused.discard(unit.subject)  # Blame chooses the cards.
        elif unit.needs_lease:
            self._leasing.enqueue(site, unit)
        elif unit.lease is not None:
            self._start(unit, stage, None)
        else:
            is_new = unit.position == 0 and unit.purpose is Purpose.FIRST
            site.lane_for(stage).waiting.push(unit, _NEW if is_new else _UNDER_WAY)

    def clean_up(self, unit: Unit) -> None:
        if unit not in self._cleaning:
            self._cleaning.add(unit)
            self.site_of(unit).checks.waiting.push(unit, _CLEANUP)

    def fill_lanes(self, site: Site) -> None:
        for lane in (site.builds, site.cpu_runs, site.checks):
            while lane.free and lane.waiting:
                unit = lane.waiting.take()
                stage = Stage.CLEANUP if unit in self._cleaning else unit.stages[unit.position]
                lane.free -= 1
                self._start(unit, stage, lane)

    def take_cards(self, grant: Granted) -> None:
        unit = self._leasing.accept(grant)
        host = self.site_of(unit).name
        unit.position = unit.first_leased
        self._blame.begin(unit.subject, unit.purpose, [CardRef(host, i) for i in grant.cards])
        self._start(unit, unit.stages[unit.position], None)

    def stage_finished(self, unit: Unit, event: StageFinished) -> None:
        if lane := self.running.pop(unit):
            lane.free += 1
        if event.stage is Stage.CLEANUP:
            self._cleaning.remove(unit)
            return
        unit.finished_stages[event.stage] = event
        unit.position += 1
        result = judge(unit.case, event, unit.finished_stages, unit.position == len(unit.stages))
        if event.ending is Ending.INTERRUPTED:
            self.break_off(unit, INTERRUPTED)
        elif result is not None:
            self._close(unit, result.status, result.reason)
            self._blame.finish(unit.subject, result)
        elif self.stopping:
            self.break_off(unit)
        else:
            if unit.position > unit.last_leased:
                self._leasing.release(self.site_of(unit), unit)
            self.advance(unit)

    def break_off(self, unit: Unit, reason: str | None = None) -> None:
        """End the attempt without a result. With no reason given, no stage of it was cut short."""
        self._blame.abandon(unit.subject)
        if not unit.in_attempt:
            return
        if reason is None and not unit.cards and unit.position <= unit.run_position:
            self._close(unit, Status.SKIP, NOT_RUN)
        else:
            self._close(unit, Status.FAIL, reason or INTERRUPTED)

    def lose(self, unit: Unit, reason: str) -> None:
        """The unit's host is gone, with whatever was running there."""
        self._cleaning.discard(unit)
        was_running = unit in self.running
        self.running.pop(unit, None)
        self.break_off(unit, reason if was_running or unit.cards else None)

    def _start(self, unit: Unit, stage: Stage, lane: Lane | None) -> None:
        begins_attempt = not unit.in_attempt and stage is not Stage.CLEANUP
        if begins_attempt:
            unit.attempt += 1
            unit.in_attempt = True
            for later in unit.stages[unit.position :]:
                unit.finished_stages.pop(later, None)
        if stage is Stage.RUN and not unit.case.cards:
            self._blame.begin(unit.subject, unit.purpose, ())
        self.running[unit] = lane
        leases = (unit.lease, unit.family.lease if unit.uses_paths else None)
        order = RunStage(
            host=self.site_of(unit).name,
            key=unit.key,
            attempt=unit.attempt,
            stage=stage,
            purpose=unit.purpose,
            cards=unit.cards if unit.lease is not None else (),
            leases=tuple(filter(None, leases)),
            fresh=begins_attempt and (unit.purpose is Purpose.FIRST or unit.is_rebuilding),
        )
        self._emit(order)
        unit.is_rebuilding = False

    def _close(self, unit: Unit, status: Status, reason: str) -> None:
        site = self.site_of(unit)
        self._leasing.release(site, unit)
        event = AttemptFinished(
            case=unit.case.id,
            mode=unit.case.mode,
            host=site.name,
            attempt=unit.attempt,
            cards=unit.cards,
            status=status,
            reason=reason,
        )
        self._emit(event)
        unit.in_attempt, unit.cards = False, ()
