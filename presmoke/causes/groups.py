"""Group failures by their cause, so that one broken header shows once."""

from msgspec import Struct

from presmoke.causes.diagnosis import diagnose, failing_attempt
from presmoke.causes.error import Scope
from presmoke.model.outcome import Blame, Reason
from presmoke.record.run import Attempt, CaseResult, RunRecord


class Cause(Struct, eq=False):
    stage: str
    """Empty for cases that failed without running."""
    headlines: dict[CaseResult, str] = {}
    """The headline of each case that has this cause, the new failures first."""

    @property
    def results(self) -> list[CaseResult]:
        return list(self.headlines)

    @property
    def first(self) -> CaseResult:
        return next(iter(self.headlines))

    @property
    def headline(self) -> str:
        return self.headlines[self.first]

    @property
    def blame(self) -> Blame:
        """The blame that all its cases share, or None."""
        blames = {result.blame for result in self.headlines}
        return blames.pop() if len(blames) == 1 else None


def causes_of(record: RunRecord) -> list[Cause]:
    """The causes of a run's failures: those with a new failure first, and then the widest."""
    causes: dict[tuple[str, str], Cause] = {}
    for result in sorted(record.failures, key=_novelty):
        stage, key = "", (result.case.label if result.kind is Reason.SLOWER else "", result.reason)
        if attempt := failing_attempt(result):
            stage, key = attempt.steps[-1].stage.value, cause_key(record, result, attempt)
        causes.setdefault(key, Cause(stage)).headlines[result] = headline_of(record, result)
    return sorted(causes.values(), key=lambda cause: (_novelty(cause.first), -len(cause.headlines)))


def cause_key(record: RunRecord, result: CaseResult, attempt: Attempt) -> tuple[str, str]:
    """Failed attempts have one cause if their keys are equal."""
    diagnosis, case = diagnose(record, attempt), result.case
    among = {Scope.CASE: case.label, Scope.SAMPLE: case.id.partition("[")[0], Scope.RUN: ""}
    return among[diagnosis.scope], f"{attempt.steps[-1].stage.value} {diagnosis.key}"


def headline_of(record: RunRecord, result: CaseResult) -> str:
    attempt = failing_attempt(result)
    return diagnose(record, attempt).headline if attempt else result.reason


def headlines_of(record: RunRecord) -> dict[CaseResult, str]:
    """The headline of each failure, also of the known ones that were let through."""
    return {r: headline_of(record, r) for r in (*record.failures, *let_through(record))}


def let_through(record: RunRecord) -> list[CaseResult]:
    return [result for result in record.results if result.kind is Reason.KNOWN_FAILURE]


def _novelty(result: CaseResult) -> int:
    return ("new", None, "known").index(result.origin)
