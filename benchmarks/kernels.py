"""How often the gate on kernel speed catches a planted slowdown, and how often it errs.

    python -m benchmarks.kernels [--quick]

Each trial makes a baseline, a first and a second run from one real profile, with fresh noise in
each, and asks the functions that the gate asks. Without the third-party samples it takes a
generated profile. Exits with 1 if, at full size, a target is missed.
"""

import argparse
import itertools
import math
import random
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

from benchmarks.measure import Target, at_least, at_most, judge
from presmoke.model.profile import Kernel, KernelTimings
from presmoke.profiling.discover import discover
from presmoke.profiling.kernels import read_launches, summarise
from presmoke.profiling.launches import KernelKey, Series
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.slowdowns import compare_kernels, confirmed
from tests.profiling.cluster_profile import REAL_LAUNCHES, generate
from tests.support.samples import SAMPLES

SETS = SAMPLES / "kernels"
PAIR = ("text_pytorch_l1", "db_pytorch_l1")
# By a kernel's time in us: the median, 95th percentile and largest change between two real runs.
BETWEEN_RUNS = ((10, 0.042, 0.16, 0.47), (100, 0.027, 0.13, 0.37), (math.inf, 0.007, 0.046, 0.13))
# The median and largest change between medians of 100 launches.
BETWEEN_BLOCKS = 0.007, 0.022
WARM_UP_FROM_LAUNCHES = 20
"""The samples with fewer launches of a kernel are steps of a job that was already warm."""

Profile = list[tuple[KernelKey, Series]]


class Plant(NamedTuple):
    factor: float
    above_us: float
    launches: int
    """Real launches are repeated until there are so many."""

    def __str__(self) -> str:
        launches = f", {self.launches} launches" if self.launches > 1 else ""
        return f"{self.factor:g} times, over {self.above_us:g} us{launches}"


PLANTS = (Plant(2, 10, 1), Plant(1.25, 100, 1), Plant(1.1, 10, 100))


def load(directory: Path) -> Profile:
    notes = ReadingNotes()
    found = discover(directory, notes)
    ranked = [each for each in found.ranks.values() if each.has_rank_id]
    tables = [*found.other_tables, *(table for each in ranked for table in each.kernel_tables)]
    return list(read_launches(tables[0], notes).kernels.items())


def launch_noise(us: float, rng: random.Random) -> float:
    """A factor for one run, such that the ratio of two runs has about the measured quantiles.

    The largest of some hundred real pairs is taken as the 99.8th percentile, and each of the two
    runs may reach it alone, so the tail of the ratio is heavier than the real one.
    """
    _, usual, rare, largest = next(row for row in BETWEEN_RUNS if us < row[0])
    quantiles = [(0, 0), (0.5, usual * 0.55), (0.95, rare * 0.7), (0.999, largest), (1, largest)]
    draw = rng.random()
    (p0, low), (p1, high) = next(p for p in itertools.pairwise(quantiles) if draw < p[1][0])
    # The tail falls off exponentially.
    share = math.log((1 - draw) / (1 - p0)) / math.log((1 - p1) / (1 - p0)) if p1 < 1 else 0
    return (1 + low + share * (high - low)) ** rng.choice((1, -1))


def block_noise(rng: random.Random) -> float:
    usual, largest = BETWEEN_BLOCKS
    deviation = usual / NormalDist().inv_cdf(0.75) / math.sqrt(2)
    return 1 + max(-largest, min(largest, rng.gauss(0, deviation)))


def noisy(key: KernelKey, durations: Sequence[float], factor: float, rng: random.Random) -> Kernel:
    series, shift = Series(), factor * block_noise(rng) if len(durations) > 1 else factor
    series.durations.extend(us * shift * launch_noise(us, rng) for us in durations)
    if len(durations) >= WARM_UP_FROM_LAUNCHES:
        for index in range(rng.randint(1, 10)):
            series.durations[index] *= rng.uniform(1.0, 6.3)
    series.bounds.append(None)
    return summarise(key, "level1", None, None, [series])


def is_red(run: Callable[[bool], KernelTimings]) -> bool:
    """`run` is told whether it comes after the change."""
    baseline = run(False)
    first = compare_kernels(baseline, run(True))
    return bool(first.slower and confirmed(first, compare_kernels(baseline, run(True))))


def caught(profiles: Sequence[Profile], plant: Plant, trials: int, rng: random.Random) -> float:
    """The planted kernel is judged alone, so that no false alarm counts as a catch."""
    candidates = [
        (key, list(series.durations) * math.ceil(plant.launches / len(series.durations)))
        for profile in profiles
        for key, series in profile
        if summarise(key, "level1", None, None, [series]).median_us > plant.above_us
    ]

    def trial(key: KernelKey, durations: list[float]) -> bool:
        return is_red(
            lambda after: KernelTimings((noisy(key, durations, plant.factor if after else 1, rng),))
        )

    return 100 * sum(trial(*rng.choice(candidates)) for _ in range(trials)) / trials


def false_alarms(profile: Profile, trials: int, rng: random.Random) -> float:
    def run(_: bool) -> KernelTimings:
        return KernelTimings(tuple(noisy(key, each.durations, 1, rng) for key, each in profile))

    return 100 * sum(is_red(run) for _ in range(trials)) / trials


def real_pair() -> Target:
    first, second = (
        KernelTimings(
            tuple(summarise(key, "level1", None, None, [s]) for key, s in load(SETS / name))
        )
        for name in PAIR
    )
    slower = compare_kernels(first, second).slower + compare_kernels(second, first).slower
    return at_most("slower kernels between two real runs, both ways", len(slower), 0)


def main() -> int:
    parser = argparse.ArgumentParser(description="Plant slowdowns in kernel timings.")
    parser.add_argument("--quick", action="store_true", help="few trials, to see that it works")
    args = parser.parse_args()
    plants, unchanged = (200, 5) if args.quick else (10_000, 500)
    rng, targets = random.Random(0), []
    if SETS.is_dir():
        profiles = {path.name: load(path) for path in sorted(SETS.iterdir()) if path.is_dir()}
        targets.append(real_pair())
    else:
        with tempfile.TemporaryDirectory(prefix="presmoke-kernels-") as name:
            profiles = {"generated": load(generate(Path(name), 1, 1, 1, launches=REAL_LAUNCHES))}
    alarms = []
    for name, profile in profiles.items():
        alarms.append(false_alarms(profile, unchanged, rng))
        print(
            f"{name:<22}{len(profile):>4} kernels, {alarms[-1]:4.1f}% of {unchanged} red",
            flush=True,
        )
    for plant in PLANTS:
        share = caught(list(profiles.values()), plant, plants, rng)
        targets.append(at_least(f"% caught: {plant}", share, 99))
    targets.append(at_most("% of unchanged cases that go red", sum(alarms) / len(alarms), 0.99))
    return 0 if judge(targets, quick=args.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
