"""Give each case its one outcome, and pass the news on to the cases that wait for it."""

from collections.abc import Callable, Collection
from typing import Protocol

from presmoke.model.case import Stage
from presmoke.model.events import CaseFinished, CaseReopened
from presmoke.model.messages import Action
from presmoke.model.outcome import Status
from presmoke.schedule.admission import Admission
from presmoke.schedule.leasing import Leasing
from presmoke.schedule.unit import Family, Unit


class Runner(Protocol):
    def advance(self, unit: Unit) -> None: ...
    def clean_up(self, unit: Unit) -> None: ...


class Outcomes:
    def __init__(
        self,
        units: Collection[Unit],
        runner: Runner,
        admission: Admission,
        leasing: Leasing,
        emit: Callable[[Action], None],
        keep_builds: bool,
    ) -> None:
        self._runner = runner
        self._admission = admission
        self._leasing = leasing
        self._emit = emit
        self._keep_builds = keep_builds
        self._news: list[Unit] = []
        self._causes: dict[Unit, list[Unit]] = {}
        self._after_a_failure: set[Unit] = set()
        self.undecided = len(units)
        self.failures = 0

    def settle(self, unit: Unit, status: Status, reason: str, attempt: int | None = None) -> None:
        case = unit.case
        self._emit(
            CaseFinished(
                case=case.id, mode=case.mode, status=status, reason=reason, attempt=attempt
            )
        )
        self.failures += status is Status.FAIL
        self.restore(unit, status)

    def restore(self, unit: Unit, status: Status) -> None:
        """Take over an outcome that is already in the journal."""
        unit.status = status
        self.undecided -= 1
        # A failed case keeps its build, for whoever looks into the failure.
        is_built = unit.host is not None and status is not Status.FAIL and not self._keep_builds
        has_cleanup = unit.case.has_build_dir or Stage.CLEANUP in unit.case.commands
        unit.awaits_cleanup = is_built and has_cleanup
        self._news.append(unit)

    def spread_news(self) -> bool:
        """Returns whether there was any."""
        had_news = bool(self._news)
        while self._news:
            news, self._news = self._news, []
            for unit in news:
                self._tell_dependents(unit)
                self._wind_down(unit)
            causes, self._causes = self._causes, {}
            for dependent, prerequisites in causes.items():
                self._skip(dependent, prerequisites)
        return had_news

    def cleaned_up(self, unit: Unit) -> None:
        unit.awaits_cleanup = False
        self._let_go(unit)

    def reopen_prerequisites(self, family: Family) -> None:
        """The family starts over on another host, where what they installed is missing."""
        pending = [unit for unit in family.members if unit.status is None]
        while pending:
            dependent = pending.pop()
            for unit in family.members:
                if dependent in unit.dependents and unit.status in (Status.PASS, None):
                    dependent.unmet_needs.add(unit)
                    if unit.status is Status.PASS:
                        self._emit(CaseReopened(case=unit.case.id, mode=unit.case.mode))
                        unit.status, unit.host, unit.position = None, None, 0
                        self.undecided += 1
                        pending.append(unit)

    def _tell_dependents(self, unit: Unit) -> None:
        for dependent in unit.dependents:
            if unit.status is Status.PASS:
                dependent.unmet_needs.discard(unit)
                self._admission.offer(dependent)
            elif dependent.status is None and dependent.host is None:
                self._causes.setdefault(dependent, []).append(unit)

    def _skip(self, dependent: Unit, prerequisites: list[Unit]) -> None:
        failed = [u for u in prerequisites if u.status is Status.FAIL or u in self._after_a_failure]
        ids = ", ".join(unit.case.id for unit in failed or prerequisites)
        if failed:
            self._after_a_failure.add(dependent)
        self.settle(
            dependent, Status.SKIP, f"prerequisite {'failed' if failed else 'skipped'}: {ids}"
        )

    def _wind_down(self, unit: Unit) -> None:
        if unit.awaits_cleanup and not unit.group:
            self._runner.clean_up(unit)
            return
        if all(member.status is not None for member in unit.group):
            for member in unit.group:
                if member.awaits_cleanup:
                    self._runner.clean_up(member)
        self._let_go(unit)

    def _let_go(self, unit: Unit) -> None:
        self._admission.release_locks(unit)
        for follower in unit.followers:
            follower.unmet_after.discard(unit)
            self._admission.offer(follower)
            if follower.at_gate and not follower.unmet_after:
                follower.at_gate = False
                self._runner.advance(follower)
        if unit.uses_paths:
            users = (member for member in unit.family.members if member.uses_paths)
            if all(user.status is not None and not user.awaits_cleanup for user in users):
                self._leasing.release_paths(unit.family)
