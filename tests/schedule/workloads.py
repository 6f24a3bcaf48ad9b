"""The suites that the benchmarks run."""

import math
import random
from collections.abc import Mapping
from pathlib import Path

from presmoke.model.case import Timing

CARDS = 8
JOBS = 4
MIXED_CASES = 160
MEDIAN_RUN_S, LONGEST_RUN_S = 0.42, 1.6
BUILD_PER_RUN, LONGEST_BUILD_S = 2.6, 7.0
SIGMA = 0.9


def mixed_timing(rng: random.Random) -> Timing:
    """A case's build and run times are drawn apart from each other."""
    build, run = (rng.lognormvariate(math.log(MEDIAN_RUN_S), SIGMA) for _ in range(2))
    return Timing(
        build=round(min(BUILD_PER_RUN * build, LONGEST_BUILD_S), 3),
        run=round(min(run, LONGEST_RUN_S), 3),
    )


def mixed_timings(seed: int, cases: int = MIXED_CASES) -> dict[str, Timing]:
    rng = random.Random(seed)
    return {f"case{number:05}": mixed_timing(rng) for number in range(cases)}


def empty_timings(cases: int) -> dict[str, Timing]:
    return {f"case{number:05}": Timing() for number in range(cases)}


def bound(timings: Mapping[str, Timing], cards: int = CARDS) -> float:
    """No schedule can be shorter."""
    builds, runs = zip(*((timing.build, timing.run) for timing in timings.values()), strict=True)
    return max(
        max(timing.total for timing in timings.values()),
        min(builds) + sum(runs) / cards,
        sum(builds) / (cards * JOBS),
    )


def write_runners(root: Path, timings: Mapping[str, Timing]) -> list[Path]:
    """`run.sh` cases of sleeps. A run stage hangs on the card that HANG_CARD names."""
    runners = []
    for name, timing in timings.items():
        hang = '[ "$ASCEND_RT_VISIBLE_DEVICES" = "${HANG_CARD-none}" ] && sleep 600'
        build, run = f"sleep {timing.build}", f"{hang}; sleep {timing.run}"
        script = f'case "$1" in\nbuild) {build} ;;\nrun) {run} ;;\nesac\n'
        runners.append(root / "cases" / name / "run.sh")
        runners[-1].parent.mkdir(parents=True)
        runners[-1].write_text(script if timing.total else "exit 0\n")
    return runners
