"""The values of `page/kernels.html.j2`: a case's kernels against the baseline and the history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from presmoke.model.events import KernelsReferenced
from presmoke.model.profile import EarlierTimings, Kernel, KernelReference, KernelTimings
from presmoke.profiling.slowdowns import (
    Identity,
    KernelChange,
    KernelComparison,
    compare_kernels,
    difference_between,
    identity,
    largest,
    steps,
)
from presmoke.record.kernel_timings import timings_of
from presmoke.record.run import Attempt, RunRecord

MAX_SLOWER, MAX_LARGEST = 30, 12
TREND_WIDTH, TREND_HEIGHT = 150, 24


class LastingChange(Struct, frozen=True):
    """A lasting change of a kernel's time between two runs."""

    x: float
    y: float
    ratio: float
    since: EarlierTimings
    until: EarlierTimings
    is_one_commit: bool
    """`until` ran at the child of the commit of `since`."""

    @property
    def has_new_commits(self) -> bool:
        return self.since.commit != self.until.commit

    @property
    def has_edits(self) -> bool:
        return self.since.timings.edits != self.until.timings.edits


class Trend(Struct, frozen=True):
    """`points` are those of an SVG path. It ends with this run, and its axis starts at 0."""

    points: str
    runs: int
    steps: list[LastingChange]


class Row(Struct, frozen=True):
    """The bars are in percent of the longer one."""

    kernel: Kernel
    change: KernelChange | None
    before_bar: float
    after_bar: float
    trend: Trend | None


class KernelChart(Struct, frozen=True):
    rows: list[Row]
    left_out: int
    comparison: KernelComparison
    slower: int
    trend_size: tuple[int, int] = TREND_WIDTH, TREND_HEIGHT

    @property
    def has_trends(self) -> bool:
        return any(row.trend for row in self.rows)

    @property
    def needs_a_look(self) -> bool:
        has_slowed = any(s.ratio > 1 for row in self.rows if row.trend for s in row.trend.steps)
        return bool(self.slower or has_slowed or self.comparison.note or self.comparison.vanished)


def kernel_charts(record: RunRecord) -> dict[Attempt, KernelChart]:
    references = {e.key: e.reference for e in record.events if isinstance(e, KernelsReferenced)}
    return {
        attempt: _chart(
            EarlierTimings(record.start.commit, timings_of(record, attempt)),
            references.get(result.case.key, KernelReference()),
        )
        for result in record.results
        for attempt in result.attempts
        if attempt.analysis and attempt.analysis.kernels
    }


def _chart(now: EarlierTimings, reference: KernelReference) -> KernelChart:
    """The kernels that are slower than the baseline, those with a step, and the largest."""
    comparison = compare_kernels(reference.baseline or KernelTimings(), now.timings)
    changes = {identity(change.after): change for change in comparison.changes}
    kernels = largest(now.timings.kernels, len(now.timings.kernels))
    series: dict[Identity, list[tuple[EarlierTimings, Kernel]]] = defaultdict(list)
    for run in _comparable_runs(now, reference.history):
        for kernel in run.timings.kernels:
            series[identity(kernel)].append((run, kernel))
    trends = {
        kernel: _trend([*earlier, (now, kernel)], reference.parents)
        for kernel in kernels
        if (earlier := series.get(identity(kernel)))
    }
    slower = [change.after for change in comparison.slower]
    stepped = [kernel for kernel, trend in trends.items() if trend.steps]
    stepped.sort(key=lambda kernel: trends[kernel].steps[-1].ratio < 1)
    rows = []
    for kernel in dict.fromkeys(
        [*slower[:MAX_SLOWER], *stepped[:MAX_SLOWER], *kernels[:MAX_LARGEST]]
    ):
        change = changes.get(identity(kernel))
        before_us = change.before.median_us if change else 0.0
        bars = (
            round(100 * us / max(before_us, kernel.median_us), 1)
            for us in (before_us, kernel.median_us)
        )
        rows.append(Row(kernel, change, next(bars), next(bars), trends.get(kernel)))
    return KernelChart(rows, len(kernels) - len(rows), comparison, len(slower))


def _comparable_runs(
    now: EarlierTimings, history: Sequence[EarlierTimings]
) -> list[EarlierTimings]:
    """The earlier runs of the trend. A commit's clean runs stand for it, where it has any.

    Runs with edits still follow those if they may have led to this run's own edits.
    """
    runs = [run for run in history if not difference_between(run.timings, now.timings)]
    clean = {run.commit for run in (*runs, now) if not run.timings.edits}
    edited = [r for r in runs if r.timings.edits and now.timings.edits and r.commit == now.commit]
    others = (run for run in runs if run not in edited)
    return [run for run in others if not run.timings.edits or run.commit not in clean] + edited


def _trend(series: Sequence[tuple[EarlierTimings, Kernel]], parents: Mapping[str, str]) -> Trend:
    runs, kernels = zip(*series, strict=True)
    highest_us = max(kernel.median_us for kernel in kernels)
    xs = [round(TREND_WIDTH * index / (len(series) - 1), 1) for index in range(len(series))]
    ys = [round(TREND_HEIGHT * (1 - kernel.median_us / highest_us), 1) for kernel in kernels]
    found = []
    for index, change in steps(kernels).items():
        since, until = runs[index - 1], runs[index]
        is_one_commit = parents.get(until.commit, "") == since.commit
        found.append(LastingChange(xs[index], ys[index], change.ratio, since, until, is_one_commit))
    return Trend(" ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True)), len(series), found)
