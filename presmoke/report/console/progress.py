"""How far a run has come, and how long the rest may take."""

from collections import Counter

from msgspec import Struct

from presmoke.model.case import CaseKey, Stage
from presmoke.model.events import (
    AttemptFinished,
    CaseFinished,
    CaseReopened,
    Event,
    StageFinished,
    StageStarted,
)
from presmoke.model.outcome import Status
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report.console.output import Line, Span
from presmoke.util.text import duration

STATUS_STYLES = {Status.PASS: "green", Status.FAIL: "bold red", Status.SKIP: "yellow"}


class Running(Struct):
    start: StageStarted
    label: str
    notices: int = 0
    """How many SLOW lines the stage has had."""


class RunProgress:
    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self.running: dict[CaseKey, Running] = {}
        self._labels = {result.case.key: result.case.label for result in record.results}
        self._ended = {r.case.key: r.status for r in record.results if r.is_final}
        self._estimate: tuple[float, float | None] = (0.0, None)

    @property
    def done(self) -> int:
        return len(self._ended)

    @property
    def total(self) -> int:
        return len(self._labels)

    def note(self, event: Event) -> None:
        match event:
            case StageStarted():
                key = event.key
                self.running[key] = Running(event, self._labels[key])
            case StageFinished() | AttemptFinished():
                self.running.pop(event.key, None)
            case CaseFinished():
                self._ended[event.key] = event.status
            case CaseReopened():
                self._ended.pop(event.key, None)

    def line(self, now: float) -> Line:
        """The progress, such as: 12/40 in 31.0s, about 1m 10s left: 11 passed, 1 failed."""
        elapsed = self.record.elapsed_s + max(0.0, now - self.record.ended)
        parts: list[Span | str] = [Span(f"{self.done}/{self.total}", "bold")]
        parts.append(f" in {_roughly(elapsed)}")
        if now - self._estimate[0] >= 1:
            self._estimate = now, seconds_left(self.record, now)
        if (left := self._estimate[1]) is not None:
            parts.append(f", about {_roughly(max(1.0, left))} left")
        tally = Counter(self._ended.values())
        parts += [": ", Span(f"{tally[Status.PASS]} passed", STATUS_STYLES[Status.PASS])]
        for status, word in ((Status.FAIL, "failed"), (Status.SKIP, "skipped")):
            if tally[status]:
                parts += [", ", Span(f"{tally[status]} {word}", STATUS_STYLES[status])]
        return parts


def seconds_left(record: RunRecord, now: float) -> float | None:
    """Estimate the rest of the run from cards, slots and the longest case. None without history."""
    known = [r.case for r in record.results if r.case.expected_s is not None]
    if not known or not record.hosts:
        return None
    usual_total = sum(case.expected_s or 0 for case in known) / len(known)
    usual_run = sum(case.expected_run_s or 0 for case in known) / len(known)
    on_cards = on_cpus = off_cards = longest = 0.0
    for result in (result for result in record.results if not result.is_final):
        case = result.case
        is_known = case.expected_s is not None
        run = case.expected_run_s or 0 if is_known else usual_run
        rest = (case.expected_s or 0 if is_known else usual_total) - run
        run, rest = _still_to_do(result, run * record.start.options.repeat, rest, now)
        on_cards += run if case.mode == "npu" else 0
        on_cpus += run if case.mode != "npu" else 0
        off_cards += rest
        longest = max(longest, run + rest)
    hosts = list(record.hosts.values())
    cards = sum(c.state == "ok" and not c.card.spare for c in list(record.cards.values()))
    return max(
        longest,
        on_cards / max(1, cards * hosts[0].slots.npu_slots),
        on_cpus / max(1, sum(host.slots.cpu_run_slots for host in hosts)),
        off_cards / max(1, sum(host.slots.builds for host in hosts)),
    )


def _still_to_do(result: CaseResult, run: float, rest: float, now: float) -> tuple[float, float]:
    for attempt in result.attempts:
        for step in attempt.steps:
            spent = step.duration_s if step.end or attempt.status else now - step.started
            if step.stage is Stage.RUN:
                run -= 0 if attempt.status is Status.FAIL else spent
            else:
                rest -= spent
    return max(0.0, run), max(0.0, rest)


def _roughly(seconds: float) -> str:
    return f"{seconds:.0f}s" if seconds < 59.5 else duration(max(60, seconds))
