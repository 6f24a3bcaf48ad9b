"""`ALL_CASE_TIMINGS.tsv` and `FAILURES.tsv`. Our columns follow the shell script's."""

from collections.abc import Iterable, Sequence

from presmoke.model.outcome import Status
from presmoke.record.run import Attempt, CaseResult, RunRecord, Step
from presmoke.report import summaries
from presmoke.report.devkit.results import stage_logs
from presmoke.util.text import table_cell

TIMINGS_COLUMNS = (
    *("run", "example", "arch", "mode", "status", "rc", "duration_s", "npu_wait_s", "reason"),
    *("failing_step", "steps", "commands", "log_file", "stage_log_files"),
    *("attempts", "cards", "flaky", "blame", "virtual"),
)
FAILURES_COLUMNS = (
    *("example", "first_status", "first_reason", "first_rc", "first_duration_s"),
    *("first_failing_step", "retry_results", "mode", "final_status", "blame", "virtual"),
)


def timings_table(record: RunRecord) -> str:
    """A row for each case, with its final outcome."""
    run, arch, virtual = (
        summaries.primary_run(record),
        record.start.plan.arch,
        int(record.is_virtual),
    )
    rows = []
    for result in record.results:
        attempt, steps = result.deciding, _latest_steps(result)
        failing = attempt.failing_step if attempt else None
        log, logs = summaries.log_of(attempt, record), stage_logs(attempt, record)
        row = (
            *(run, result.case.id, arch, result.case.mode, result.status.value),
            attempt.rc if attempt else None,
            f"{result.duration_s:.3f}",
            f"{sum(step.wait_s for step in steps):.3f}",
            result.reason,
            failing.command if failing else None,
            "; ".join(map(_step_summary, steps)),
            " && ".join(step.command for step in steps),
            log and f"{record.directory}/{log}",
            ";".join(f"{record.directory}/{log}" for log in logs),
            len(result.attempts),
            _cards(attempt) if attempt else None,
            *(int(result.flaky), result.blame, virtual),
        )
        rows.append(row)
    return _table(TIMINGS_COLUMNS, rows)


def failures_table(record: RunRecord) -> str:
    """A row for each case that failed, also if it passed later."""
    rows = []
    for result in record.results:
        if result.status is Status.FAIL or result.flaky:
            first: tuple[object, ...] = (result.status.value, result.reason, None, "0.000", None)
            # A set-up has a first attempt on each host, and the row is about one that went wrong.
            attempts = [a for a in result.attempts if a.went_wrong or not result.case.is_setup]
            if attempts and (attempt := attempts[0]).status:
                command = attempt.failing_step.command if attempt.failing_step else None
                seconds = f"{attempt.duration_s:.3f}"
                first = attempt.status.value, attempt.reason, attempt.rc, seconds, command
            retries = " | ".join(map(_retry_summary, summaries.retries_of(result)))
            final = result.case.mode, result.status.value, result.blame, int(record.is_virtual)
            rows.append((result.case.id, *first, retries, *final))
    return _table(FAILURES_COLUMNS, rows)


def _latest_steps(result: CaseResult) -> list[Step]:
    """The deciding attempt's stages, after the build that it took over."""
    if result.deciding is None:
        return []
    own = result.deciding.steps
    earlier = result.attempts[0].steps
    stages = [step.stage for step in earlier]
    return earlier[: stages.index(own[0].stage)] + own if own[0].stage in stages else own


def _step_summary(step: Step) -> str:
    text = f"{step.stage.value}:{step.duration_s:.3f}s"
    if step.cards:
        text += f"/npu/wait={step.wait_s:.3f}s"
    return text if step.rc == 0 else f"{text}/rc={step.rc}"


def _retry_summary(attempt: Attempt) -> str:
    status = attempt.status.value if attempt.status else ""
    return (
        f"{attempt.files.directory}:card={_cards(attempt)}:status={status}"
        f":reason={attempt.reason}:rc={attempt.rc}:duration={attempt.duration_s:.1f}"
    )


def _cards(attempt: Attempt) -> str:
    return ",".join(map(str, attempt.cards))


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join("\t".join(map(table_cell, row)) + "\n" for row in (columns, *rows))
