"""What changed between two runs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct

from presmoke.model.case import CaseKey, case_label
from presmoke.model.outcome import Status
from presmoke.model.profile import ProfileSummary, kernel_label
from presmoke.profiling.slowdowns import KernelComparison, compare_kernels
from presmoke.record.history import durations_of
from presmoke.record.kernel_timings import timings_of
from presmoke.record.run import CaseResult, RunRecord

FORMAT = 1
STAGES = ("build", "run", "verify")

LEAST_SLOWDOWN_S = 0.5
LEAST_OPERATOR_SLOWDOWN_US = 100.0
"""Over all its calls."""
LEAST_RATIO = 1.25
RATIO_FOR_FEW = 1.5
"""Where there are too few timings to measure their noise."""
ENOUGH_TIMINGS = 8
_DEVIATIONS = 3 * 1.4826  # Three standard deviations, in median absolute ones.


class Side(Struct, frozen=True):
    run: str
    run_id: str
    commit: str | None
    verdict: Status
    summary: dict[str, int]
    elapsed_s: float


class Entry(Struct, frozen=True):
    example: str
    mode: str

    @property
    def label(self) -> str:
        return case_label(self.example, self.mode)


class Change(Entry, frozen=True):
    before: Status | None
    after: Status | None
    reason: str
    """The cause of a failure, why a case was skipped, or the story of a flaky one."""


class Slowdown(Entry, frozen=True):
    stage: str
    before_s: float
    after_s: float
    ratio: float


class OperatorSlowdown(Entry, frozen=True):
    """The times are those of one call."""

    operator: str
    before_us: float
    after_us: float
    ratio: float
    taken_on_host: bool


class KernelEntry(Entry, frozen=True):
    kernel: str
    shapes: str

    @property
    def kernel_label(self) -> str:
        return f"{self.label}: {kernel_label(self.kernel, self.shapes)}"


class KernelSlowdown(KernelEntry, frozen=True):
    """The times are medians. Noise explains a ratio of up to 1 + `margin`."""

    before_us: float
    after_us: float
    ratio: float
    margin: float


class Comparison(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    before: Side
    after: Side
    notes: list[str]
    new_failures: list[Change]
    fixed: list[Change]
    still_failing: list[Change]
    newly_flaky: list[Change]
    newly_skipped: list[Change]
    added: list[Change]
    removed: list[Change]
    slower: list[Slowdown]
    slower_operators: list[OperatorSlowdown]
    """For a case with kernel timings in both runs, these are its slower kernels."""
    slower_kernels: list[KernelSlowdown]
    vanished_kernels: list[KernelEntry]


_Pair = tuple[CaseResult, CaseResult]


def compare(
    before: RunRecord, after: RunRecord, names: Sequence[str], causes: Mapping[CaseResult, str]
) -> Comparison:
    """`names` are the runs' as the user gave them, and `causes` those of the later failures."""
    old = {result.case.key: result for result in before.results}
    new = {result.case.key: result for result in after.results}

    def changes(keys: Iterable[CaseKey]) -> list[Change]:
        return [_change(key, old.get(key), new.get(key), causes) for key in sorted(keys)]

    # A case that a run's early end cut short has no outcome to compare.
    was = {key: result.status for key, result in old.items() if result.is_final}
    now = {key: result.status for key, result in new.items() if result.is_final}
    failed_before = {key for key in was if was[key] is Status.FAIL}
    failing = {key for key in now if now[key] is Status.FAIL}
    skipped = {key for key in now if now[key] is Status.SKIP}
    pairs = [(old[key], new[key]) for key in sorted(was.keys() & now.keys())]
    kernels = {
        b.case.key: compare_kernels(timings_of(before, a.deciding), timings_of(after, b.deciding))
        for a, b in pairs
        if b.status is not Status.SKIP
    }
    without_kernels = [(a, b) for a, b in pairs if not timings_of(before, a.deciding).kernels]
    operators = [*_slower_operators(without_kernels), *_kernels_as_operators(kernels)]
    kernel_notes = [f"{key.label}: {each.note}" for key, each in kernels.items() if each.note]
    return Comparison(
        before=_side(before, names[0]),
        after=_side(after, names[1]),
        notes=[*_notes(before, after), *kernel_notes],
        new_failures=changes(failing - failed_before),
        fixed=changes(key for key in failed_before if now.get(key) is Status.PASS),
        still_failing=changes(failing & failed_before),
        newly_flaky=changes(k for k in now if new[k].flaky and not (k in old and old[k].flaky)),
        newly_skipped=changes(key for key in skipped if was.get(key, Status.SKIP) != Status.SKIP),
        added=changes(new.keys() - old.keys()),
        removed=changes(old.keys() - new.keys()),
        slower=sorted(_slower_stages(pairs), key=lambda s: s.before_s - s.after_s),
        slower_operators=sorted(operators, key=lambda s: -s.ratio),
        slower_kernels=sorted(_slower_kernels(kernels), key=lambda s: -s.ratio),
        vanished_kernels=[
            KernelEntry(key.id, key.mode, kernel.name, kernel.shapes)
            for key, each in kernels.items()
            for kernel in each.vanished
        ],
    )


def _side(record: RunRecord, name: str) -> Side:
    start, elapsed_s = record.start, round(record.elapsed_s, 3)
    return Side(name, start.run_id, start.commit, record.verdict, record.counts, elapsed_s)


def _change(
    key: CaseKey, old: CaseResult | None, new: CaseResult | None, causes: Mapping[CaseResult, str]
) -> Change:
    reason = causes.get(new) or new.reason or new.evidence if new else ""
    return Change(
        key.id, key.mode, old.status if old else None, new.status if new else None, reason
    )


def _notes(before: RunRecord, after: RunRecord) -> Iterator[str]:
    if before.start.plan.arch != after.start.plan.arch:
        yield f"the archs differ: {before.start.plan.arch} and {after.start.plan.arch}"
    if before.cards and after.cards and before.is_virtual != after.is_virtual:
        yield "only one of the runs had real cards"
    for which, record in (("first", before), ("second", after)):
        if missing := sum(not result.is_final for result in record.results):
            yield f"the {which} run ended early, and has no outcome for {missing} of its cases"


def _slower_stages(pairs: Sequence[_Pair]) -> Iterator[Slowdown]:
    durations = [(new.case, durations_of(old), durations_of(new)) for old, new in pairs]
    for index, stage in enumerate(STAGES):
        timed = [(c, a, b) for c, was, now in durations if (a := was[index]) and (b := now[index])]
        # The shortest stages are all noise, and would drown the others.
        limit = _ratio_limit([b / a for _, a, b in timed if max(a, b) >= LEAST_SLOWDOWN_S])
        for case, a, b in timed:
            if b / a >= limit and b - a >= LEAST_SLOWDOWN_S:
                yield Slowdown(case.id, case.mode, stage, round(a, 3), round(b, 3), round(b / a, 2))


def _slower_kernels(kernels: Mapping[CaseKey, KernelComparison]) -> Iterator[KernelSlowdown]:
    for key, comparison in kernels.items():
        for change in comparison.slower:
            name, times = (
                (change.after.name, change.after.shapes),
                (change.before.median_us, change.after.median_us),
            )
            yield KernelSlowdown(
                key.id, key.mode, *name, *times, round(change.ratio, 2), round(change.margin, 3)
            )


def _kernels_as_operators(
    kernels: Mapping[CaseKey, KernelComparison],
) -> Iterator[OperatorSlowdown]:
    for key, comparison in kernels.items():
        for change in comparison.slower:
            after = change.after
            figures = change.before.median_us, after.median_us, round(change.ratio, 2)
            yield OperatorSlowdown(key.id, key.mode, after.name, *figures, after.method == "host")


def _slower_operators(pairs: Sequence[_Pair]) -> Iterator[OperatorSlowdown]:
    """For profiles of communication alone, and those of runs that kept no kernels."""
    for old, new in pairs:
        was, now = _analysis(old), _analysis(new)
        if was is None or now is None or was.taken_on_host != now.taken_on_host:
            continue
        earlier = {op.name: op.total_us / op.calls for op in was.operators if op.calls}
        timed = [
            (op, earlier[op.name], op.total_us / op.calls)
            for op in now.operators
            if op.calls and op.total_us > 0 and earlier.get(op.name, 0) > 0
        ]
        limit = _ratio_limit([b / a for _, a, b in timed])
        for op, a, b in timed:
            if b / a >= limit and (b - a) * op.calls >= LEAST_OPERATOR_SLOWDOWN_US:
                figures = round(a, 3), round(b, 3), round(b / a, 2)
                yield OperatorSlowdown(
                    new.case.id, new.case.mode, op.name, *figures, now.taken_on_host
                )


def _analysis(result: CaseResult) -> ProfileSummary | None:
    return result.deciding.analysis if result.deciding else None


def _ratio_limit(ratios: Sequence[float]) -> float:
    """Noise is how far the ratios scatter. A slowdown that all share does not widen that."""
    if len(ratios) < ENOUGH_TIMINGS:
        return RATIO_FOR_FEW
    logs = [math.log(ratio) for ratio in ratios]
    middle = median(logs)
    return max(LEAST_RATIO, math.exp(_DEVIATIONS * median(abs(log - middle) for log in logs)))
