"""Run each set-up once on each host, and tear it down when no case needs it any more."""

from collections.abc import Callable, Mapping, Sequence

from presmoke.blame.judge import Judge
from presmoke.blame.result import Result
from presmoke.model.case import Stage
from presmoke.model.messages import Action, RunStage
from presmoke.model.outcome import Reason, Status
from presmoke.schedule.case_run import CaseRun
from presmoke.schedule.host_state import HostState


class Setups:
    def __init__(
        self,
        runs: Sequence[CaseRun],
        hosts: Mapping[str, HostState],
        judge: Judge,
        emit: Callable[[Action], None],
    ) -> None:
        """`runs` are those of all cases, and of each set-up on each host."""
        self._hosts = hosts
        self._judge = judge
        self._emit = emit
        self.runs = [run for run in runs if run.case.is_setup]
        self._users: dict[str, list[CaseRun]] = {run.case.id: [] for run in self.runs}
        for run in runs if self.runs else ():
            for name in run.case.setups:
                self._users[name].append(run)
        self._pending = {name: list(users) for name, users in self._users.items()}
        """The users that have not been seen to have an outcome."""
        self._skips: dict[str, Result] = {}
        self._to_tear_down: dict[CaseRun, None] = {}
        self.tearing_down: dict[tuple[str, str], CaseRun] = {}
        """By the set-up's id and its host."""

    def is_needed(self, setup: CaseRun) -> bool:
        """Whether a case that needs it has no outcome yet."""
        pending = self._pending[setup.case.id]
        while pending and (pending[-1].outcome is not None or pending[-1].case.is_setup):
            pending.pop()
        return bool(pending)

    def note_reopened(self) -> None:
        """Some cases have lost their outcomes."""
        self._pending = {name: list(users) for name, users in self._users.items()}

    def note_begun(self, run: CaseRun) -> None:
        if run.case.is_setup:
            self._to_tear_down[run] = None

    def note_outcome(self, setup: CaseRun) -> list[CaseRun]:
        """Returns the cases that now cannot begin, since it did not pass."""
        assert setup.outcome is not None
        name = setup.case.id
        if setup.outcome.status is Status.PASS:
            if host := self._hosts.get(setup.only_host or ""):
                host.setups.add(name)
            return []
        has_failed = setup.outcome.status is Status.FAIL
        has_failed |= setup.outcome.kind is Reason.PREREQUISITE_FAILED
        kind = Reason.PREREQUISITE_FAILED if has_failed else Reason.PREREQUISITE_SKIPPED
        if has_failed or name not in self._skips:
            self._skips[name] = Result(Status.SKIP, kind, name)
        return self._users[name]

    def skip_of(self, run: CaseRun) -> Result | None:
        """The outcome of a case that has yet to begin, if one of its set-ups did not pass."""
        skips = [self._skips[name] for name in run.case.setups if name in self._skips]
        return min(skips, key=lambda s: s.kind is not Reason.PREREQUISITE_FAILED, default=None)

    def can_serve(self, run: CaseRun, host: str) -> bool:
        """Whether the case's set-ups have passed on the host, or still may."""
        return not self.skip_of(run) or self._hosts[host].setups.issuperset(run.case.setups)

    def tear_down(self, is_stopped: bool) -> None:
        """Begin the teardowns that are due. Once the run `is_stopped`, no stage is running."""
        for setup in reversed(list(self._to_tear_down)):
            if is_stopped or (setup.outcome and not self.is_needed(setup)):
                self._tear_down_if_unused(setup, is_stopped)

    def lose_host(self, host: str) -> None:
        self._to_tear_down = {run: None for run in self._to_tear_down if run.only_host != host}
        self.tearing_down = {key: run for key, run in self.tearing_down.items() if key[1] != host}

    @property
    def are_torn_down(self) -> bool:
        return not self._to_tear_down and not self.tearing_down

    def _tear_down_if_unused(self, setup: CaseRun, is_stopped: bool) -> None:
        name, host = setup.case.id, setup.only_host or ""
        users = self._users[name]
        # A case that waits to be a control would keep the set-up until the run's end.
        self._judge.retire_controls(user.info for user in users)
        standing = (*self._to_tear_down, *self.tearing_down.values())
        if any(name in other.case.setups and other.only_host == host for other in standing):
            return
        if not is_stopped and any(user.task and not user.case.is_setup for user in users):
            return
        del self._to_tear_down[setup]
        self._hosts[host].setups.discard(name)
        has_passed = setup.outcome is not None and setup.outcome.status is Status.PASS
        if setup.attempts and (Stage.CLEANUP in setup.case.commands or has_passed):
            self.tearing_down[name, host] = setup
            self._emit(RunStage(host, setup.case.key, setup.attempts, Stage.CLEANUP))
