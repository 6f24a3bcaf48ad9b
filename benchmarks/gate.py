"""The gate against CTest, pytest-xdist and xargs.

    python -m benchmarks.gate [--quick] [mixed] [empty] [large] [links] [probe]

All run as commands, start-up and reports included. Exits with 1 if a target is missed.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.contenders import Contenders
from benchmarks.measure import Target, at_most, judge, typical
from presmoke.model.case import Timing
from tests.schedule.workloads import MIXED_CASES, bound, empty_timings, mixed_timings
from tests.support.project import Project

ROUNDS = 5
EMPTY_ROUNDS = 15
"""These are bound by the CPU, whose speed differs by a tenth from one round to the next."""


def medians(title: str, rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    print(f"\n{title}: the median, then each round")
    columns = {name: [each[name] for each in rounds] for name in rounds[0]}
    for name, values in columns.items():
        each = " ".join(f"{value:.2f}" for value in values)
        print(f"  {name:<48}{statistics.median(values):7.2f}  ({each})", flush=True)
    return {name: statistics.median(values) for name, values in columns.items()}


def mixed(work: Path, quick: bool) -> Iterator[Target]:
    rounds = []
    for seed in range(1 if quick else ROUNDS):
        timings = mixed_timings(seed, 8 if quick else MIXED_CASES)
        suite, best = Contenders(work / f"mixed{seed}", timings), bound(timings)
        seconds = {
            "presmoke, first run": suite.presmoke().seconds,
            "CTest, first run": suite.ctest().seconds,
            "presmoke, with timings": suite.presmoke().seconds,
            "CTest, with timings": suite.ctest().seconds,
            "pytest-xdist": suite.xdist().seconds,
        }
        hanging = suite.presmoke_afresh(TIMEOUT="2", HANG_CARD="3").seconds
        ratios = {name: value / best for name, value in seconds.items()}
        rounds.append({**ratios, "hang, times healthy": hanging / seconds["presmoke, first run"]})
    found = medians("Mixed, times the bound", rounds)
    ours, theirs = found["presmoke, first run"], found["CTest, first run"]
    yield at_most("mixed, first run, times CTest", ours / theirs, 1.05)
    yield at_most("mixed, with timings, times the bound", found["presmoke, with timings"], 1.10)
    yield at_most(
        "mixed, one card hangs, times the healthy run", found["hang, times healthy"], 1.15
    )


def empty(work: Path, quick: bool) -> Iterator[Target]:
    suite = Contenders(work / "empty", empty_timings(10 if quick else 300))
    rounds = [
        {
            "xargs": suite.xargs().seconds,
            "presmoke": suite.presmoke().seconds,
            "CTest": suite.ctest().seconds,
            "pytest-xdist": suite.xdist().seconds,
        }
        for _ in range(1 if quick else EMPTY_ROUNDS)
    ]
    medians("Empty, in seconds", rounds)
    found = medians("Empty, within each round", [_ratios(seconds) for seconds in rounds])
    yield at_most("empty, times CTest", found["presmoke, times CTest"], 1.25)


def _ratios(seconds: Mapping[str, float]) -> dict[str, float]:
    contenders = [name for name in seconds if name != "xargs"]
    ratios = {f"{name}, times xargs": seconds[name] / seconds["xargs"] for name in contenders}
    return {**ratios, "presmoke, times CTest": seconds["presmoke"] / seconds["CTest"]}


def large(work: Path, quick: bool) -> Iterator[Target]:
    costs = {}
    print("\nEmpty, by size")
    for size in (5, 50) if quick else (500, 5000):
        suite = Contenders(work / f"large{size}", empty_timings(size))
        costs[size] = cost = typical(suite.presmoke() for _ in range(1 if quick else 3))
        print(f"  {size:5} cases {cost.seconds:7.2f} s {cost.megabytes:5.0f} MB", flush=True)
    small, big = costs.values()
    yield at_most("time per case, at ten times the cases", big.seconds / 10 / small.seconds, 1.2)
    yield at_most("MB, at ten times the cases", big.megabytes, 150)


def links(work: Path, quick: bool) -> Iterator[Target]:
    shapes = {
        "no links": lambda number: "",
        "a common prerequisite": lambda number: 'needs = ["case0"]' if number else "",
        "a chain": lambda number: f'needs = ["case{number - 1}"]' if number else "",
        "one lock": lambda number: 'locks = ["all"]',
        "one group": lambda number: 'group = "all"',
    }
    print("\nSeconds to the first stage, at two sizes")
    for name, keys in shapes.items():
        seconds = []
        for size in (3, 30) if quick else (300, 3000):
            project = Project(work / f"{name} {size}", work / "host")
            for number in range(size):
                project.write(f"cases/case{number}/case.toml", f'run = "false"\n{keys(number)}')
            seconds.append(statistics.median(_first_stage_after(project) for _ in range(3)))
        print(f"  {name:<24}{seconds[0]:7.2f}{seconds[1]:7.2f}", flush=True)
        yield at_most(f"{name}, at ten times the cases", seconds[1] / seconds[0], 10)


def _first_stage_after(project: Project) -> float:
    began = time.time()
    run = project.run(cards="virtual:8", max_failures=1, retries=0)
    return run.events("stage_started")[0]["time"] - began


def probe(work: Path, quick: bool) -> Iterator[Target]:
    timings = mixed_timings(0, 8 if quick else MIXED_CASES // 2)
    longer = {name: Timing(2.1 + each.build, each.run) for name, each in timings.items()}
    suite = Contenders(work / "probe", longer)
    rounds = [
        {what: suite.presmoke_afresh(PRESMOKE_PROBE=what).seconds for what in ("none", "sleep 2")}
        for _ in range(1 if quick else 3)
    ]
    found = medians("By probe, in seconds", rounds)
    yield at_most("with a probe of 2 s, times without", found["sleep 2"] / found["none"], 1.02)


def main() -> int:
    parts = {part.__name__: part for part in (mixed, empty, large, links, probe)}
    parser = argparse.ArgumentParser(description="Compare the gate with its peers.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if shutil.which("ctest") is None:
        parser.error("ctest is not on PATH; it comes with CMake")
    with tempfile.TemporaryDirectory(prefix="presmoke-gate-") as work:
        chosen = (parts[name] for name in args.parts or parts)
        targets = [target for part in chosen for target in part(Path(work), args.quick)]
    return 0 if judge(targets, quick=args.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
