"""Fill in what the journals of earlier releases leave out."""

import re

from msgspec.structs import replace

from presmoke.accel.codes import deciding_group, meanings_of
from presmoke.model.case import Stage
from presmoke.model.events import RunStarted, RunStopped
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.outcome import CodeGroup, Ending, Reason, Sign, Status
from presmoke.record.run import Attempt

_REASONS = {
    Status.FAIL: (
        Reason.NONZERO_RC,
        Reason.TIMEOUT,
        Reason.FORBIDDEN_OUTPUT,
        Reason.MISSING_OUTPUT,
        Reason.STUCK,
        Reason.INTERRUPTED,
        Reason.HOST_LOST,
        Reason.NEEDS_CARDS,
        Reason.NO_HOST,
        Reason.BROKEN,
    ),
    Status.SKIP: (Reason.PREREQUISITE_FAILED, Reason.PREREQUISITE_SKIPPED, Reason.SKIPPED),
    Status.PASS: (),
}


def fingerprint_of(start: RunStarted) -> Fingerprint:
    """As much of it as the first event tells."""
    options = start.options
    return Fingerprint(
        commit=start.commit,
        settings={
            "arch": start.plan.arch,
            "--stages": options.stages,
            "--repeat": str(options.repeat),
            "--werror": "on" if options.werror else "off",
            "--dry-run": "on" if options.dry_run else "off",
            "--baseline": "none",
            "--against": "none",
            "--allow-known-failures": "off",
            "--fail-on-slower": "off",
        },
        limits={
            "--timeout": options.timeout,
            "--cpu-run-timeout": options.cpu_run_timeout,
            "--retries": options.retries,
        },
    )


def stop_of(event: RunStopped) -> RunStopped:
    says_so = re.search(r"shard \d+/\d+ is missing$", event.reason)
    return replace(event, lacks_cases=True) if says_so else event


def reason_from_text(status: Status, text: str) -> Reason:
    """The kind of a reason of which the journal has only the text."""
    for reason in _REASONS[status]:
        if reason.detail_of(text) is not None:
            return reason
    return Reason.NONE


def kind_of(attempt: Attempt) -> Reason:
    """A case may skip itself with the very words that mark an attempt as never run."""
    assert attempt.status is not None
    end = attempt.steps[-1].end
    says_so = end and end.ending is Ending.EXITED and (end.rc or end.skip_reason is not None)
    if attempt.reason == Reason.NOT_RUN.text() and not says_so:
        return Reason.NOT_RUN
    return reason_from_text(attempt.status, attempt.reason)


def code_meanings(attempt: Attempt) -> dict[str, tuple[str, str]]:
    """The group and the meaning of each of the attempt's error codes, as journalled."""
    ends = [step.end for step in attempt.steps if step.end]
    stored = {code: meaning for end in ends for code, meaning in end.meanings.items()}
    known = {**meanings_of(attempt.codes), **stored}
    return {code: known[code] for code in attempt.codes if code in known}


def sign_of(attempt: Attempt) -> Sign:
    last = attempt.steps[-1]
    if not attempt.cards or attempt.kind is Reason.BROKEN:
        return Sign.NONE
    if attempt.status is not Status.FAIL:
        return Sign.VERIFIED if attempt.status is Status.PASS else Sign.SKIPPED
    has_hung = attempt.kind is Reason.TIMEOUT and last.cards
    if has_hung or deciding_group(attempt.codes) is CodeGroup.DEVICE:
        return Sign.FAULT
    return Sign.WRONG if last.stage is Stage.VERIFY else Sign.FAILED
