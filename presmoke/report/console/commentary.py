"""The lines that a run prints as it goes."""

from collections.abc import Iterator

from presmoke.causes.diagnosis import diagnose, failing_attempt
from presmoke.causes.groups import cause_key
from presmoke.model.events import (
    AttemptFinished,
    CardChecked,
    CardQuarantined,
    CaseFinished,
    Event,
    RunStopped,
    StageStarted,
    Waiting,
)
from presmoke.model.outcome import SPOILED_BY_OTHERS, Purpose, Reason, Status
from presmoke.record.fold import RecordBuilder
from presmoke.record.run import Attempt, CaseResult
from presmoke.report import summaries
from presmoke.report.console.output import Line, Span
from presmoke.report.console.progress import STATUS_STYLES, Running, RunProgress
from presmoke.report.excerpts import Quote, quote_failure
from presmoke.util.text import abridged, count, duration

TAIL_LINES = 10
VERBOSE_TAIL_LINES = 40
NAMED_IN_A_HEARTBEAT = 3
SETTLING_S = 0.1
"""A failed attempt waits this long for its case's verdict, so that one line can tell both."""


class Commentary:
    def __init__(
        self, builder: RecordBuilder, progress: RunProgress, verbose: bool, quiet: bool
    ) -> None:
        self._results, self._record = builder.results, builder.record
        self._progress = progress
        self._verbose, self._quiet = verbose, quiet
        self._unsettled: dict[CaseResult, Attempt] = {}
        self._shown_errors: dict[tuple[str, str], CaseResult] = {}

    def opening(self) -> Line:
        record = self._record
        cards = (
            f"cards {summaries.card_list(record)}" if summaries.card_list(record) else "no cards"
        )
        about = f"{record.start.project_root}, {count(len(record.results), 'case')}, {cards}"
        return [Span("presmoke: ", "bold"), about, " (virtual)" if record.is_virtual else ""]

    def on(self, event: Event) -> Iterator[Line]:
        match event:
            case StageStarted():
                if self._unsettled:
                    yield from self._failed_try(self._results[event.key])
                if self._verbose:
                    running = self._progress.running[event.key]
                    yield [_word("START", "dim"), self._describe(running)]
            case AttemptFinished():
                result = self._results[event.key]
                attempt = next(a for a in reversed(result.attempts) if a.number == event.attempt)
                if attempt.purpose is Purpose.SECOND_CARD or attempt.kind in SPOILED_BY_OTHERS:
                    yield from () if self._quiet else [self._aside(result, attempt)]
                elif event.status is Status.FAIL:
                    self._unsettled[result] = attempt
            case CaseFinished():
                yield from self._verdict(self._results[event.key])
            case CardQuarantined():
                card = summaries.place(self._record, event.host, [event.card])
                yield [Span(f"{card} quarantined: ", "bold red"), event.evidence]
            case CardChecked() if self._verbose:
                card = summaries.place(self._record, event.host, [event.card])
                bracket = Span(f"[{duration(event.duration_s):>8}] ", "dim")
                yield [
                    _word("CHECK", "cyan"),
                    bracket,
                    f"{card}: {summaries.describe_check(event)}",
                ]
            case Waiting():
                yield [Span("waiting", "yellow"), f" for {event.resource}, held by {event.holder}"]
            case RunStopped():
                yield [Span("stopping: ", "bold red"), event.reason]

    def overdue(self, now: float) -> Iterator[Line]:
        """The failed attempts whose cases are still undecided."""
        for result, attempt in list(self._unsettled.items()):
            if now - attempt.ended >= SETTLING_S:
                yield from self._failed_try(result)

    def slow_stages(self, now: float, slow_after: float) -> Iterator[Line]:
        """A line for each slow stage, and again each time that its age has doubled."""
        for running in self._progress.running.values():
            if now - running.start.time >= (age := slow_after * 2**running.notices):
                running.notices += 1
                bracket = f"[>{duration(age):>7}] "
                yield [_word("SLOW", "yellow"), Span(bracket, "dim"), self._describe(running)]

    def heartbeat(self, now: float) -> Line:
        oldest = sorted(self._progress.running.values(), key=lambda running: running.start.time)
        named = [
            f"{self._describe(running)} for {duration(now - running.start.time)}"
            for running in oldest
        ]
        doing = "; ".join(abridged(named, NAMED_IN_A_HEARTBEAT)) or "nothing is running"
        return [_word("...", "dim"), *self._progress.line(now), f"; {doing}"]

    def _verdict(self, result: CaseResult) -> Iterator[Line]:
        if result.status is Status.FAIL and self._unsettled.get(result) is result.deciding:
            self._unsettled.pop(result, None)
        yield from self._failed_try(result)
        if self._quiet and result.status is not Status.FAIL:
            return
        word, style = result.status.value, STATUS_STYLES[result.status]
        attempt = failing_attempt(result) if result.status is Status.FAIL else None
        remark = self._what_happened(attempt) if attempt else result.reason
        if result.flaky and result.deciding:
            style, remark = "yellow", f"flaky, passed on try {result.deciding.number}"
        total = str(self._progress.total)
        seconds = sum(step.duration_s for each in result.attempts for step in each.steps)
        counters = f"[{duration(seconds):>8}] ({self._progress.done:{len(total)}}/{total}) "
        yield [_word(word, style), Span(counters, "dim"), *_about(result, remark)]
        if attempt:
            yield from self._log(result, attempt)

    def _aside(self, result: CaseResult, attempt: Attempt) -> Line:
        """The line for an attempt that decides nothing about its case."""
        word, remark = "AGAIN", attempt.reason
        if attempt.purpose is Purpose.SECOND_CARD:
            where = summaries.place(self._record, attempt.host, attempt.cards)
            outcome = "passes" if attempt.status is Status.PASS else "has no result"
            outcome = "fails" if attempt.went_wrong else outcome
            word, remark = (
                "CHECK",
                f"to test the card, tried again{where and f' on {where}'}: it {outcome}",
            )
        bracket = f"[{duration(attempt.steps[-1].duration_s):>8}] "
        return [_word(word, "cyan"), Span(bracket, "dim"), f"{result.case.label}: {remark}"]

    def _failed_try(self, result: CaseResult) -> Iterator[Line]:
        attempt = self._unsettled.pop(result, None)
        if attempt and attempt.went_wrong:
            bracket = f"[{duration(attempt.steps[-1].duration_s):>8}] "
            about = _about(result, self._what_happened(attempt))
            yield [_word(f"TRY {attempt.number}", "yellow"), Span(bracket, "dim"), *about]
            yield from self._log(result, attempt)

    def _log(self, result: CaseResult, attempt: Attempt) -> Iterator[Line]:
        """The end of a failed attempt's log and its cause, unless that cause has been shown."""
        if not attempt.went_wrong:
            return
        key = cause_key(self._record, result, attempt)
        first = self._shown_errors.get(key)
        if first is None or self._verbose:
            self._shown_errors.setdefault(key, result)
            tail = VERBOSE_TAIL_LINES if self._verbose else TAIL_LINES
            yield from log_lines(quote_failure(self._record, attempt, 0, tail))
        elif first is not result:
            headline = diagnose(self._record, attempt).headline
            yield [Span(f"      like {first.case.label}: ", "dim"), headline]

    def _what_happened(self, attempt: Attempt) -> str:
        step = attempt.steps[-1]
        code = f" {step.rc}" if attempt.kind is Reason.NONZERO_RC else ""
        where = summaries.place(self._record, attempt.host, step.cards)
        return f"{attempt.reason}{code} in {step.stage.value}{where and f' on {where}'}"

    def _describe(self, running: Running) -> str:
        where = summaries.place(self._record, running.start.host, running.start.cards)
        return f"{running.label}: {running.start.stage.value}{where and f' on {where}'}"


def log_lines(quotes: list[Quote], mark: str = " ") -> Iterator[Line]:
    """Quoted lines of a log. The cause is red, with `mark` in its margin."""
    for text, is_cause in quotes:
        margin = f"    {mark if is_cause else ' '} | "
        yield [Span(margin, "dim"), Span(text.expandtabs(4), "red" if is_cause else "")]


def _word(word: str, style: str) -> Span:
    return Span(f"{word:>5} ", style)


def _about(result: CaseResult, remark: str) -> Line:
    is_bad = result.status is Status.FAIL
    kind = " (set-up)" if result.case.is_setup else ""
    return [
        Span(result.case.label, "bold" if is_bad else ""),
        kind,
        f": {remark}" if remark else "",
    ]
