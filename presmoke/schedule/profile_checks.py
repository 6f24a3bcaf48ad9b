"""Hold back the pass of a case until its profile has been looked at."""

from typing import Protocol

from presmoke.blame.judge import Judge
from presmoke.blame.result import Opinion, Result
from presmoke.model.case import Case, CaseKey
from presmoke.model.outcome import Reason, Status
from presmoke.schedule.case_run import CaseRun


class PassReviewer(Protocol):
    def wants(self, case: Case) -> bool:
        """Whether each pass of the case must wait for `review`."""

    def review(self, key: CaseKey, attempt: int) -> Opinion | str:
        """Called once the attempt's profile is analysed. A text says why the case is too slow."""


class ProfileChecks:
    def __init__(self, reviewer: PassReviewer | None, judge: Judge) -> None:
        self._reviewer = reviewer
        self._judge = judge
        self._objections: dict[CaseRun, Result] = {}
        self.pending: dict[CaseRun, dict[int, str | None]] = {}
        """The passing attempts that wait for their analysis, each with its host."""

    def note_pass(self, run: CaseRun) -> None:
        if self._reviewer and not run.case.is_setup and self._reviewer.wants(run.case):
            self.pending.setdefault(run, {})[run.attempts] = run.host

    def note_analysed(self, run: CaseRun, attempt: int) -> None:
        if self._reviewer and self._take(run, attempt):
            opinion = self._reviewer.review(run.case.key, attempt)
            if isinstance(opinion, str):
                self._objections[run] = Result(Status.FAIL, Reason.SLOWER, opinion, attempt=attempt)
            elif opinion is Opinion.RUN_AGAIN:
                self._judge.run_again(run.info)

    def lose_host(self, host: str) -> None:
        for run, attempts in list(self.pending.items()):
            for attempt in [attempt for attempt, where in attempts.items() if where == host]:
                self._take(run, attempt)
                self._judge.run_again(run.info)

    def apply(self, run: CaseRun, outcome: Result) -> Result | None:
        """The outcome that counts, or None while that is not known."""
        if outcome.status is not Status.PASS:
            return outcome
        return None if run in self.pending else self._objections.pop(run, outcome)

    def _take(self, run: CaseRun, attempt: int) -> bool:
        if attempt not in self.pending.get(run, ()):
            return False
        del self.pending[run][attempt]
        if not self.pending[run]:
            del self.pending[run]
        return run.outcome is None
