"""Decide from its finished stages how an attempt went."""

from collections.abc import Collection, Mapping

from presmoke.faults.result import Result
from presmoke.model.case import Case, Stage
from presmoke.model.events import StageFinished
from presmoke.model.outcome import SKIP_EXIT_CODE, CodeGroup, Ending, Reason, Sign, Status

Stages = Mapping[Stage, StageFinished]


def classify(case: Case, latest: StageFinished, stages: Stages, is_last: bool) -> Result | None:
    """None while the attempt goes on. `stages` has the latest run of each, `latest` included."""
    result = _ended_early(case, latest) or (_completed(case, latest, stages) if is_last else None)
    if result is None:
        return None
    leased = [stages[stage] for stage in case.card_stages if stage in stages]
    sign = result.sign if leased else Sign.NONE
    if sign in (Sign.FAILED, Sign.WRONG, Sign.FAULT):
        # Most samples ignore return codes, so a device fault may only show as a wrong result.
        sign = sign_of_codes({stage.code_group for stage in leased}) or sign
        sign = Sign.FULL if any(stage.card_was_full for stage in leased) else sign
    return result._replace(
        sign=sign,
        attempt=latest.attempt,
        seconds=sum(stage.duration_s for stage in leased),
        stuck=latest.stuck and latest.stage in case.card_stages,
    )


def sign_of_codes(groups: Collection[CodeGroup | None]) -> Sign | None:
    """What the runtime's error codes in a failed attempt say, if they change its handling."""
    if CodeGroup.BUSY in groups:
        return Sign.BUSY
    return Sign.FAULT if CodeGroup.DEVICE in groups else None


def _ended_early(case: Case, latest: StageFinished) -> Result | None:
    on_card = latest.stage in case.card_stages
    failed = Sign.FAILED if on_card and latest.stage is not Stage.VERIFY else Sign.WRONG
    if latest.ending is Ending.INTERRUPTED:
        return _failure(Reason.INTERRUPTED, Sign.NONE)
    if latest.ending is Ending.BROKEN:
        return _failure(Reason.BROKEN, Sign.NONE, latest.problem or "broken")
    if latest.ending is Ending.TIMED_OUT:
        return _failure(Reason.TIMEOUT, Sign.FAULT if on_card else Sign.WRONG)
    if latest.stuck:
        return _failure(Reason.STUCK, Sign.FAULT if on_card else Sign.NONE)
    if latest.rc not in (0, SKIP_EXIT_CODE):
        return _failure(Reason.NONZERO_RC, failed)
    if latest.forbidden is not None:
        return _failure(Reason.FORBIDDEN_OUTPUT, Sign.WRONG, latest.forbidden)
    if (tests := latest.tests) and tests.failed:
        more = f" and {tests.failed - 1} more" if tests.failed > 1 else ""
        return _failure(Reason.INNER_TESTS, failed, f"{tests.first_failure}{more} failed")
    if latest.rc == SKIP_EXIT_CODE:
        reason = latest.skip_reason or f"exit code {SKIP_EXIT_CODE}"
        return _skip(reason, Sign.SKIPPED if on_card else Sign.NONE)
    return None


def _completed(case: Case, latest: StageFinished, stages: Stages) -> Result:
    skips = [done.skip_reason for stage, done in stages.items() if stage is not Stage.CLEAN]
    if case.is_runner and skips and None not in skips:
        return _skip(skips[0] or "skipped by its runner", Sign.NONE)
    if (tests := latest.tests) and (tests.problem or not tests.passed + tests.skipped):
        return _failure(Reason.INNER_TESTS, Sign.FAILED, tests.problem or "none ran")
    if tests and not tests.passed:
        why = f": {tests.skip_reason}" if tests.skip_reason else ""
        return _skip(f"every inner test was skipped{why}", Sign.SKIPPED)
    if Stage.RUN in case.commands:
        seen = {pattern for done in stages.values() for pattern in done.expected}
        if missing := [pattern for pattern in case.expect if pattern not in seen]:
            return _failure(Reason.MISSING_OUTPUT, Sign.WRONG, missing[0])
    is_checked = Stage.VERIFY in stages or case.expect or case.forbid or tests
    return Result(Status.PASS, sign=Sign.VERIFIED if is_checked else Sign.PASSED)


def _failure(kind: Reason, sign: Sign, detail: str = "") -> Result:
    return Result(Status.FAIL, kind, detail, sign)


def _skip(reason: str, sign: Sign) -> Result:
    return Result(Status.SKIP, Reason.SKIPPED, reason, sign)
