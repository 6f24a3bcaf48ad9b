"""Decide from kernel timings what became slower, which card is slow, and whether limits hold.

These are pure functions. The gate, `compare` and the reports all ask them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from statistics import median, median_low
from typing import Literal, NamedTuple

from msgspec import Struct

from presmoke.model.card import CardRef
from presmoke.model.profile import Kernel, KernelTimings
from presmoke.util.text import abridged

MAX_WARM_UP = 10
# Between runs of one program, single launches differed by up to 37% or 5 us, and by up to 13%
# above 100 us. Medians of 100 launches differed by up to 2.2%.
SHORT_MARGIN, SHORT_UP_TO_US = 0.40, 85.0
LONG_MARGIN, LONG_FROM_US = 0.14, 100.0
MARGIN_US = 5.0
LEAST_MARGIN, LEAST_FROM_LAUNCHES = 0.05, 90
STANDARD_ERRORS = 2.0
SLOW_CARD = 1.1
RENAMED = "the renamed kernels"

Identity = tuple[str, str, str]
"""What two runs of a kernel have in common: its name, its shapes and the way of profiling."""
Device = tuple[int | None, int | None]
"""A rank and its device."""


class KernelChange(Struct, frozen=True):
    before: Kernel
    after: Kernel

    @property
    def ratio(self) -> float:
        return self.after.typical_us / self.before.typical_us

    @property
    def margin(self) -> float:
        """The share by which noise alone may slow it."""
        before, after = self.before, self.after
        share_long = (before.median_us - SHORT_UP_TO_US) / (LONG_FROM_US - SHORT_UP_TO_US)
        widest = SHORT_MARGIN + (LONG_MARGIN - SHORT_MARGIN) * min(1.0, max(0.0, share_long))
        count = min(each.count - warm_up(each.count) for each in (before, after))
        evidence = min(1.0, math.log(count, LEAST_FROM_LAUNCHES))
        by_count = widest * math.pow(LEAST_MARGIN / widest, evidence)
        error = math.hypot(before.error_us / before.median_us, after.error_us / after.median_us)
        by_error = min(widest, STANDARD_ERRORS * error)
        return max(by_count, by_error, MARGIN_US / math.sqrt(count) / before.median_us)

    @property
    def is_slower(self) -> bool:
        return self.ratio > 1 + LEAST_MARGIN and self.ratio > 1 + self.margin

    @property
    def lost_us(self) -> float:
        return (self.after.median_us - self.before.median_us) * self.after.count

    def __str__(self) -> str:
        times = f"{self.before.median_us:.4g} -> {self.after.median_us:.4g} us"
        if self.after.median_us >= 1000:
            times = f"{self.before.median_us:.0f} -> {self.after.median_us:.0f} us"
        return f"{self.after.label} {times} ({self.ratio:.2f}x)"


class KernelComparison(Struct, frozen=True):
    """`note` says in words why a `state` is `missing` or `incomparable`."""

    state: Literal["compared", "no_baseline", "missing", "incomparable"]
    note: str = ""
    changes: tuple[KernelChange, ...] = ()
    """Of every kernel that both have, and of the renamed ones together, the largest loss first."""
    vanished: tuple[Kernel, ...] = ()

    @property
    def slower(self) -> tuple[KernelChange, ...]:
        return tuple(change for change in self.changes if change.is_slower)


class SlowCard(NamedTuple):
    card: CardRef
    ratio: float
    evidence: str


def warm_up(launches: int) -> int:
    """How many of a process's first launches of a kernel stay out of its median."""
    return min(MAX_WARM_UP, launches // 2)


def identity(kernel: Kernel) -> Identity:
    return kernel.name, kernel.shapes, kernel.method


def compare_kernels(baseline: KernelTimings, current: KernelTimings) -> KernelComparison:
    if baseline.has_profile and not (current.has_profile or current.kernels):
        return KernelComparison("missing", "the baseline has a profile, and this run has none")
    if not baseline.kernels:
        return KernelComparison("no_baseline")
    if not current.kernels:
        return KernelComparison("missing", "the baseline has kernel timings, and this run has none")
    if difference := difference_between(baseline, current):
        return KernelComparison("incomparable", f"kernels not compared: {difference}")
    before, after = representatives(baseline.kernels), representatives(current.kernels)
    changes = [KernelChange(before[key], kernel) for key, kernel in after.items() if key in before]
    gone, new = _only_in(before, after), _only_in(after, before)
    if not changes:
        gone, new = list(before.values()), list(after.values())
    if gone and new:
        changes.append(KernelChange(_as_one(gone), _as_one(new)))
    return KernelComparison(
        "compared",
        changes=tuple(sorted(changes, key=lambda change: -change.lost_us)),
        vanished=tuple(kernel for key, kernel in before.items() if key not in after),
    )


def _only_in(kernels: Mapping[Identity, Kernel], others: Mapping[Identity, Kernel]) -> list[Kernel]:
    names = {kernel.name for kernel in others.values()}
    return [kernel for kernel in kernels.values() if kernel.name not in names]


def _as_one(kernels: Sequence[Kernel]) -> Kernel:
    """Renamed kernels cannot be paired, so their times are added up, per launch of the rarest."""
    count = min(kernel.count for kernel in kernels)
    time_us = sum(kernel.typical_us * kernel.count for kernel in kernels) / count
    error_us = math.hypot(*(kernel.error_us * kernel.count for kernel in kernels)) / count
    method = kernels[0].method
    return Kernel(RENAMED, "", count, time_us * count, time_us, method=method, error_us=error_us)


def difference_between(baseline: KernelTimings, current: KernelTimings) -> str | None:
    """Why their timings say nothing about each other, if so."""

    def traits(timings: KernelTimings) -> Iterator[tuple[str, set[str | None]]]:
        yield "another chip", {timings.arch}
        yield "another chip", {timings.card_name}
        yield "another chip", {kernel.chip for kernel in timings.kernels}
        yield "another way of profiling", {kernel.method for kernel in timings.kernels}

    for (what, before), (_, after) in zip(traits(baseline), traits(current), strict=True):
        was, now = sorted(filter(None, before)), sorted(filter(None, after))
        if was and now and set(was).isdisjoint(now):
            return f"{what} ({', '.join(now)}; the baseline has {', '.join(was)})"
    return None


def representatives(kernels: Sequence[Kernel]) -> dict[Identity, Kernel]:
    """Devices differ from run to run, so each kernel is taken from its slowest sound one."""
    slow = slow_devices(kernels)
    ordered = sorted(kernels, key=lambda k: ((k.rank, k.device) not in slow, k.median_us))
    return {identity(kernel): kernel for kernel in ordered if kernel.median_us > 0}


def largest(kernels: Sequence[Kernel], limit: int) -> tuple[Kernel, ...]:
    """The representatives with the largest totals."""
    return tuple(sorted(representatives(kernels).values(), key=lambda k: -k.total_us)[:limit])


def steps(series: Sequence[Kernel]) -> dict[int, KernelChange]:
    """Where a kernel's time moves beyond noise and stays there, by the index of the first run."""
    found = {}
    for index in range(1, len(series)):
        before, after = series[max(0, index - 2) : index], series[index : index + 2]
        pairs = [(earlier, later) for earlier in before for later in after]
        is_slower = all(KernelChange(earlier, later).is_slower for earlier, later in pairs)
        if is_slower or all(KernelChange(later, earlier).is_slower for earlier, later in pairs):
            found[index] = KernelChange(before[-1], after[0])
    return found


def confirmed(first: KernelComparison, second: KernelComparison) -> tuple[KernelChange, ...]:
    """The slowdowns of a first run that a second one does not clear.

    Only a timing within the margin clears a kernel. A second run without one clears nothing.
    """
    again = {identity(change.after): change for change in second.changes}
    changes = (again.get(identity(change.after), change) for change in first.slower)
    return tuple(change for change in changes if change.is_slower)


def describe_slowdowns(changes: Sequence[KernelChange]) -> str:
    return ", ".join(abridged(list(map(str, changes)), 1))


def broken_limits(limits: Mapping[str, float], kernels: Sequence[Kernel]) -> list[str]:
    """A sentence for each glob of `max_kernel_us` that is exceeded or matches nothing."""
    timed, problems = representatives(kernels).values(), []
    for glob, limit_us in limits.items():
        matches = [k for k in timed if k.name == glob or fnmatchcase(k.name, glob)]
        if not matches:
            cause = "" if kernels else ": the case left no kernel timings"
            problems.append(f'"{glob}" of max_kernel_us matches no kernel{cause}')
        elif (worst := max(matches, key=lambda kernel: kernel.median_us)).median_us > limit_us:
            problems.append(
                f"{worst.label} takes {worst.median_us:g} us, "
                f'and max_kernel_us allows "{glob}" {limit_us:g}'
            )
    return problems


def slow_devices(kernels: Sequence[Kernel]) -> dict[Device, float]:
    """The devices of one profile that are slower than their peers, and by what factor."""
    peers = defaultdict(list)
    for kernel in kernels:
        if kernel.median_us > 0:
            peers[identity(kernel)].append(kernel)
    changes = defaultdict(list)
    for some in peers.values():
        if len(some) > 1:
            usual = sorted(some, key=lambda kernel: kernel.median_us)[(len(some) - 1) // 2]
            for kernel in some:
                changes[kernel.rank, kernel.device].append(KernelChange(usual, kernel))
    ratios = {device: _general_slowdown(some) for device, some in changes.items()}
    return {device: ratio for device, ratio in ratios.items() if ratio}


def _general_slowdown(changes: Sequence[KernelChange]) -> float | None:
    """The usual ratio, if most kernels are slower, and most of the time is beyond noise."""
    ratio = median_low(change.ratio for change in changes)
    if ratio < SLOW_CARD:
        return None
    slower_us = sum(change.after.total_us for change in changes if change.is_slower)
    return ratio if 2 * slower_us > sum(change.after.total_us for change in changes) else None


def slow_cards(runs: Iterable[Sequence[tuple[Sequence[CardRef], KernelTimings]]]) -> list[SlowCard]:
    """The cards on which most cases were slower than on other cards.

    `runs` has, for each case that ran twice or more, the cards and the timings of each attempt.
    """
    ratios: dict[CardRef, list[float | None]] = defaultdict(list)
    for attempts in runs:
        for cards, timings in attempts:
            for other_cards, other in attempts:
                own = set(cards) - set(other_cards)
                if own and (changes := compare_kernels(other, timings).changes):
                    # Among several cards, a slowdown does not say whose it is.
                    ratio = _general_slowdown(changes)
                    for card in own if len(own) == 1 or ratio is None else ():
                        ratios[card].append(ratio)
    found = []
    for card, some in sorted(ratios.items()):
        if 2 * len(slow := [ratio for ratio in some if ratio]) > len(some):
            evidence = (
                f"its kernels took {median(slow):.2f} times as long as on other cards, "
                f"in {len(slow)} of {len(some)} comparisons"
            )
            found.append(SlowCard(card, median(slow), evidence))
    return found
