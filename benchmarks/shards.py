"""How even shards are on heavy-tailed timings, and how long a large suite takes to list.

    python -m benchmarks.shards [--quick]

No split can beat the bound: the mean of the shards, or the longest case if that is longer.
Exits with 1 if a target is missed.
"""

import argparse
import random
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks.measure import Target, at_most, judge, measure, typical
from presmoke.model.case import Case, CaseKey, Command, Stage, Timing
from presmoke.suite.shards import split_into_shards

MAX_PERCENT_OVER = 3
MAX_LISTING_S = 3
DISTRIBUTIONS: dict[str, Callable[[random.Random], float]] = {
    "log-normal": lambda rng: 30 * rng.lognormvariate(0, 1.2),
    "Pareto": lambda rng: 10 * rng.paretovariate(1.5),
}


def percent_over(seconds: Mapping[str, float], count: int, *, by_time: bool) -> float:
    """By how much the slowest shard exceeds the bound."""
    commands = {Stage.RUN: Command((), "", "", 1)}
    cases = [Case(id=name, stem=name, sample=name, commands=commands) for name in seconds]
    timings = {CaseKey(name, "npu"): Timing(run=value) for name, value in seconds.items()}
    loads: Counter[int] = Counter()
    for key, index in split_into_shards(cases, count, timings if by_time else {}).items():
        loads[index] += seconds[key.id]
    bound = max(sum(seconds.values()) / count, *seconds.values())
    return 100 * (max(loads.values()) / bound - 1)


def evenness(count: int, seeds: int) -> Target:
    worst = 0.0
    for name, draw in DISTRIBUTIONS.items():
        for size in (100, 500):
            generators = map(random.Random, range(seeds))
            suites = [{f"case{n}": draw(rng) for n in range(size)} for rng in generators]
            row = f"{count:6}  {name:12}{size:6}"
            for by_time in (False, True):
                over = [percent_over(suite, count, by_time=by_time) for suite in suites]
                row += f"{statistics.median(over):18.1f}{max(over):7.1f}"
            print(row)
            worst = max(worst, *over)
    return at_most(f"slowest of {count} shards, % over the bound", worst, MAX_PERCENT_OVER)


def listing(kind: str, items: int, repeats: int) -> Target:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for number in range(items):
            (root / f"test_{number}.py").touch()
        tests = (f"add_test(test_{number} /bin/true)\n" for number in range(items))
        (root / "CTestTestfile.cmake").write_text("".join(tests))
        keys = {
            "files": 'files = "test_*.py"\nrun = "true"',
            "list": 'list = "ls test_*.py"\nrun = "true"',
            "ctest": 'ctest = "."',
        }
        (root / "presmoke.toml").write_text(f'[[suite]]\nname = "s"\n{keys[kind]}\n')
        command = [sys.executable, "-m", "presmoke", "list", "--project-root", root]
        cost = typical(measure(command) for _ in range(repeats))
    return at_most(f"seconds to list {items} items of `{kind}`", cost.seconds, MAX_LISTING_S)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure shards and the listing of a suite.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    seeds, items, repeats = (2, 100, 1) if quick else (100, 10_000, 3)
    print(f"Percent over the bound, in {seeds} suites of each kind")
    print(
        f"shards  timings      cases{'by count: median':>18}  worst{'by time: median':>18}  worst"
    )
    targets = [evenness(count, seeds) for count in (4, 8)]
    targets += [listing(kind, items, repeats) for kind in ("files", "list", "ctest")]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
