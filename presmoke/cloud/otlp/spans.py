"""A run as one trace: the run, its cases, their attempts and their stages."""

import os
from collections.abc import Iterator, Mapping

from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from presmoke.cloud.otlp.attributes import attributes, nanoseconds
from presmoke.model.outcome import Status
from presmoke.record.run import Attempt, CaseResult, RunRecord, Step
from presmoke.util.text import one_line


def spans_of(record: RunRecord) -> Iterator[Span]:
    """Commands and output stay out: a receiver is not where people expect to find them."""
    start = record.start
    outcome = "success" if record.verdict is Status.PASS else "failure"
    facts = {
        "test.suite.name": os.path.basename(start.project_root),
        "test.suite.run.status": "aborted" if record.is_partial else outcome,
        "vcs.ref.head.revision": start.commit,
        "process.exit.code": record.exit_code,
        "presmoke.run.id": start.run_id,
        "presmoke.job": start.environment.job,
    }
    run = _span(None, "presmoke run", start.time, record.ended, facts)
    failed = [f"{len(record.failures)} failed"] if record.failures else []
    _judge(run, record.verdict, "; ".join(failed + record.problems))
    for card in record.cards.values():
        if card.quarantined_at is not None:
            which = {"presmoke.host": card.host, "presmoke.card": card.card.id}
            run.events.add(
                name="card quarantined",
                time_unix_nano=nanoseconds(card.quarantined_at),
                attributes=attributes({**which, "presmoke.evidence": card.evidence}),
            )
    yield run
    for result in record.results:
        yield from _case_spans(run, result, start.time)


def _case_spans(run: Span, result: CaseResult, run_began: float) -> Iterator[Span]:
    facts = {
        "test.case.name": result.case.id,
        "test.case.result.status": result.status.value.lower(),
        "presmoke.mode": result.case.mode,
        "presmoke.reason": result.reason,
        "presmoke.flaky": result.flaky,
        "presmoke.blame": result.blame,
        "presmoke.tags": result.case.tags,
    }
    began = min((attempt.steps[0].started for attempt in result.attempts), default=run_began)
    ended = max((attempt.ended for attempt in result.attempts), default=run_began)
    case = _span(run, result.case.label, began, ended, facts)
    _judge(case, result.status, result.reason)
    yield case
    for attempt in result.attempts:
        yield from _attempt_spans(case, attempt)


def _attempt_spans(case: Span, attempt: Attempt) -> Iterator[Span]:
    facts = {
        "presmoke.attempt": attempt.number,
        "presmoke.purpose": attempt.purpose.value,
        "presmoke.host": attempt.host,
        "presmoke.cards": attempt.cards,
    }
    span = _span(case, "attempt", attempt.steps[0].started, attempt.ended, facts)
    _judge(span, attempt.status, attempt.reason)
    yield span
    for step in attempt.steps:
        ended = step.end.time if step.end else attempt.ended
        stage = _span(span, step.stage.value, step.started, ended, _stage_facts(step))
        if step is attempt.failing_step:
            _judge(stage, Status.FAIL, attempt.reason)
        yield stage


def _stage_facts(step: Step) -> dict[str, object]:
    return {
        "process.exit.code": step.rc,
        "presmoke.cards": step.cards,
        "presmoke.wait_s": step.wait_s if step.cards else None,
        "presmoke.runtime_errors": step.end.codes if step.end else None,
    }


def _span(
    parent: Span | None, name: str, began: float, ended: float, facts: Mapping[str, object]
) -> Span:
    return Span(
        trace_id=parent.trace_id if parent else os.urandom(16),
        span_id=os.urandom(8),
        parent_span_id=parent.span_id if parent else b"",
        name=one_line(name),
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=nanoseconds(began),
        end_time_unix_nano=nanoseconds(max(began, ended)),
        attributes=attributes(facts),
    )


def _judge(span: Span, status: Status | None, reason: str) -> None:
    if status is Status.PASS:
        span.status.code = trace_pb2.Status.STATUS_CODE_OK
    elif status is Status.FAIL:
        span.status.code = trace_pb2.Status.STATUS_CODE_ERROR
        span.status.message = one_line(reason)
