"""`report.json`, for the whole run and for each card's directory."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import asdict

from presmoke.model.events import CardChecked
from presmoke.model.outcome import Ending, InnerTests, Status
from presmoke.record.cost import Cost
from presmoke.record.evidence import explain_codes
from presmoke.record.journal import encode_json
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord, Step
from presmoke.report import summaries
from presmoke.report.card_leftovers import leftovers_on
from presmoke.report.causes import Cause, causes_of, headlines_of
from presmoke.report.diagnosis import fingerprint
from presmoke.report.text import iso_time

REPORT_FORMAT = 1

Json = dict[str, Any]


def pretty(document: Json) -> Iterator[bytes]:
    """In pieces: its `results` are encoded one by one, and may come from a generator."""
    outline = _indented({**document, "results": []})
    before, opening, after = outline.partition(b'\n  "results": [')
    yield before + opening
    for number, row in enumerate(document["results"]):
        yield (b",\n    " if number else b"\n    ") + _indented(row).replace(b"\n", b"\n    ")
    yield b"\n  " + after + b"\n"


def _indented(value: Json) -> bytes:
    return msgspec.json.format(encode_json(value), indent=2)


def run_report(record: RunRecord) -> Iterator[bytes]:
    return pretty(_run(record))


def _run(record: RunRecord) -> Json:
    start = record.start
    causes = headlines_of(record)
    return {
        "format": REPORT_FORMAT,
        "verdict": record.verdict.value,
        "exit_code": record.exit_code,
        "summary": record.counts,
        "partial": summaries.ended_early(record),
        "problems": record.problems,
        "virtual": record.is_virtual,
        "dry_run": start.options.dry_run,
        "run_id": start.run_id,
        "version": start.version,
        "arch": start.plan.arch,
        "commit": start.commit,
        "shard": str(start.shard) if start.shard else None,
        **_legacy_header(record),
        "elapsed_s": round(record.elapsed_s, 3),
        "results": (_result(record, result, causes.get(result)) for result in record.results),
        "cards": [_card(card, record) for card in record.cards.values()],
        **legacy_figures(record, summaries.working_cards(record), None),
        "warnings": record.warnings,
        "environment": start.environment,
        "causes": [_cause(cause) for cause in causes_of(record)],
        "cost": _cost(summaries.cost(record)),
    }


def directory_report(
    record: RunRecord, rows: Sequence[Json], cards: Sequence[CardRecord], host: str | None
) -> Json:
    """The shell script's format, in which paths are absolute."""
    statuses = [row["status"] for row in rows]
    return {
        **_legacy_header(record),
        "results": rows,
        **legacy_figures(record, cards, host),
        "summary": {status.value: statuses.count(status.value) for status in Status},
        "virtual": record.is_virtual,
        "warnings": record.warnings,
        "format": REPORT_FORMAT,
    }


def legacy_row(
    record: RunRecord, result: CaseResult, attempt: Attempt | None, base: str = ""
) -> Json:
    """One attempt, or a case that had none. `base` goes before each path."""
    steps = attempt.steps if attempt else []
    failing = attempt.failing_step if attempt else None
    return {
        "example": result.case.id,
        "arch": record.start.plan.arch,
        "mode": result.case.mode,
        "status": ((attempt.status if attempt else None) or result.status).value,
        "reason": attempt.reason if attempt else result.reason,
        "failing_step": failing.command if failing else None,
        "rc": attempt.rc if attempt else None,
        "duration_s": round(attempt.duration_s, 6) if attempt else 0.0,
        "log_file": base + attempt.files.log if attempt else None,
        "stage_log_files": [base + log for log in stage_logs(attempt)] if attempt else [],
        "source": "case-runner" if result.case.is_runner else "case.toml",
        "steps": [_step(step) for step in steps],
    }


def stage_logs(attempt: Attempt) -> list[str]:
    return list(dict.fromkeys(attempt.files.stage_log(step.stage) for step in attempt.steps))


def legacy_figures(record: RunRecord, cards: Sequence[CardRecord], host: str | None) -> Json:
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


def _legacy_header(record: RunRecord) -> Json:
    return {
        "host_arch": record.start.plan.arch,
        "modes": record.start.plan.modes,
        "started_at": iso_time(record.start.time),
        "finished_at": iso_time(record.ended),
    }


def _result(record: RunRecord, result: CaseResult, cause: str | None) -> Json:
    attempt = result.deciding
    return {
        **legacy_row(record, result, attempt),
        "status": result.status.value,
        "reason": result.reason,
        "duration_s": round(result.duration_s, 6),
        "flaky": result.flaky,
        "blame": result.blame,
        "evidence": result.evidence,
        "cause": cause,
        "reproduce": summaries.reproduce(record, result) if result.status is Status.FAIL else None,
        "fingerprint": fingerprint(record, result),
        "origin": result.origin,
        "tests": _tests(attempt.tests if attempt else None),
        "kernels": attempt.analysis.kernels if attempt and attempt.analysis else (),
        "tags": result.case.tags,
        "profiles": [attempt.files.profile for attempt in result.attempts if attempt.has_profile],
        "attempts": [_attempt(record, attempt) for attempt in result.attempts],
    }


def _tests(tests: InnerTests | None) -> Json | None:
    if tests is None or tests.problem:
        return None
    return {"passed": tests.passed, "failed": tests.failed, "skipped": tests.skipped}


def _attempt(record: RunRecord, attempt: Attempt) -> Json:
    files = attempt.files
    return {
        "host": attempt.host,
        "cards": attempt.cards,
        "status": attempt.status,
        "reason": attempt.reason,
        "steps": [_step(step) for step in attempt.steps],
        "number": attempt.number,
        "purpose": attempt.purpose,
        "directory": files.directory,
        "log_file": files.log,
        "runtime_errors": explain_codes(attempt, record),
        "runtime_logs": files.runtime_logs if attempt.has_runtime_logs else None,
        "profile": files.profile if attempt.has_profile else None,
        "analysis": files.analysis if attempt.analysis else None,
        "findings": attempt.analysis.findings if attempt.analysis else (),
    }


def _step(step: Step) -> Json:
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


def _card(card: CardRecord, record: RunRecord) -> Json:
    left = leftovers_on(card, record)
    return {
        "host": card.host,
        "id": card.card.id,
        "virtual": card.card.virtual,
        "state": card.state,
        "busy_s": round(card.busy_s, 6),
        "evidence": card.evidence,
        "name": card.card.name,
        "health": card.card.health,
        "spare": card.card.spare,
        "passed": card.passed,
        "failed": card.failed,
        "memory_left_mb": left.memory_mb if left else None,
        "pids_left": left.pids if left else None,
        "checks": [_check(check) for check in card.checks],
        "victims": [_case(result) for result in card.victims],
    }


def _check(check: CardChecked) -> Json:
    return {
        "kind": check.kind,
        "example": check.case.id if check.case else None,
        "status": check.status,
        "reason": check.reason,
        "duration_s": round(check.duration_s, 6),
        "log_file": check.log_file or None,
    }


def _case(result: CaseResult) -> Json:
    return {"example": result.case.id, "mode": result.case.mode}


def _cause(cause: Cause) -> Json:
    return {
        "error": cause.headline,
        "stage": cause.stage or None,
        "cases": [_case(result) for result in cause.headlines],
    }


def _cost(cost: Cost) -> Json:
    dearest = [{**_case(result), **asdict(share)} for result, share in cost.dearest]
    return {**asdict(cost), "dearest": dearest}
