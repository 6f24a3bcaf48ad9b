"""The state machine of a run: what happened goes in, and what to do comes out."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from presmoke.blame.judge import Demand, Judge, Review
from presmoke.blame.result import CaseInfo, Result
from presmoke.model.card import CardRef, HostInfo
from presmoke.model.case import Case, CaseKey, requirement_reason
from presmoke.model.events import (
    CardChecked,
    CardExcluded,
    CardQuarantined,
    CaseReopened,
    HostLost,
    RunStopped,
    StageFinished,
)
from presmoke.model.messages import (
    AbortStages,
    Action,
    Analysed,
    Granted,
    NoteQuarantine,
    Reply,
    RunProbe,
)
from presmoke.model.outcome import Purpose, Reason, Status
from presmoke.schedule.case_run import CaseRun, State, Task, make_runs
from presmoke.schedule.dependencies import Dependencies
from presmoke.schedule.host_state import HostState
from presmoke.schedule.outcomes import Outcomes
from presmoke.schedule.placement import Placement
from presmoke.schedule.profile_checks import PassReviewer, ProfileChecks
from presmoke.schedule.requests import Holder, LeaseRequests, Need
from presmoke.schedule.setups import Setups
from presmoke.schedule.stages import Stages
from presmoke.schedule.turns import Turns


class Policy(NamedTuple):
    retries: int = 2
    repeat: int = 1
    max_failures: int | None = None
    keep_builds: bool = False
    needed_alone: Collection[CaseKey] = ()
    """The cases that recent runs show to need a card to themselves."""


class ResumePoint(NamedTuple):
    """What a case had come to before its run was resumed."""

    attempts: int
    host: str | None
    outcome: Result | None
    failures: Sequence[tuple[Result, str, tuple[int, ...]]] = ()
    """Those that no quarantine made void, each with its host and cards."""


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
        reviewer: PassReviewer | None = None,
    ) -> None:
        """`cases` is in build order. Cards take the built case with the highest `urgency`."""
        self._policy = policy
        self._actions: list[Action] = []
        emit = self._actions.append
        is_timed = {case.key for case in cases if reviewer and reviewer.wants(case)}
        everyone = make_runs(cases, hosts, urgency, is_timed.union(policy.needed_alone))
        self._runs = {run.case.key: run for run in everyone if not run.case.is_setup}
        self._setup_runs = {(r.case.key, r.only_host): r for r in everyone if r.case.is_setup}
        self._run_of = {run.info: run for run in everyone}
        self._woken = deque(everyone)
        """The cases for which something has changed that may let them go on."""
        wake = self._woken.append
        turns = Turns(path for host in hosts for path in host.written)
        self._hosts = {host.name: HostState(host, turns) for host in hosts}
        self._judge = judge = Judge(hosts, self, policy.retries, policy.repeat)
        self._setups = setups = Setups(everyone, self._hosts, judge, emit)
        self._dependencies = dependencies = Dependencies(self._runs, setups.runs)
        judge.expect(run.info for run in self._runs.values())
        widths = {case.cards for case in cases if case.cards}
        self._leases = leases = LeaseRequests(self._hosts, emit, has_several_widths=len(widths) > 1)
        self._placement = Placement(
            self._hosts, dependencies.family_of, judge.fits, leases.ask_for_paths, wake
        )
        self._stages = Stages(self._hosts, dependencies, leases, judge, emit)
        self._outcomes = Outcomes(self._run_of, dependencies, setups, leases, judge, emit, wake)
        self._outcomes.keeps_builds = policy.keep_builds
        self._profiles = ProfileChecks(reviewer, judge)
        self._demanded: set[CaseRun] = set()
        """The cases whose task the judge has demanded, and which have not got their cards yet."""
        self._probing: dict[CardRef, int] = {}
        self._is_stopping = False

    @property
    def is_done(self) -> bool:
        is_over = self._is_stopping or not (self._outcomes.unfinished or self._leases.unanswered)
        is_busy = self._stages.running or self._probing or not self._setups.are_torn_down
        return is_over and not is_busy

    @property
    def is_starved(self) -> bool:
        """Whether the run has asked for a lease and holds no card."""
        return bool(self._leases.unanswered) and not self._leases.held

    def start(self, earlier: Mapping[CaseKey, ResumePoint] = {}) -> list[Action]:
        self._restore(earlier)
        for run in self._runs.values():
            if run.outcome is None and (reason := self._why_not_at_all(run.case)):
                self._outcomes.settle(run, Result(Status.SKIP, Reason.SKIPPED, reason))
        self._start_setups(earlier)
        return self.dispatch()

    def handle(self, reply: Reply) -> list[Action]:
        match reply:
            case StageFinished() if (reply.case, reply.host) in self._setups.tearing_down:
                del self._setups.tearing_down[reply.case, reply.host]
            case StageFinished() if reply.host in self._hosts:
                run = self._runs.get(reply.key) or self._setup_runs[reply.key, reply.host]
                self._stage_finished(run, reply)
            case Granted():
                self._take_lease(reply)
            case Analysed() if reply.key in self._runs:
                self._profiles.note_analysed(self._runs[reply.key], reply.attempt)
            case CardChecked() if (card := CardRef(reply.host, reply.card)) in self._probing:
                self._leases.release(self._probing.pop(card))
                self._judge.finish_probe(card, reply.status, reply.reason)
            case CardExcluded() if reply.host in self._hosts:
                self._judge.remove_cards(reply.host, [reply.card])
                self._woken += self._placement.start_over()
            case HostLost() if reply.host in self._hosts:
                self._lose_host(reply.host)
            case RunStopped():
                self._stop()
        return self._take_actions()

    def dispatch(self) -> list[Action]:
        while not self._is_stopping:
            self._line_up()
            review = self._review()
            if self._take_review(review) or self._stop_at_max_failures() or self._begin_tasks():
                continue
            self._ask_for_cards(review)
            self._setups.tear_down(is_stopped=False)
            awaited = (
                self._stages.running,
                self._probing,
                self._leases.unanswered,
                self._profiles.pending,
                self._setups.tearing_down,
            )
            if any(awaited) or not (self._judge.escalate() or self._outcomes.clean_kept_builds()):
                break
        if self._is_stopping and not self._stages.running:
            self._finish_early()
            self._setups.tear_down(is_stopped=True)
        return self._take_actions()

    # What the judge asks.

    def has_new_work(self, host: str) -> bool:
        return bool(self._hosts[host].bound_for_cards) or self._placement.has_new_work

    def hosts_for(self, case: CaseInfo) -> list[str]:
        run = self._run_of[case]
        here = run.task.host if run.task else run.host
        homes = (host for host in self._placement.homes(run) if self._setups.can_serve(run, host))
        return sorted(homes, key=lambda host: host != here)

    def is_blocked(self, case: CaseInfo, host: str) -> bool:
        run = self._run_of[case]
        is_free = self._dependencies.may_begin(run) and not self._hosts[host].keeps_waiting(run)
        return run.is_cleaning or not is_free

    # From a reply to an outcome.

    def _stage_finished(self, run: CaseRun, event: StageFinished) -> None:
        result = self._stages.finish(run, event)
        if result is None and self._is_stopping:
            self._break_off(run)
        elif result is None:
            self._stages.advance(run)
        else:
            self._end_task(run, result)

    def _end_task(self, run: CaseRun, result: Result) -> None:
        purpose = run.doing.purpose
        self._demanded.discard(run)
        self._placement.withdraw(run)
        if run.state is not State.WAITING:
            self._stages.end(run, result)
        if purpose is None or (result.kind.cuts_short and result.kind is not Reason.NEIGHBOURS):
            self._judge.abandon(run.info)
        elif purpose is Purpose.CONTROL:
            self._judge.finish_control(run.info, result)
        else:
            self._judge.finish(run.info, result)
            if result.status is Status.PASS:
                self._profiles.note_pass(run)

        if run.outcome is not None:
            run.move_to(State.KEPT)
            self._outcomes.clean_unless_needed(run)
        elif self._judge.knows(run.info):
            run.move_to(State.UNDECIDED)
        else:
            self._outcomes.assign(run, Task(Purpose.FIRST))

    def _review(self) -> Review:
        """Ask the judge, and put what it has decided about cards into the journal."""
        review = self._judge.review()
        for event in review.events:
            if isinstance(event, RunStopped):
                self._stop(event.reason)
                continue
            self._actions.append(event)
            if isinstance(event, CardQuarantined):
                self._actions.append(NoteQuarantine(event.host, event.card, event.evidence))
                self._woken += self._placement.start_over()
        return review

    def _take_review(self, review: Review) -> bool:
        """Returns whether anything changed on which the judge may have more to say."""
        if self._is_stopping:
            return True
        demands = {self._run_of[case]: demand for case, demand in review.demands.items()}
        # A stage is never cut off, so a task that is no longer wanted ends after its build.
        unwanted = [
            run
            for run in sorted(self._demanded, key=lambda run: run.rank)
            if run not in self._stages.running and not _is_task_of(demands.get(run), run.doing)
        ]
        for run in unwanted:
            self._break_off(run)
        for run in (self._run_of[case] for case in review.hurry):
            if not run.is_hurried:
                run.is_hurried = True
                self._woken.append(run)
        if self._settle(review) or review.events or unwanted:
            return True
        for run, (purpose, host, _, checks, time_limit) in demands.items():
            if run.task is None and self._dependencies.may_begin(run):
                self._outcomes.assign(run, Task(purpose, host, checks, time_limit))
                if run.case.cards:
                    self._demanded.add(run)
        return bool(self._woken)

    def _settle(self, review: Review) -> bool:
        """Returns whether any case got its outcome."""
        settled = []
        for case, result in review.outcomes.items():
            run = self._run_of[case]
            if run.task is None and (outcome := self._profiles.apply(run, result)):
                self._outcomes.settle(run, outcome)
                settled.append(run)
        for run in (run for run in settled if run.host not in self._hosts):
            self._outcomes.reopen(self._dependencies.family_of[run], self._hosts)
        return bool(settled)

    # Starting work.

    def _line_up(self) -> None:
        """Queue each case for which something has changed, if it now waits for no other."""
        while self._woken or self._evict_misfits():
            run = self._woken.popleft()
            self._placement.withdraw(run)
            if run.state is State.READY:
                self._stages.advance(run)
            elif run.state is not State.WAITING:
                continue
            elif run.doing.purpose is Purpose.FIRST and (skip := self._setups.skip_of(run)):
                self._outcomes.settle(run, skip)
            elif run.doing.purpose is Purpose.FIRST and not self._placement.homes(run):
                self._reject(run)
            elif run.outcome is not None or self._dependencies.may_begin(run):
                self._placement.offer(run)

    def _evict_misfits(self) -> bool:
        """Built cases for which their host no longer has the cards start over, or fail."""
        for host in self._hosts.values():
            for queue in host.ready.values():
                while queue and host.name not in self._placement.fitting(next(iter(queue))):
                    self._break_off(queue.take())
        return bool(self._woken)

    def _begin_tasks(self) -> bool:
        """One case for each host in turn, so that all get their share. Returns whether any."""
        has_begun = False
        hosts = deque(self._hosts.values())
        while hosts:
            self._stages.fill_lanes(host := hosts.popleft())
            if run := self._placement.next_for(host):
                self._stages.begin(run, host)
                self._setups.note_begun(run)
                hosts.append(host)
                has_begun = True
        return has_begun or bool(self._woken)

    def _ask_for_cards(self, review: Review) -> None:
        checks: dict[str, dict[Holder, Need]] = {name: {} for name in self._hosts}
        for card in review.probes:
            if card not in self._probing:
                checks[card.host][card] = Need(((card.id,),), is_alone=True, is_urgent=True)
        for case, demand in review.demands.items():
            run = self._run_of[case]
            if run in self._demanded and self._stages.awaits_cards(run):
                is_urgent = demand.checks is not None or run.is_awaited
                need = Need(demand.choices, demand.is_alone or run.is_alone, is_urgent)
                checks[demand.host][run] = need
        for name, host in self._hosts.items():
            self._leases.update(host, checks[name], partial(self._judge.choices, name))

    def _take_lease(self, grant: Granted) -> None:
        holder = self._leases.accept(grant)
        if isinstance(holder, CaseRun):
            self._demanded.discard(holder)
            self._stages.take_cards(holder, grant)
        elif holder is not None:
            self._probing[holder] = grant.lease
            self._actions.append(RunProbe(holder.host, holder.id, grant.lease))

    def _why_not_at_all(self, case: Case) -> str | None:
        if case.skip_reason is not None:
            return case.skip_reason
        infos = [host.info for host in self._hosts.values()]
        able = [info for info in infos if not requirement_reason(case, info.missing_programs)]
        if not able:
            return requirement_reason(case, infos[0].missing_programs)
        most = max(sum(not card.spare for card in info.cards) for info in able)
        return Reason.NEEDS_CARDS.text(case.cards) if case.cards > max(most, 1) else None

    def _reject(self, run: CaseRun) -> None:
        case, infos = run.case, [host.info for host in self._hosts.values()]
        is_able = not any(requirement_reason(case, info.missing_programs) for info in infos)
        kind = Reason.NEEDS_CARDS if case.cards and is_able else Reason.NO_HOST
        self._outcomes.settle(
            run, Result(Status.FAIL, kind, str(case.cards), attempt=run.attempts or None)
        )

    # Losses, stops and resumes.

    def _break_off(self, run: CaseRun, reason: Reason = Reason.INTERRUPTED) -> None:
        self._end_task(run, self._stages.cut_short(run, reason))

    def _lose_host(self, name: str) -> None:
        host = self._hosts[name]
        self._judge.remove_cards(name, host.free_slots)
        self._leases.withdraw_all(name)
        self._profiles.lose_host(name)
        for card in [card for card in self._probing if card.host == name]:
            self._leases.release(self._probing.pop(card))
        for run in self._run_of.values():
            run.builds.pop(name, None)
        for run in self._run_of.values():
            if run.task is not None and run.task.host == name:
                self._break_off(run, Reason.HOST_LOST)
        self._setups.lose_host(name)
        for run in self._setups.runs:
            if run.only_host == name:
                self._end_setup(run)
        del self._hosts[name]
        self._reopen_families()
        self._woken += self._placement.start_over()
        if not self._hosts:
            self._stop("every host was lost")

    def _reopen_families(self) -> None:
        for family in dict.fromkeys(self._dependencies.family_of.values()):
            self._outcomes.reopen(family, self._hosts)

    def _restore(self, earlier: Mapping[CaseKey, ResumePoint]) -> None:
        following = []
        for key, (attempts, host, outcome, failures) in earlier.items():
            if (run := self._runs.get(key)) is None:
                continue
            run.attempts, run.host = attempts, host
            for failure in failures:
                self._judge.restore(run.info, *failure)
            if failures:
                run.move_to(State.UNDECIDED)
            if outcome and outcome.status is Status.PASS and host in self._hosts:
                self._dependencies.family_of[run].host = host
            if outcome:
                following += self._outcomes.take_over(run, outcome)
        for run, outcome in following:
            self._outcomes.settle(run, outcome)
        self._reopen_families()

    def _start_setups(self, earlier: Mapping[CaseKey, ResumePoint]) -> None:
        """A resumed run repeats those that its cases still need, unless they have failed."""
        for run in self._setups.runs:
            run.attempts, _, outcome, failures = earlier.get(
                run.case.key, ResumePoint(0, None, None)
            )
            is_first = run is run.siblings[0]
            if run.outcome is not None:
                continue
            if outcome and outcome.status is not Status.PASS:
                self._outcomes.take_over(run, outcome)
            elif failures:
                self._outcomes.settle(run, failures[0][0])
            elif not self._setups.is_needed(run) and outcome:
                self._outcomes.drop(run)
            elif reason := self._why_not_at_all(run.case) or (
                not self._setups.is_needed(run) and "no case that runs needs it"
            ):
                self._outcomes.settle(run, Result(Status.SKIP, Reason.SKIPPED, reason))
            elif outcome and is_first:
                self._actions.append(CaseReopened(case=run.case.id, mode=run.case.mode))

    def _stop_at_max_failures(self) -> bool:
        limit = self._policy.max_failures
        if limit is None or not self._outcomes.undecided:
            return False
        if self._outcomes.failures + self._judge.count_certain_failures() >= limit:
            self._stop(f"--max-failures {limit} was reached")
        return self._is_stopping

    def _stop(self, reason: str | None = None) -> None:
        if self._is_stopping:
            return
        self._is_stopping = self._outcomes.keeps_builds = True
        if reason is not None:
            self._actions.append(RunStopped(reason=reason))
        for name in self._hosts:
            self._leases.withdraw_all(name)
            self._actions.append(AbortStages(name))

    def _finish_early(self) -> None:
        """What is decided by now counts. An open failure is left for a resume to decide."""
        for run in self._run_of.values():
            if run.task is not None and run.state is not State.WAITING:
                self._break_off(run)
        self._settle(self._review())
        for run in self._setups.runs:
            self._end_setup(run)

    def _end_setup(self, run: CaseRun) -> None:
        """It gets no further attempt on its host. A pass on another must not hide its failure."""
        if run.outcome is None and (failure := self._judge.standing_failure(run.info)):
            self._outcomes.settle(run, failure)
        self._outcomes.drop(run)

    def _take_actions(self) -> list[Action]:
        actions = self._actions.copy()
        self._actions.clear()
        return actions


def _is_task_of(demand: Demand | None, task: Task) -> bool:
    begun = task.purpose, task.host, task.checks
    return demand is not None and (demand.purpose, demand.host, demand.checks) == begun
