"""The values of `page/kernels.html.j2`: a case's kernels against the baseline and the history."""

from collections.abc import Sequence

from msgspec import Struct

from presmoke.model.events import KernelsReferenced
from presmoke.model.profile import EarlierTimings, Kernel, KernelReference, KernelTimings
from presmoke.profiling.slowdowns import (
    Change,
    KernelComparison,
    compare_kernels,
    difference_between,
    identity,
    largest,
    steps,
)
from presmoke.record.history import KERNELS_KEPT
from presmoke.record.kernel_timings import timings_of
from presmoke.record.run import Attempt, RunRecord

MAX_SLOWER = 30
TREND_WIDTH, TREND_HEIGHT = 150, 24


class Step(Struct, frozen=True):
    x: float
    y: float
    ratio: float
    commit: str | None


class Trend(Struct, frozen=True):
    """`points` are those of an SVG path. It ends with this run, and its axis starts at 0."""

    points: str
    runs: int
    steps: list[Step]


class Row(Struct, frozen=True):
    """The bars are in percent of the longer one."""

    kernel: Kernel
    change: Change | None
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
        return bool(self.slower or self.comparison.note or self.comparison.vanished)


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
    """The slower kernels come first, and then the largest."""
    comparison = compare_kernels(reference.baseline or KernelTimings(), now.timings)
    changes = {identity(change.after): change for change in comparison.changes}
    slower, kernels = comparison.slower, largest(now.timings.kernels, len(now.timings.kernels))
    shown = dict.fromkeys([*(each.after for each in slower[:MAX_SLOWER]), *kernels[:KERNELS_KEPT]])
    runs = [run for run in reference.history if not difference_between(run.timings, now.timings)]
    rows = []
    for kernel in shown:
        change = changes.get(identity(kernel))
        before_us = change.before.median_us if change else 0.0
        bars = (
            round(100 * us / max(before_us, kernel.median_us), 1)
            for us in (before_us, kernel.median_us)
        )
        series = [
            (run.commit, earlier)
            for run in runs
            for earlier in run.timings.kernels
            if identity(earlier) == identity(kernel)
        ]
        trend = _trend([*series, (now.commit, kernel)]) if series else None
        rows.append(Row(kernel, change, next(bars), next(bars), trend))
    return KernelChart(rows, len(kernels) - len(rows), comparison, len(slower))


def _trend(series: Sequence[tuple[str | None, Kernel]]) -> Trend:
    commits, kernels = zip(*series, strict=True)
    highest_us = max(kernel.median_us for kernel in kernels)
    xs = [round(TREND_WIDTH * index / (len(series) - 1), 1) for index in range(len(series))]
    ys = [round(TREND_HEIGHT * (1 - kernel.median_us / highest_us), 1) for kernel in kernels]
    return Trend(
        " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True)),
        len(series),
        [Step(xs[i], ys[i], change.ratio, commits[i]) for i, change in steps(kernels).items()],
    )
