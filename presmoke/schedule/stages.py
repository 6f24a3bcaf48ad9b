"""Walk a case through the stages of its task."""

import math
from collections import deque
from collections.abc import Callable, Mapping

from presmoke.blame.classify import classify
from presmoke.blame.judge import Judge
from presmoke.blame.result import Result
from presmoke.model.case import Stage
from presmoke.model.events import AttemptFinished, ControlStarted, StageFinished
from presmoke.model.layout import AttemptFiles
from presmoke.model.messages import Action, FileAttempt, Granted, RunStage
from presmoke.model.outcome import Purpose, Reason, Status
from presmoke.schedule.case_run import STATE_OF_STAGE, CaseRun, State
from presmoke.schedule.dependencies import Dependencies
from presmoke.schedule.host_state import HostState, Lane, Queue
from presmoke.schedule.requests import LeaseRequests

# In a lane, a case that is under way goes first, and a final clean last.
_UNDER_WAY, _NEW, _CLEANUP = range(3)


class Stages:
    def __init__(
        self,
        hosts: Mapping[str, HostState],
        dependencies: Dependencies,
        leases: LeaseRequests,
        judge: Judge,
        emit: Callable[[Action], None],
    ) -> None:
        self._hosts = hosts
        self._dependencies = dependencies
        self._leases = leases
        self._judge = judge
        self._emit = emit
        self.running: dict[CaseRun, Lane | None] = {}
        """Each case that has a stage running, and the lane whose slot it takes."""

    def begin(self, run: CaseRun, host: HostState) -> None:
        """The host takes up the task for which the case has waited."""
        task = run.doing
        if host.take_locks(run) and host.name in run.builds:
            run.builds[host.name] = False  # What the locks guard may have changed meanwhile.
        task.host, task.stages = host.name, deque(run.stages_on(host.name))
        if task.purpose is not None:
            is_building = STATE_OF_STAGE[task.stages[0]] is State.BUILDING
            task.is_fresh = is_building or not run.builds.get(host.name)
        if task.purpose is Purpose.FIRST and run.case.cards:
            host.bound_for_cards.add(run)
        self.advance(run)

    def advance(self, run: CaseRun) -> None:
        """Start the next stage, or queue the case for what that needs."""
        task, host = run.doing, self._host(run)
        stage = task.stages[0]
        if task.lease is not None:
            self._start(run, None)
            return
        takes_cards = stage in run.case.card_stages
        if run.state is not State.READY and (takes_cards or stage is Stage.RUN):
            run.move_to(State.READY)
        if run.state is State.READY and not self._dependencies.may_run(run):
            host.bound_for_cards.discard(run)
        elif not takes_cards:
            if run.state not in (State.READY, STATE_OF_STAGE[stage]):
                run.move_to(STATE_OF_STAGE[stage])
            is_new = task.number is None and task.purpose is Purpose.FIRST and not run.is_hurried
            turn = _CLEANUP if stage is Stage.CLEANUP else _NEW if is_new else _UNDER_WAY
            host.lane_for(stage).waiting.push(run, turn)
        elif task.purpose is Purpose.FIRST:  # The judge chooses the cards of other attempts.
            host.bound_for_cards.add(run)
            priority = -math.inf if run.is_hurried else -run.urgency
            host.ready.setdefault(host.wish_of(run), Queue()).push(run, priority)

    def awaits_cards(self, run: CaseRun) -> bool:
        takes_cards = run.state is State.READY and run.doing.stages[0] in run.case.card_stages
        return takes_cards and self._dependencies.may_run(run)

    def fill_lanes(self, host: HostState) -> None:
        for lane in (host.builds, host.cpu_runs, host.checks):
            while lane.free and lane.waiting:
                lane.free -= 1
                self._start(lane.waiting.take(), lane)

    def take_cards(self, run: CaseRun, grant: Granted) -> None:
        task, host = run.doing, self._host(run)
        task.lease, task.cards = grant.lease, grant.cards
        task.is_alone = host.shares_cards and not self._leases.is_shared(grant.lease)
        host.leave_ready(run)
        self._judge.begin(run.info, host.name, grant.cards, task.checks)
        if task.checks is not None:
            self._emit(ControlStarted(host=host.name, card=task.checks))
        self._start(run, None)

    def finish(self, run: CaseRun, event: StageFinished) -> Result | None:
        """The result of the task, if this stage was the end of it."""
        task, host = run.doing, self._host(run)
        if lane := self.running.pop(run):
            lane.free += 1
        task.stages.popleft()
        if event.stage is Stage.CLEANUP:
            run.builds.pop(host.name)
            return Result(Status.PASS)
        run.finished[event.stage] = event
        host.turns.note_written(event.written)
        if event.changed_build or event.collided:
            run.builds[host.name] = False
        if task.lease is not None and set(task.stages).isdisjoint(run.case.card_stages):
            self._leases.release(task.lease)
            task.lease = None
        return classify(run.case, event, run.finished, not task.stages, task.had_neighbours)

    def end(self, run: CaseRun, result: Result) -> None:
        """Record how the task ended, and give back all that it holds."""
        task, host = run.doing, self._host(run)
        self.running.pop(run, None)
        self._leases.withdraw(host.name, run)
        if task.lease is not None:
            self._leases.release(task.lease)
        host.let_go(run)
        if task.number is not None and task.purpose is Purpose.CONTROL:
            self._record_control(run, host.name, task.number, result)
        elif task.number is not None:
            event = AttemptFinished(
                case=run.case.id,
                mode=run.case.mode,
                host=host.name,
                attempt=task.number,
                cards=task.cards,
                status=result.status,
                reason=result.reason,
                kind=result.kind,
                sign=result.sign,
                had_neighbours=task.had_neighbours,
                is_alone=task.is_alone,
            )
            self._emit(event)

    def cut_short(self, run: CaseRun, reason: Reason) -> Result:
        """The result of a task that is broken off. One that only built has not run."""
        task = run.doing
        has_run = task.cards or Stage.RUN not in task.stages or run in self.running
        return Result(Status.FAIL, reason) if has_run else Result(Status.SKIP, Reason.NOT_RUN)

    def _host(self, run: CaseRun) -> HostState:
        return self._hosts[run.doing.host or ""]

    def _start(self, run: CaseRun, lane: Lane | None) -> None:
        task, host, case = run.doing, self._host(run).name, run.case
        stage, is_first = task.stages[0], task.number is None and task.purpose is not None
        if run.state is not STATE_OF_STAGE[stage]:
            run.move_to(STATE_OF_STAGE[stage])
        if is_first:
            task.number = run.attempts = 1 + max(each.attempts for each in run.siblings)
            run.host = run.host if task.purpose is Purpose.CONTROL else host
            run.finished = {s: done for s, done in run.finished.items() if s not in task.stages}
        if stage is Stage.RUN and not case.cards:
            self._judge.begin(run.info, host, ())
        # A runner may write anywhere, and only its own `clean` knows where.
        if stage is Stage.VERIFY:
            run.builds[host] = run.builds.get(host, False) and not case.is_runner
        elif stage is not Stage.CLEANUP:
            run.builds[host] = stage is Stage.RUN and run.is_restorable
        self.running[run] = lane
        family = self._dependencies.family_of[run]
        order = RunStage(
            host=host,
            key=case.key,
            attempt=task.number or run.attempts,
            stage=stage,
            purpose=task.purpose or Purpose.FIRST,
            cards=task.cards if task.lease is not None else (),
            leases=tuple(filter(None, [task.lease, run in family.path_users and family.lease])),
            may_have_neighbours=self._leases.is_shared(task.lease),
            fresh=is_first and task.is_fresh,
            time_limit=task.time_limit if stage in case.card_stages else None,
        )
        self._emit(order)

    def _record_control(self, run: CaseRun, host: str, number: int, result: Result) -> None:
        task, case = run.doing, run.case
        assert task.checks is not None
        files = AttemptFiles(f"check_card{task.checks}_attempt{number}", case.file_name)
        self._emit(
            FileAttempt(host, case.key, number, result.status, task.cards, files.directory, True)
        )
        if task.cards and not result.kind.cuts_short:
            self._emit(result.ending_control(case.key, host, task.checks, task.cards, files.log))
