"""Decide which failures are new, which are known, and which of those may be let through."""

from collections.abc import Container, Iterator, Mapping, Sequence

from presmoke.compare.report_file import Report, ReportedCase
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import CaseCompared, Warned
from presmoke.model.outcome import Reason, Status
from presmoke.record.fold import RecordBuilder
from presmoke.record.run import CaseResult

_COULD_NOT_START = (126, 127)


def failures_of(builder: RecordBuilder) -> list[CaseResult]:
    return [r for r in builder.record.results if r.is_final and r.status is Status.FAIL]


def blocked_cases(builder: RecordBuilder) -> list[CaseKey]:
    """Those that did not run because a prerequisite failed."""
    return [key for key, r in builder.results.items() if r.kind is Reason.PREREQUISITE_FAILED]


def compare_failures(
    builder: RecordBuilder,
    cases: Sequence[Case],
    ours: Report,
    other: Report,
    allow_known: bool,
    unbuilt: Container[CaseKey] = (),
    doubted: Container[CaseKey] = (),
) -> Iterator[CaseCompared | Warned]:
    """`other` is not partial. It lacked a build or an input of the cases in `unbuilt`.

    For the cases in `doubted`, it may have run this checkout's code, or under another CANN.
    """
    theirs = other.by_case()
    origins = ours.origins_since(other)
    hidden = _newly_blocked(builder, cases, theirs)
    listed = {case.key for case in cases if case.item is not None}
    with_setups = {case.key for case in cases if case.setups}
    for result in failures_of(builder):
        key = result.case.key
        there = theirs.get(key)
        origin = origins.get(key)
        if origin == "known":
            origin = None if key in doubted else origin
        elif there is None:
            origin = None if key in unbuilt and key in listed else origin
        elif (
            there.status is Status.FAIL and (key in unbuilt or _never_started(there, result))
        ) or (there.was_blocked and key in with_setups):
            origin = None
        let_through = allow_known and origin == "known" and not result.case.is_setup
        if let_through and key in hidden:
            let_through = False
            yield Warned(
                message=f"{key.label} is a known failure, but is not let through: it kept "
                f"{hidden[key].label} from running, which it did not do in the other run"
            )
        yield CaseCompared(case=key.id, mode=key.mode, origin=origin, let_through=let_through)


def _never_started(there: ReportedCase, here: CaseResult) -> bool:
    """The other run had no such program, and this one has."""
    return there.rc in _COULD_NOT_START and there.rc != (here.deciding and here.deciding.rc)


def _newly_blocked(
    builder: RecordBuilder, cases: Sequence[Case], theirs: Mapping[CaseKey, ReportedCase]
) -> dict[CaseKey, CaseKey]:
    """The prerequisites, near or far, of the cases that were blocked here but not there."""
    needs = {case.key: [CaseKey(other, case.mode) for other in case.needs] for case in cases}
    found: dict[CaseKey, CaseKey] = {}
    for blocked in blocked_cases(builder):
        pending = [] if blocked in theirs and theirs[blocked].was_blocked else [blocked]
        while pending:
            for needed in (key for key in needs[pending.pop()] if key not in found):
                found[needed] = blocked
                pending.append(needed)
    return found
