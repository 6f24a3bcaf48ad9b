"""This checkout against another, such as the last release, in turns.

    python -m benchmarks.regression CHECKOUT [--quick] [mixed] [empty] [flood] [checkout]

Exits with 1 if this one is more than a tenth slower, or in the mixed suite slower at all.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.contenders import Contenders
from benchmarks.measure import at_most, judge
from tests.schedule.workloads import MIXED_CASES, empty_timings, mixed_timings

OURS = Path(__file__).parents[1]
NOISE = 0.01
"""Of the mixed suite, which mostly sleeps."""
SECRETS = {f"SERVICE_{number}_TOKEN": f"{number}f3a9c1d7e5b2a8c4" for number in range(12)}


def mixed(root: Path, quick: bool) -> Contenders:
    return Contenders(root, mixed_timings(0, 8 if quick else MIXED_CASES))


def empty(root: Path, quick: bool) -> Contenders:
    return Contenders(root, empty_timings(10 if quick else 300))


def flood(root: Path, quick: bool) -> Contenders:
    """One stage that prints 1 GB."""
    suite = Contenders(root, empty_timings(1))
    stage = f"head -c {'1M' if quick else '1G'} < <(yes 'step 17 of the kernel took 12 us')"
    next(root.glob("cases/*/run.sh")).write_text(f'[ "$1" != run ] || {stage}\n')
    return suite


def checkout(root: Path, quick: bool) -> Contenders:
    """The empty suite, beside 50,000 files that are no case's."""
    for number in range(50 if quick else 50_000):
        (root / f"src/{number // 100}").mkdir(parents=True, exist_ok=True)
        (root / f"src/{number // 100}/{number}.h").touch()
    return empty(root, quick)


PARTS: dict[str, tuple[Callable[[Path, bool], Contenders], int, float]] = {
    "mixed": (mixed, 3, 1 + NOISE),
    "empty": (empty, 11, 1.1),
    "flood": (flood, 3, 1.1),
    "checkout": (checkout, 5, 1.1),
}
"""Each with its rounds and its limit."""


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare the gate's speed with another checkout.")
    parser.add_argument("other", type=Path, metavar="CHECKOUT")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    targets = []
    for name in args.parts or PARTS:
        make, rounds, limit = PARTS[name]
        with tempfile.TemporaryDirectory(prefix="presmoke-regression-") as work:
            suite, ratios = make(Path(work), args.quick), []
            for _ in range(1 if args.quick else rounds):
                theirs, ours = (
                    suite.presmoke_afresh(PYTHONPATH=str(each.resolve()), **SECRETS).seconds
                    for each in (args.other, OURS)
                )
                print(f"{name}: {ours:.2f} s, against {theirs:.2f} s", flush=True)
                ratios.append(ours / theirs)
        targets.append(at_most(f"{name}, times the other", statistics.median(ratios), limit))
    return 0 if judge(targets, quick=args.quick) else 1


if __name__ == "__main__":
    sys.exit(main())
