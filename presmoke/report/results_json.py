"""`report.json` of the whole run."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import asdict

from presmoke.causes.diagnosis import diagnose, signature_of
from presmoke.causes.groups import Cause, causes_of, headlines_of
from presmoke.model.events import CardChecked
from presmoke.model.outcome import InnerTests, Status
from presmoke.record.cost import Cost
from presmoke.record.evidence import explain_codes
from presmoke.record.journal import encode_json
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.report.card_leftovers import leftovers_on
from presmoke.report.devkit.results import Json, devkit_figures, devkit_header, devkit_row, step_row

REPORT_FORMAT = 1


def pretty(document: Json) -> Iterator[bytes]:
    """A report as indented JSON, in pieces. Its `results` may come from a generator."""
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
        "cann": record.fingerprint.cann,
        "shard": str(start.shard) if start.shard else None,
        **devkit_header(record),
        "elapsed_s": round(record.elapsed_s, 3),
        "results": (_result(record, result, causes.get(result)) for result in record.results),
        "cards": [_card(card, record) for card in record.cards.values()],
        **devkit_figures(record, summaries.working_cards(record), None),
        "warnings": record.warnings,
        "environment": start.environment,
        "causes": [_cause(cause) for cause in causes_of(record)],
        "cost": _cost(summaries.cost(record)),
    }


def _result(record: RunRecord, result: CaseResult, cause: str | None) -> Json:
    attempt, has_failed = result.deciding, result.status is Status.FAIL
    return {
        **devkit_row(record, result, attempt),
        "status": result.status.value,
        "reason": result.reason,
        "duration_s": round(result.duration_s, 6),
        "flaky": result.flaky,
        "needed_alone": result.needed_alone,
        "declared_flaky": result.case.flaky,
        "xfail": result.case.xfail,
        "setup": result.case.is_setup,
        "blame": result.blame,
        "evidence": result.evidence,
        "cause": cause,
        "reproduce": summaries.reproduce(record, result) if has_failed else None,
        "exec": summaries.exec_command(record, result) if has_failed else None,
        "fingerprint": signature_of(record, result),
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
        "steps": [step_row(step) for step in attempt.steps],
        "fingerprint": diagnose(record, attempt).signature if attempt.has_failed else None,
        "number": attempt.number,
        "purpose": attempt.purpose,
        "neighbours": attempt.had_neighbours,
        "alone": attempt.is_alone,
        "directory": files.directory,
        "log_file": summaries.log_of(attempt, record),
        "runtime_errors": explain_codes(attempt, record),
        "runtime_logs": files.runtime_logs if attempt.has_runtime_logs else None,
        "profile": files.profile if attempt.has_profile else None,
        "analysis": files.analysis if attempt.analysis else None,
        "findings": attempt.analysis.findings if attempt.analysis else (),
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
