"""Decide which failures are new, which are known, and which of those may be let through."""

from collections.abc import Container, Iterator, Mapping, Sequence

from presmoke.causes.diagnosis import diagnose, same_cause, signature_of
from presmoke.commits.baseline import Baseline, Result
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import CaseCompared, Warned
from presmoke.model.outcome import Origin, Reason, Status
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
    other: Baseline,
    allow_known: bool,
    unbuilt: Container[CaseKey] = (),
    may_be_known: bool = True,
) -> Iterator[CaseCompared | Warned]:
    """`other` is not partial. It lacked a build or an input of the cases in `unbuilt`."""
    theirs = other.by_case()
    is_same_commit = other.commit is not None and other.commit == builder.record.start.commit
    hidden = _newly_blocked(builder, cases, theirs)
    listed = {case.key for case in cases if case.item is not None}
    for result in failures_of(builder):
        key = result.case.key
        there = theirs.get(key)
        origin = _origin(builder, result, there, is_same_commit)
        if origin == "known":
            origin = origin if may_be_known else None
        elif there is None:
            origin = None if key in unbuilt and key in listed else origin
        elif there.status is Status.FAIL and (key in unbuilt or _never_started(there, result)):
            origin = None
        let_through = allow_known and origin == "known"
        if let_through and key in hidden:
            let_through = False
            yield Warned(
                message=f"{key.label} is a known failure, but is not let through: it kept "
                f"{hidden[key].label} from running, which it did not do in the other run"
            )
        yield CaseCompared(case=key.id, mode=key.mode, origin=origin, let_through=let_through)


def _never_started(there: Result, here: CaseResult) -> bool:
    """The other run had no such program, and this one has."""
    return there.rc in _COULD_NOT_START and there.rc != (here.deciding and here.deciding.rc)


def _origin(
    builder: RecordBuilder, result: CaseResult, there: Result | None, is_same_commit: bool
) -> Origin | None:
    if there is None:
        return "new"
    if there.status is Status.SKIP and there.fingerprint is None:
        return None
    if is_same_commit and there.origin == "new":  # Running it twice does not make it old.
        return "new"
    # Every attempt counts, or an old failure in the first could hide a new one in the second.
    record = builder.record
    failed = (a for a in result.attempts if a.went_wrong and a.status is Status.FAIL)
    causes = {diagnose(record, a).signature for a in failed if not builder.evidence.is_void(a)}
    causes.add(signature_of(record, result))
    return "known" if all(same_cause(there.fingerprint, cause) for cause in causes) else "new"


def _newly_blocked(
    builder: RecordBuilder, cases: Sequence[Case], theirs: Mapping[CaseKey, Result]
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
