"""A case's result in pytest's terms."""

import pytest

from presmoke.model.outcome import Status
from presmoke.pytest_plugin.reports import make_report, reports_ending_in
from presmoke.record.evidence import explain_codes
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report.excerpts import step_output
from presmoke.report.summaries import reproduce
from presmoke.util.text import printable

LOG_TAIL_BYTES = 8000
LOG_TAIL_LINES = 60


def reports_of(item: pytest.Item, result: CaseResult, record: RunRecord) -> list[pytest.TestReport]:
    failure = describe_failure(result, record) if result.status is Status.FAIL else None
    report = make_report(item.nodeid, item.location, "call", failure, duration=result.duration_s)
    if result.attempts:
        report.start, report.stop = result.attempts[0].steps[0].started, result.attempts[-1].ended
    if result.status is Status.SKIP:
        report.outcome = "skipped"
        report.longrepr = str(item.path), 1, f"Skipped: {printable(result.reason)}"
    return reports_ending_in(report)


def describe_failure(result: CaseResult, record: RunRecord) -> str:
    attempt = result.deciding
    if attempt is None:
        return printable(result.reason)
    step = attempt.steps[-1]
    lines = [
        f"{step.stage.value} stage: {result.reason}" + (f" (rc={step.rc})" if step.rc else ""),
        f"$ {step.command}",
        *step_output(record, attempt, step, 0, LOG_TAIL_BYTES).splitlines()[-LOG_TAIL_LINES:],
        "",
        *explain_codes(attempt, record),
        *filter(None, [result.evidence]),
        f"log: {record.directory / attempt.files.log}",
        f"reproduce: {reproduce(record, result)}",
    ]
    return printable("\n".join(lines))
