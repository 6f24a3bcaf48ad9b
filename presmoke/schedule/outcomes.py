"""Give each case its one outcome, tell the cases that wait for it, and have it cleaned."""

from collections import deque
from collections.abc import Callable, Container, Mapping

from presmoke.blame.judge import Judge
from presmoke.blame.result import CaseInfo, Result
from presmoke.model.case import Stage
from presmoke.model.events import CaseReopened
from presmoke.model.messages import Action
from presmoke.model.outcome import Purpose, Reason, Status
from presmoke.schedule.case_run import CaseRun, State, Task
from presmoke.schedule.dependencies import Dependencies, Family
from presmoke.schedule.requests import LeaseRequests
from presmoke.schedule.setups import Setups


class Outcomes:
    def __init__(
        self,
        runs: Mapping[CaseInfo, CaseRun],
        dependencies: Dependencies,
        setups: Setups,
        leases: LeaseRequests,
        judge: Judge,
        emit: Callable[[Action], None],
        wake: Callable[[CaseRun], None],
    ) -> None:
        """`wake` is told of each case that may now be able to go on."""
        self._runs = runs
        self._dependencies = dependencies
        self._setups = setups
        self._leases = leases
        self._judge = judge
        self._emit = emit
        self._wake = wake
        self._path_users = {f: set(f.path_users) for f in dependencies.family_of.values()}
        self.unfinished = set(runs.values())
        """The cases that are not DONE."""
        self.undecided = len(runs)
        self.failures = 0
        self.keeps_builds = False

    def settle(self, run: CaseRun, outcome: Result) -> None:
        """The cases that cannot run without this one get their outcomes too."""
        pending = deque([(run, outcome)])
        while pending:
            run, outcome = pending.popleft()
            if run.outcome is None:
                self._emit(outcome.ending_case(run.case.key))
                self.failures += outcome.status is Status.FAIL
                pending += self.take_over(run, outcome)

    def take_over(self, run: CaseRun, outcome: Result) -> list[tuple[CaseRun, Result]]:
        """Note an outcome that is in the journal. Returns the outcomes that follow from it."""
        run.outcome = outcome
        run.move_to(State.KEPT)
        self._wake(run)
        self.undecided -= 1
        dropped = self._judge.conclude(run.info, is_sound=outcome.status is Status.PASS)
        no_longer_kept = [self._runs[case] for case in dropped]
        following = []
        for user in self._setups.note_outcome(run) if run.case.is_setup else ():
            self._wake(user)
        for dependent, skip in self._dependencies.dependents(run):
            self._wake(dependent)
            if skip:
                following.append((dependent, self._judge.standing_failure(dependent.info) or skip))
        for each in (*self._dependencies.note_outcome(run), *no_longer_kept):
            self.clean_unless_needed(each)
        if run.case.group is not None:  # Its final clean may wait for one of its followers.
            self._wake_followers(run)
        return following

    def assign(self, run: CaseRun, task: Task) -> None:
        run.move_to(State.WAITING, task)
        self.unfinished.add(run)
        self._wake(run)

    def clean_unless_needed(self, run: CaseRun, for_a_control: bool = True) -> None:
        if run.state is not State.KEPT or self._dependencies.holds_build(run):
            return
        assert run.outcome is not None
        # A failed case keeps its build, for whoever looks into the failure.
        stays = run.outcome.status is Status.FAIL or self.keeps_builds or run.case.is_setup
        has_cleanup = run.case.has_build_dir or Stage.CLEANUP in run.case.commands
        if stays or not has_cleanup or run.host not in run.builds:
            self._finish(run)
        # What a lock guards must be cleaned before the next case has it.
        elif run.case.locks or not (for_a_control and self._judge.keeps(run.info)):
            self.assign(run, Task(None, run.host))

    def clean_kept_builds(self) -> bool:
        """Once no control can be wanted. Returns whether there were any."""
        kept = [run for run in self.unfinished if run.state is State.KEPT and not self.undecided]
        for run in sorted(kept, key=lambda run: run.rank):
            self.clean_unless_needed(run, for_a_control=False)
        return bool(kept)

    def reopen(self, family: Family, hosts: Container[str | None]) -> None:
        """What the family's prerequisites made on a host that is gone is missing on `hosts`."""
        if family.host not in hosts:
            self._leases.release_paths(family)
            family.host = None
        for run in self._dependencies.reopen(family, hosts):
            self._emit(CaseReopened(case=run.case.id, mode=run.case.mode))
            run.outcome = None
            self.undecided += 1
            self._path_users[family] |= family.path_users & {run}
            self._setups.note_reopened()
            self.assign(run, Task(Purpose.FIRST))

    def drop(self, run: CaseRun) -> None:
        """A set-up is no longer to run on its host, and has no outcome there."""
        if run.outcome is None:
            self.undecided -= 1
            run.outcome = Result(Status.SKIP, Reason.NOT_RUN)
            self._judge.conclude(run.info, is_sound=False)
            run.move_to(State.KEPT)
            self._wake(run)
            self._finish(run)

    def _finish(self, run: CaseRun) -> None:
        run.move_to(State.DONE)
        self.unfinished.discard(run)
        self._wake_followers(run)
        family = self._dependencies.family_of[run]
        self._path_users[family].discard(run)
        if not self._path_users[family]:
            self._leases.release_paths(family)

    def _wake_followers(self, run: CaseRun) -> None:
        for follower in self._dependencies.note_done(run):
            self._wake(follower)
