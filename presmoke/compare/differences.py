"""What changed between two runs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct

from presmoke.compare.report_file import Report, ReportedCase
from presmoke.model.case import CaseKey, case_label
from presmoke.model.outcome import Status
from presmoke.model.profile import kernel_label
from presmoke.profiling.slowdowns import KernelComparison, compare_kernels

FORMAT = 1
STAGES = ("build", "run", "verify")

LEAST_SLOWDOWN_S = 0.5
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


class CaseEntry(Struct, frozen=True):
    example: str
    mode: str

    @property
    def label(self) -> str:
        return case_label(self.example, self.mode)


class Change(CaseEntry, frozen=True):
    before: Status | None
    after: Status | None
    reason: str
    """The cause of a failure, why a case was skipped, or the story of a flaky one."""


class Slowdown(CaseEntry, frozen=True):
    stage: str
    before_s: float
    after_s: float
    ratio: float


class KernelEntry(CaseEntry, frozen=True):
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
    slower_kernels: list[KernelSlowdown]
    vanished_kernels: list[KernelEntry]


_Pair = tuple[ReportedCase, ReportedCase]


def compare(before: Report, after: Report, names: Sequence[str]) -> Comparison:
    """`names` are the runs' as the user gave them."""
    old, new = before.by_case(), after.by_case()

    def changes(keys: Iterable[CaseKey]) -> list[Change]:
        return [_change(key, old.get(key), new.get(key)) for key in sorted(keys)]

    was = {key: result.status for key, result in old.items() if before.has_ended(result)}
    now = {key: result.status for key, result in new.items() if after.has_ended(result)}
    failed_before = {key for key in was if old[key].has_failed}
    origins = after.origins_since(before)
    known = {key for key in origins if origins[key] == "known" or before.run_id == after.run_id}
    skipped = {key for key in now.keys() - origins if now[key] is Status.SKIP}
    pairs = {key: (old[key], new[key]) for key in sorted(was.keys() & now.keys())}
    kernels = {
        key: compare_kernels(before.timings_of(a), after.timings_of(b))
        for key, (a, b) in pairs.items()
        if b.status is not Status.SKIP
    }
    kernel_notes = [f"{key.label}: {each.note}" for key, each in kernels.items() if each.note]
    return Comparison(
        before=_side(before, names[0]),
        after=_side(after, names[1]),
        notes=[*_notes(before, after), *kernel_notes],
        new_failures=changes(origins.keys() - known),
        fixed=changes(key for key in failed_before if now.get(key) is Status.PASS),
        still_failing=changes(known),
        newly_flaky=changes(k for k in now if new[k].flaky and not (k in old and old[k].flaky)),
        newly_skipped=changes(key for key in skipped if was.get(key, Status.SKIP) != Status.SKIP),
        added=changes(new.keys() - old.keys()),
        removed=changes(old.keys() - new.keys()),
        slower=sorted(_slower_stages(pairs), key=lambda s: s.before_s - s.after_s),
        slower_kernels=sorted(_slower_kernels(kernels), key=lambda s: -s.ratio),
        vanished_kernels=[
            KernelEntry(key.id, key.mode, kernel.name, kernel.shapes)
            for key, each in kernels.items()
            for kernel in each.vanished
        ],
    )


def _side(report: Report, name: str) -> Side:
    summary = {status.value: report.summary.get(status.value, 0) for status in Status}
    return Side(name, report.run_id, report.commit, report.verdict, summary, report.elapsed_s)


def _change(key: CaseKey, old: ReportedCase | None, new: ReportedCase | None) -> Change:
    reason = new.cause or new.reason or new.evidence if new else ""
    return Change(
        key.id, key.mode, old.status if old else None, new.status if new else None, reason
    )


def _notes(before: Report, after: Report) -> Iterator[str]:
    if before.arch != after.arch:
        yield f"the archs differ: {before.arch} and {after.arch}"
    if after.has_another_cann(before):
        yield f"the CANNs differ, so no failure is known: {before.cann} and {after.cann}"
    if before.cards and after.cards and before.virtual != after.virtual:
        yield "only one of the runs had real cards"
    for which, report in (("first", before), ("second", after)):
        if missing := sum(not report.has_ended(result) for result in report.results):
            yield f"the {which} run ended early, and has no outcome for {missing} of its cases"


def _durations(result: ReportedCase) -> dict[str, float]:
    """By stage. Only stages that passed count, and a build includes its clean."""
    passed = {s.kind: s.duration_s for each in result.attempts for s in each.steps if s.rc == 0}
    if "build" in passed:
        passed["build"] += passed.get("clean", 0)
    return passed


def _slower_stages(pairs: Mapping[CaseKey, _Pair]) -> Iterator[Slowdown]:
    durations = [(key, _durations(old), _durations(new)) for key, (old, new) in pairs.items()]
    for stage in STAGES:
        timed = [
            (c, a, b)
            for c, was, now in durations
            if (a := was.get(stage)) and (b := now.get(stage))
        ]
        # The shortest stages are all noise, and would drown the others.
        limit = _ratio_limit([b / a for _, a, b in timed if max(a, b) >= LEAST_SLOWDOWN_S])
        for case, a, b in timed:
            if b / a >= limit and b - a >= LEAST_SLOWDOWN_S:
                yield Slowdown(case.id, case.mode, stage, round(a, 3), round(b, 3), round(b / a, 2))


def _slower_kernels(kernels: Mapping[CaseKey, KernelComparison]) -> Iterator[KernelSlowdown]:
    for key, comparison in kernels.items():
        for change in comparison.slower:
            name = change.after.name, change.after.shapes
            times = change.before.median_us, change.after.median_us
            yield KernelSlowdown(
                key.id, key.mode, *name, *times, round(change.ratio, 2), round(change.margin, 3)
            )


def _ratio_limit(ratios: Sequence[float]) -> float:
    """Noise is how far the ratios scatter. A slowdown that all share does not widen that."""
    if len(ratios) < ENOUGH_TIMINGS:
        return RATIO_FOR_FEW
    logs = [math.log(ratio) for ratio in ratios]
    middle = median(logs)
    return max(LEAST_RATIO, math.exp(_DEVIATIONS * median(abs(log - middle) for log in logs)))
