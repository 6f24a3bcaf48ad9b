"""Decide from its finished stages how an attempt went."""

from collections.abc import Collection, Mapping

from presmoke.blame.result import Result
from presmoke.model.case import Case, Stage
from presmoke.model.events import StageFinished
from presmoke.model.outcome import (
    SKIP_EXIT_CODE,
    CodeGroup,
    Ending,
    InnerTests,
    Reason,
    Sign,
    Status,
)

Stages = Mapping[Stage, StageFinished]

NO_TESTS_COLLECTED = 5
"""pytest's exit code, also for a file that skips itself at import."""

_OF_THE_CASE = (
    *(Reason.NONZERO_RC, Reason.TIMEOUT, Reason.RUNTIME_ERROR, Reason.INNER_TESTS),
    *(Reason.FORBIDDEN_OUTPUT, Reason.MISSING_OUTPUT, Reason.STALE_OUTPUT),
)


def classify(
    case: Case, latest: StageFinished, stages: Stages, is_last: bool, had_neighbours: bool = False
) -> Result | None:
    """None while the attempt goes on. `stages` has the latest run of each, `latest` included."""
    result = _ended_early(case, latest) or (_completed(case, latest, stages) if is_last else None)
    if result is None:
        return None
    leased = [stages[stage] for stage in case.card_stages if stage in stages]
    sign = result.sign if leased else Sign.NONE
    if sign in (Sign.FAILED, Sign.WRONG, Sign.FAULT):
        # Most samples ignore return codes, so a device fault may only show as a wrong result.
        sign = sign_of_codes({stage.code_group for stage in leased}) or sign
        if full := [stage for stage in leased if stage.card_was_full]:
            sign = Sign.BUSY if full[-1].card_came_free else Sign.FULL
    result = result._replace(
        sign=sign,
        attempt=latest.attempt,
        seconds=sum(stage.duration_s for stage in leased),
        stuck=latest.stuck and latest.stage in case.card_stages,
        cause=(latest.stage, latest.rc, latest.codes, latest.symptom),
    )
    if had_neighbours:
        has_code = any(stage.code_group is CodeGroup.MEMORY for stage in leased)
        says_so = latest.lacked_memory and sign is Sign.FAILED and latest.forbidden is None
        result = beside_neighbours(result, lacked_memory=has_code or says_so)
    return _as_marked(case, result, latest.stage)


def beside_neighbours(result: Result, lacked_memory: bool) -> Result:
    """The result of an attempt that shared its card.

    Neighbours can hang a case, or take its card or its memory. They never excuse a wrong result:
    a race in a kernel shows just then.
    """
    result = result._replace(had_neighbours=True)
    is_spoiled = result.sign in (Sign.FAULT, Sign.BUSY, Sign.FULL) or (
        lacked_memory and result.sign in (Sign.FAILED, Sign.WRONG)
    )
    if not is_spoiled:
        return result
    what = "out of memory" if lacked_memory else result.reason
    return result._replace(kind=Reason.NEIGHBOURS, detail=what, sign=Sign.NONE)


def _as_marked(case: Case, result: Result, stage: Stage) -> Result:
    """Apply the keys `flaky` and `xfail`. Neither covers a build, or trouble with the host."""
    if case.xfail is not None and result.status is Status.PASS and Stage.RUN in case.commands:
        failure = _failure(Reason.UNEXPECTED_PASS, Sign.NONE, case.xfail)
        return failure._replace(attempt=result.attempt, seconds=result.seconds)
    is_covered = result.kind in _OF_THE_CASE and stage in (Stage.RUN, Stage.VERIFY)
    if not is_covered or (case.flaky is None and case.xfail is None):
        return result
    is_of_the_card = result.sign in (Sign.BUSY, Sign.FULL) or (
        result.sign is Sign.FAULT and result.kind is not Reason.TIMEOUT
    )
    if case.xfail is None or is_of_the_card:
        return result._replace(sign=Sign.FORESEEN)
    expected = Status.SKIP, Reason.EXPECTED_FAILURE, case.xfail, Sign.NONE
    return Result(*expected, result.attempt, result.seconds, result.stuck, result.had_neighbours)


def sign_of_codes(groups: Collection[CodeGroup | None]) -> Sign | None:
    """What the runtime's error codes in a failed attempt say, if they change its handling."""
    if CodeGroup.BUSY in groups:
        return Sign.BUSY
    return Sign.FAULT if CodeGroup.DEVICE in groups else None


def _ended_early(case: Case, latest: StageFinished) -> Result | None:
    on_card, tests = latest.stage in case.card_stages, latest.tests
    failed = Sign.FAILED if on_card and latest.stage is not Stage.VERIFY else Sign.WRONG
    skipped = Sign.SKIPPED if on_card else Sign.NONE
    if latest.ending is Ending.BROKEN:
        return _failure(Reason.BROKEN, Sign.NONE, latest.problem or "broken")
    if latest.collided and not latest.stuck:
        return _failure(Reason.SHARED_FILES, Sign.NONE)
    # A hang or an interruption is tried again, which must not undo what went wrong before it.
    if latest.ending is not Ending.EXITED and (wrong := _wrong_result(latest, failed)):
        return wrong
    if latest.ending is Ending.INTERRUPTED:
        return _failure(Reason.INTERRUPTED, Sign.NONE)
    if latest.ending is Ending.TIMED_OUT:
        return _failure(Reason.TIMEOUT, Sign.FAULT if on_card else Sign.WRONG)
    if latest.stuck:
        return _failure(Reason.STUCK, Sign.FAULT if on_card else Sign.NONE)
    asks_to_skip = latest.rc == SKIP_EXIT_CODE and case.commands[latest.stage].may_skip
    skips_all = latest.rc == NO_TESTS_COLLECTED and _only_skips(tests)
    if latest.rc != 0 and not (asks_to_skip or skips_all):
        return _failure(Reason.NONZERO_RC, failed)
    if wrong := _wrong_result(latest, failed):
        return wrong
    if latest.runtime_error is not None:
        return _failure(Reason.RUNTIME_ERROR, failed, latest.runtime_error)
    if latest.stale_output is not None:
        return _failure(Reason.STALE_OUTPUT, Sign.WRONG, latest.stale_output)
    if asks_to_skip:
        return _skip(latest.skip_reason or f"exit code {SKIP_EXIT_CODE}", skipped)
    return _skip_of_tests(tests, skipped) if tests and skips_all else None


def _wrong_result(latest: StageFinished, failed: Sign) -> Result | None:
    """What the stage's output or its inner tests show to be wrong, however the stage ended."""
    has_hung = latest.ending is Ending.TIMED_OUT
    if latest.forbidden is not None:
        then = ", and then a timeout" if has_hung else ""
        return _failure(Reason.FORBIDDEN_OUTPUT, Sign.WRONG, latest.forbidden + then)
    if (tests := latest.tests) and tests.failed:
        more = f" and {tests.failed - 1} more" if tests.failed > 1 else ""
        then = f", and then {tests.unfinished or 'the stage'} timed out" if has_hung else ""
        return _failure(Reason.INNER_TESTS, failed, f"{tests.first_failure}{more} failed{then}")
    return None


def _completed(case: Case, latest: StageFinished, stages: Stages) -> Result:
    skips = [done.skip_reason for stage, done in stages.items() if stage is not Stage.CLEAN]
    if case.is_runner and skips and None not in skips:
        return _skip(skips[0] or "skipped by its runner", Sign.NONE)
    found = [done.tests for done in stages.values() if done.tests]
    tests = next((each for each in found if each.problem), found[-1] if found else None)
    if not tests and any(_promises_junit(case, stage) for stage in stages):
        return _failure(Reason.INNER_TESTS, Sign.FAILED, "it wrote no file to PRESMOKE_JUNIT")
    if tests and (tests.problem or not tests.passed + tests.skipped):
        return _failure(Reason.INNER_TESTS, Sign.FAILED, tests.problem or "none ran")
    if tests and not tests.passed:
        return _skip_of_tests(tests, Sign.SKIPPED)
    if Stage.RUN in case.commands:
        seen = {pattern for done in stages.values() for pattern in done.expected}
        if missing := [pattern for pattern in case.expect if pattern not in seen]:
            return _failure(Reason.MISSING_OUTPUT, Sign.WRONG, missing[0])
    is_checked = Stage.VERIFY in stages or case.expect or case.forbid or tests
    return Result(Status.PASS, sign=Sign.VERIFIED if is_checked else Sign.PASSED)


def _promises_junit(case: Case, stage: Stage) -> bool:
    """Whether the stage's command names PRESMOKE_JUNIT, or a variable of the case passes it on."""
    texts = [case.commands[stage].text, *(case.env.values() if stage is Stage.RUN else ())]
    return any("PRESMOKE_JUNIT" in text for text in texts)


def _only_skips(tests: InnerTests | None) -> bool:
    return bool(tests and tests.skipped and not (tests.passed or tests.failed or tests.problem))


def _skip_of_tests(tests: InnerTests, sign: Sign) -> Result:
    why = f": {tests.skip_reason}" if tests.skip_reason else ""
    return _skip(f"every inner test was skipped{why}", sign)


def _failure(kind: Reason, sign: Sign, detail: str = "") -> Result:
    return Result(Status.FAIL, kind, detail, sign)


def _skip(reason: str, sign: Sign) -> Result:
    return Result(Status.SKIP, Reason.SKIPPED, reason, sign)
