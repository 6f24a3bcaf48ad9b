"""A run as templates see it.

Teams' templates depend on these names, so none is removed or changes its meaning, whatever becomes
of RunRecord. Values from `presmoke.model` are a stored format, which only gains fields.
"""

from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from presmoke.model.card import Card, HostInfo
from presmoke.model.case import Stage
from presmoke.model.events import (
    CardChecked,
    Event,
    RunStarted,
    RunStopped,
    Sampled,
    SnapshotTaken,
    StageFinished,
)
from presmoke.model.layout import AttemptFiles
from presmoke.model.outcome import Blame, InnerTests, Purpose, Status
from presmoke.model.plan import PlannedCase
from presmoke.model.profile import ProfileSummary
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord
from presmoke.report.causes import Cause


class StepView(Struct, frozen=True, eq=False):
    stage: Stage
    command: str
    started: float
    cards: tuple[int, ...]
    end: StageFinished | None
    rc: int | None
    duration_s: float
    wait_s: float


class AttemptView(Struct, frozen=True, eq=False):
    number: int
    host: str
    purpose: Purpose
    files: AttemptFiles
    cards: tuple[int, ...]
    status: Status | None
    reason: str
    went_wrong: bool
    rc: int | None
    codes: list[str]
    ended: float
    duration_s: float
    has_profile: bool
    has_runtime_logs: bool
    analysis: ProfileSummary | None
    tests: InnerTests | None
    steps: list[StepView]
    failing_step: StepView | None


class ResultView(Struct, frozen=True, eq=False):
    case: PlannedCase
    is_final: bool
    status: Status
    reason: str
    flaky: bool
    blame: Blame
    evidence: str
    origin: str | None
    duration_s: float
    attempts: list[AttemptView]
    deciding: AttemptView | None


class CardView(Struct, frozen=True, eq=False):
    host: str
    card: Card
    state: str
    evidence: str
    quarantined_at: float | None
    busy_s: float
    passed: int
    failed: int
    checks: list[CardChecked]
    victims: list[ResultView]


class CauseView(Struct, frozen=True, eq=False):
    headline: str
    stage: str
    blame: Blame
    first: ResultView
    results: list[ResultView]
    headlines: dict[ResultView, str]


class RunView(Struct, frozen=True, eq=False):
    directory: Path
    start: RunStarted
    verdict: Status
    exit_code: int
    counts: dict[str, int]
    problems: list[str]
    warnings: list[str]
    has_finished: bool
    is_partial: bool
    is_virtual: bool
    nothing_ran: bool
    elapsed_s: float
    ended: float
    hosts: dict[str, HostInfo]
    events: list[Event]
    snapshots: list[SnapshotTaken]
    samples: list[Sampled]
    stops: list[RunStopped]
    results: list[ResultView]
    failures: list[ResultView]
    flaky: list[ResultView]
    cards: dict[tuple[str, int], CardView]


class Views:
    """The views of one record, and the way back from a view that a template passes in."""

    def __init__(self, record: RunRecord) -> None:
        self.attempts = {a: _attempt(a) for result in record.results for a in result.attempts}
        self.results = {result: self._result(result) for result in record.results}
        self.attempt_behind = {view: attempt for attempt, view in self.attempts.items()}
        self.result_behind = {view: result for result, view in self.results.items()}
        self.run = _copy(
            RunView,
            record,
            results=self._all(record.results),
            failures=self._all(record.failures),
            flaky=self._all(record.flaky),
            cards={key: self._card(card) for key, card in record.cards.items()},
        )

    def cause(self, cause: Cause) -> CauseView:
        headlines = {self.results[result]: line for result, line in cause.headlines.items()}
        first, results = self.results[cause.first], list(headlines)
        return _copy(CauseView, cause, first=first, results=results, headlines=headlines)

    def _result(self, result: CaseResult) -> ResultView:
        attempts = [self.attempts[attempt] for attempt in result.attempts]
        deciding = self.attempts[result.deciding] if result.deciding else None
        return _copy(ResultView, result, attempts=attempts, deciding=deciding)

    def _card(self, card: CardRecord) -> CardView:
        return _copy(CardView, card, victims=self._all(card.victims))

    def _all(self, results: list[CaseResult]) -> list[ResultView]:
        return [self.results[result] for result in results]


def _attempt(attempt: Attempt) -> AttemptView:
    steps = [_copy(StepView, step) for step in attempt.steps]
    failing_step = steps[-1] if attempt.failing_step else None
    return _copy(AttemptView, attempt, steps=steps, failing_step=failing_step)


_View = TypeVar("_View", bound=Struct)


def _copy(view: type[_View], source: object, **given: object) -> _View:
    """A field that is not given has the value of the source's attribute of the same name."""
    fields = view.__struct_fields__
    return view(*[given[name] if name in given else getattr(source, name) for name in fields])
