"""`results/report.json` of a card's directory. The run's own `report.json` has its fields too."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from presmoke.model.outcome import Ending, Status
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord, Step
from presmoke.report import summaries
from presmoke.util.text import iso_time

Json = dict[str, Any]


def directory_report(
    record: RunRecord, rows: Sequence[Json], cards: Sequence[CardRecord], host: str | None
) -> Json:
    """A directory's report in the script's format, in which paths are absolute."""
    statuses = [row["status"] for row in rows]
    return {
        **devkit_header(record),
        "results": rows,
        **devkit_figures(record, cards, host),
        "summary": {status.value: statuses.count(status.value) for status in Status},
        "virtual": record.is_virtual,
        "warnings": record.warnings,
    }


def devkit_row(
    record: RunRecord, result: CaseResult, attempt: Attempt | None, base: str = ""
) -> Json:
    """One attempt, or a case that had none. `base` goes before each path."""
    steps = attempt.steps if attempt else []
    failing = attempt.failing_step if attempt else None
    log = summaries.log_of(attempt, record)
    source = "case-runner" if result.case.is_runner else "case.toml"
    return {
        "example": result.case.id,
        "arch": record.start.plan.arch,
        "mode": result.case.mode,
        "status": ((attempt.status if attempt else None) or result.status).value,
        "reason": attempt.reason if attempt else result.reason,
        "failing_step": failing.command if failing else None,
        "rc": attempt.rc if attempt else None,
        "duration_s": round(attempt.duration_s, 6) if attempt else 0.0,
        "log_file": log and base + log,
        "stage_log_files": [base + path for path in stage_logs(attempt, record)],
        "source": "pytest" if record.start.options.is_pytest else source,
        "steps": [step_row(step) for step in steps],
    }


def stage_logs(attempt: Attempt | None, record: RunRecord) -> list[str]:
    if attempt is None or not summaries.log_of(attempt, record):
        return []
    return list(dict.fromkeys(attempt.files.stage_log(step.stage) for step in attempt.steps))


def devkit_figures(record: RunRecord, cards: Sequence[CardRecord], host: str | None) -> Json:
    use, slots = summaries.card_use(record, cards), summaries.slots_of(record, host)
    options = record.start.options
    return {
        "suggestions": record.start.plan.suggestions,
        "npu_stats": {
            "slots": use.slots,
            "queue_model": "pipeline",
            "idle_s": round(use.idle_s, 6),
            "busy_s": round(use.busy_s, 6),
            "max_slot_idle_s": round(use.max_slot_idle_s, 6),
            "max_slot_busy_s": round(use.max_slot_busy_s, 6),
            "utilization": round(use.utilization, 6),
        },
        "parallel_config": {
            "jobs": slots.jobs,
            "npu_slots": slots.npu_slots,
            "make_jobs": slots.make_jobs,
            "cpu_run_slots": slots.cpu_run_slots,
            "cpu_run_timeout": options.cpu_run_timeout,
            "werror": int(options.werror),
        },
    }


def devkit_header(record: RunRecord) -> Json:
    return {
        "host_arch": record.start.plan.arch,
        "modes": record.start.plan.modes,
        "started_at": iso_time(record.start.time),
        "finished_at": iso_time(record.ended),
    }


def step_row(step: Step) -> Json:
    end = step.end
    return {
        "command": step.command,
        "kind": step.stage,
        "rc": step.rc,
        "duration_s": step.duration_s,
        "wait_s": step.wait_s,
        "npu_slot": bool(step.cards),
        "timeout": end is not None and end.ending is Ending.TIMED_OUT,
        "started": step.started,
        "cpu_s": end.cpu_s if end else None,
        "peak_memory_kb": end.peak_memory_kb if end else None,
        "leftovers": end.leftovers if end else (),
        "signal": end.signal if end else None,
        "out_of_memory": end is not None and end.out_of_memory,
        "hints": end.hints if end else (),
        "hung": [asdict(process) for process in end.hung] if end else (),
    }
