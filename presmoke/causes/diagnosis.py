"""Say why an attempt failed, from how its last stage ended and the errors in its output."""

import hashlib
import re
import signal
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from presmoke.accel.codes import find_codes
from presmoke.causes.attempt_output import open_output, tests_of
from presmoke.causes.error import Error, Errors, Rank, Scope, without_noise
from presmoke.causes.inner_tests import InnerTest
from presmoke.model.events import StageFinished
from presmoke.model.layout import BUILD_DIR, RUNNING_DIR
from presmoke.model.outcome import Ending, Reason, Status
from presmoke.record.run import Attempt, CaseResult, RunRecord
from presmoke.record.upgrade import code_meanings
from presmoke.util.text import one_line, shorten

MAX_HEADLINE_CHARS = 300

_TOLD_BY_THE_OUTPUT = (
    *(Reason.NONZERO_RC, Reason.TIMEOUT, Reason.INNER_TESTS),
    *(Reason.FORBIDDEN_OUTPUT, Reason.MISSING_OUTPUT, Reason.RUNTIME_ERROR),
)
_SIGNALS = {each.value: each.name for each in signal.Signals}
_RUN_FILES = rf"(?<![^\s'\"=(])/[^\s'\"]*/(?:{re.escape(BUILD_DIR)}|{re.escape(RUNNING_DIR)})/"
# Line numbers, and how many other tests there are.
_MOVED_BY_ANY_EDIT = (
    r"(\w\.[a-z]{1,5}|Makefile\d?)(?::\d+){1,2}\b|\bline \d+"
    r"|\b\d+(?:% tests)? (?:passed|skipped|warnings?)|(?<=failed out of )\d+|^\d+/\d+ (?=Test)"
)


class Diagnosis(Struct, frozen=True):
    headline: str
    scope: Scope
    key: str
    """Attempts within one `scope` that have the same key have the same cause."""
    offset: int | None = None
    """Where the line that the headline comes from begins in the stage's log."""
    signature: str | None = None


def diagnose(record: RunRecord, attempt: Attempt) -> Diagnosis:
    known = _diagnoses(record)
    if attempt not in known:
        known[attempt] = _diagnose(record, attempt)
    return known[attempt]


def failing_attempt(result: CaseResult) -> Attempt | None:
    """The attempt that failed the case. None if it failed for another reason, or did not fail."""
    attempt = result.deciding
    if attempt is None or attempt.status is not Status.FAIL:
        return None
    return attempt if result.kind in (attempt.kind, Reason.KNOWN_FAILURE) else None


def signature_of(record: RunRecord, result: CaseResult) -> str | None:
    """A digest of how a case failed, which is the same in another checkout and run directory.

    It covers the stage, the exit code, every error in the output and every failed inner test, so
    that a new error beside an old one changes it. None if any of that is in doubt.
    """
    attempt = failing_attempt(result)
    return diagnose(record, attempt).signature if attempt else None


@lru_cache(maxsize=2)
def _diagnoses(record: RunRecord) -> dict[Attempt, Diagnosis]:
    """The cache of a run's diagnoses, so that each log is searched only once."""
    return {}


def _diagnose(record: RunRecord, attempt: Attempt) -> Diagnosis:
    from presmoke.causes.search import find_errors  # A green run compiles none of its patterns.

    end = attempt.steps[-1].end
    if end is None or attempt.kind not in _TOLD_BY_THE_OUTPUT:
        scope = Scope.CASE if attempt.kind is Reason.STALE_OUTPUT else Scope.RUN
        return Diagnosis(_tidy(attempt.reason), scope, attempt.reason)
    with open_output(record, attempt, attempt.steps[-1]) as log:
        errors = find_errors(log) if log else Errors([], end.output[0] == end.output[1])
    if attempt.kind is Reason.RUNTIME_ERROR:
        return _runtime_error(record, attempt, errors)
    ending, cause = _ending(attempt, end, errors.cause)
    headline = ", after: ".join(filter(None, [ending, cause.text if cause else ""]))
    scope, key = _key(cause, errors) if cause and not ending else (Scope.CASE, ending)
    inner = [test for test in tests_of(record, attempt) if test.status is Status.FAIL]
    if inner:
        # The test's own message beats a guess from the output, though not a hang or a crash.
        is_cut_short = end.ending is Ending.TIMED_OUT or _signal(end)
        if not (is_cut_short or (cause and cause.rank <= Rank.HANDLED)) and inner[0].message:
            headline, scope = inner[0].message, Scope.CASE
        if inner[0].name not in headline:
            headline = f"{inner[0].full_name}: {headline}"
    return Diagnosis(
        _tidy(headline),
        scope,
        _digest([end.stage.value, key]),
        cause.line.offset if cause else None,
        _signature(record, attempt, ending, errors, inner),
    )


def _runtime_error(record: RunRecord, attempt: Attempt, errors: Errors) -> Diagnosis:
    """Diagnose a stage that exited with 0 after a code, which may be only in the runtime's logs."""
    from presmoke.causes.readers.ascend import shared_fault

    code = attempt.kind.detail_of(attempt.reason) or ""
    printed = (e for e in errors.found if code in find_codes(e.text) and not e.line.is_info)
    error = next(printed, None)
    known = code_meanings(attempt).get(code)
    meaning = f"{attempt.reason}: {known[1]}" if known else attempt.reason
    return Diagnosis(
        _tidy(f"{meaning}, in: {error.text}" if error else meaning),
        Scope.RUN if shared_fault(attempt.reason) else Scope.SAMPLE,
        attempt.reason,
        error.line.offset if error else None,
        _signature(record, attempt, " ".join(sorted(attempt.codes)), errors, []),
    )


def _ending(attempt: Attempt, end: StageFinished, error: Error | None) -> tuple[str, Error | None]:
    """How the stage ended, if the error does not say it all; and the error, if it bears on that."""
    rank = error.rank if error else Rank.WRAPPER
    certain = error if rank <= Rank.PLAIN else None
    if attempt.kind is Reason.TIMEOUT:
        frames = [each.stack.strip().partition("\n")[0] for each in end.hung if each.stack.strip()]
        return f"timeout at {frames[-1]}" if frames else attempt.reason, certain
    lacks_tests = attempt.kind is Reason.INNER_TESTS and not (end.tests and end.tests.failed)
    if attempt.kind is Reason.MISSING_OUTPUT or lacks_tests or end.ending is Ending.TIMED_OUT:
        return attempt.reason, certain
    if attempt.kind is not Reason.NONZERO_RC:
        return ("", error) if rank <= Rank.MENTION else (attempt.reason, None)
    if end.out_of_memory:
        return "out of memory: killed by the system", None
    if name := _signal(end):
        is_told = certain and (name in certain.text or (name == "SIGABRT" and rank <= Rank.FATAL))
        return "" if is_told else f"ended by {name}", certain
    output = "no output" if end.output[0] == end.output[1] else "no error in the output"
    return "" if error else f"exit code {end.rc}, and {output}", error


def _signal(end: StageFinished) -> str | None:
    return _SIGNALS.get(end.signal or (end.rc or 0) - 128)


def _key(cause: Error, errors: Errors) -> tuple[Scope, str]:
    """What failures with this cause have in common, and among which cases.

    A harmless error may show in the logs of all cases, so the last error must match too.
    """
    surest = min(errors.found, key=lambda error: error.rank, default=None)
    if cause.rank is Rank.DIAGNOSED or cause != surest:
        return cause.scope, cause.key
    limit = Rank.FATAL if cause.rank is Rank.FATAL else max(cause.rank, Rank.MENTION)
    last = next(error for error in reversed(errors.found) if error.rank <= limit)
    return min(cause.scope, last.scope), f"{cause.key}\n{last.key}"


def _signature(
    record: RunRecord, attempt: Attempt, ending: str, errors: Errors, inner: list[InnerTest]
) -> str | None:
    if not errors.is_complete or len(inner) != (attempt.tests.failed if attempt.tests else 0):
        return None
    unlisted = [cause] if (cause := errors.cause) and cause not in errors.found else []
    texts = [ending, *(f"{error.text} {error.identity}" for error in errors.found + unlisted)]
    texts += (f"{test.full_name} {test.message}" for test in inner)
    if errors.last_line is not None:
        texts.append(errors.last_line)
    # Parallel builds print in any order, and a launcher lets some ranks print and not others.
    parts = sorted({_portable(without_noise(text), record) for text in texts})
    diagnosed = sum(error.rank is Rank.DIAGNOSED for error in errors.found)
    step = attempt.steps[-1]
    return _digest([step.stage.value, attempt.reason, f"{step.rc} {diagnosed}", *parts])


def _portable(text: str, record: RunRecord) -> str:
    """The text without the run's own directories and the numbers that any edit moves."""
    text = re.sub(_RUN_FILES, "", text).replace(without_noise(f"{record.directory}/"), "")
    text = text.replace(without_noise(f"{record.start.project_root}/"), "")
    return re.sub(_MOVED_BY_ANY_EDIT, r"\1", text)


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]


def _tidy(headline: str) -> str:
    return shorten(one_line(headline).strip(), MAX_HEADLINE_CHARS)
