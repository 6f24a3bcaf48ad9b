"""Decide from its finished stages how an attempt went."""

from collections.abc import Mapping

from presmoke.ascend.codes import has_device_fault
from presmoke.model.case import Case, Stage
from presmoke.model.events import StageFinished
from presmoke.model.outcome import (
    INTERRUPTED,
    NONZERO_RC,
    SKIP_EXIT_CODE,
    TIMEOUT,
    Ending,
    Status,
)
from presmoke.schedule.result import Result, Sign


def judge(
    case: Case, latest: StageFinished, stages: Mapping[Stage, StageFinished], is_last: bool
) -> Result | None:
    """None while the attempt goes on. `stages` has the latest run of each, `latest` included."""
    ended = _ended_early(case, latest, stages) or (_completed(case, stages) if is_last else None)
    if ended is None:
        return None
    status, reason, sign = ended
    if sign in (Sign.FAILED, Sign.WRONG):
        # Most samples ignore return codes, so a device fault may only show as a wrong result.
        codes = (code for s in case.card_stages if s in stages for code in stages[s].codes)
        sign = Sign.FAULT if has_device_fault(codes) else sign
    stuck = latest.stuck and latest.stage in case.card_stages
    return Result(status, reason, sign, latest.attempt, stuck)


def _ended_early(
    case: Case, latest: StageFinished, stages: Mapping[Stage, StageFinished]
) -> tuple[Status, str, Sign] | None:
    on_card = latest.stage in case.card_stages
    wrong = Sign.WRONG if any(stage in stages for stage in case.card_stages) else Sign.NONE
    failed = Sign.FAILED if on_card and latest.stage is not Stage.VERIFY else wrong
    if latest.ending is Ending.INTERRUPTED:
        return Status.FAIL, INTERRUPTED, Sign.NONE
    if latest.ending is Ending.BROKEN:
        return Status.FAIL, latest.problem or "broken", Sign.NONE
    if latest.ending is Ending.TIMED_OUT:
        return Status.FAIL, TIMEOUT, Sign.FAULT if on_card else wrong
    if latest.stuck:
        return Status.FAIL, "a process survived SIGKILL", Sign.FAULT if on_card else Sign.NONE
    if latest.rc not in (0, SKIP_EXIT_CODE):
        return Status.FAIL, NONZERO_RC, failed
    if latest.forbidden is not None:
        return Status.FAIL, f"forbidden output: {latest.forbidden}", wrong
    if latest.rc == SKIP_EXIT_CODE:
        reason = latest.skip_reason or f"exit code {SKIP_EXIT_CODE}"
        return Status.SKIP, reason, Sign.SKIPPED if on_card else Sign.NONE
    return None


def _completed(case: Case, stages: Mapping[Stage, StageFinished]) -> tuple[Status, str, Sign]:
    skips = [done.skip_reason for stage, done in stages.items() if stage is not Stage.CLEAN]
    if case.is_runner and skips and None not in skips:
        return Status.SKIP, skips[0] or "skipped by its runner", Sign.NONE
    if Stage.RUN in case.commands:
        seen = {pattern for done in stages.values() for pattern in done.expected}
        if missing := [pattern for pattern in case.expect if pattern not in seen]:
            sign = Sign.WRONG if case.cards else Sign.NONE
            return Status.FAIL, f"expected output is missing: {missing[0]}", sign
    return Status.PASS, "", Sign.PASSED if case.cards else Sign.NONE
