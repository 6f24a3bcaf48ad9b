"""How busy `pytest --npu` keeps 8 cards, on sleeping tests that take 1, 2 or 4 of them.

    python -m benchmarks.pytest_cards [--quick] [--compare-with CHECKOUT]

A card is busy while a test's body runs on it. The session is timed as a whole process, with the
start of every worker. Exits with 1 if it is not green or, at full size, if the target is missed.
With --compare-with, the same session is also timed with the presmoke of that checkout, and so is
a session of empty tests, which shows the whole overhead and has no target.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import at_least, at_most, judge, measure
from tests.support.project import Project

CARDS = 8
CARD_COUNTS = (1, 1, 1, 1, 1, 1, 2, 4)
"""A quarter of the tests take several cards."""
MIN_BUSY = 0.85
MAX_SLOWDOWN = 1.05

SUITE = """
import os, time
import pytest

@pytest.mark.parametrize(
    ("cards", "seconds"),
    [pytest.param(*test, marks=pytest.mark.npu(cards=test[0])) for test in {tests}],
)
def test_kernel(npu, cards, seconds):
    assert len(npu.cards) == cards
    time.sleep(seconds)
    with open(os.environ["NOTES"] + "/busy", "a") as notes:
        print(cards * seconds, file=notes)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description="Time a pytest session of mixed card counts.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument(
        "--compare-with", type=Path, metavar="CHECKOUT", help="another checkout of presmoke to time"
    )
    options = parser.parse_args()
    quick, other = options.quick, options.compare_with
    if other and not (other / "presmoke/pytest_plugin").is_dir():
        parser.error(f"{other} is not a checkout of presmoke")
    rounds, shortest, longest = (2, 0.1, 0.3) if quick else (25, 2.0, 5.0)
    chance = random.Random(0)
    tests = [(cards, round(chance.uniform(shortest, longest), 2)) for cards in CARD_COUNTS * rounds]
    chance.shuffle(tests)
    sizes = sorted(Counter(cards for cards, _ in tests).items())
    mix = ", ".join(f"{count} on {cards}" for cards, count in sizes)
    print(f"tests of {shortest:g} to {longest:g} s: {mix} of {CARDS} virtual cards", flush=True)
    ours = Path(__file__).parents[1]
    for checkout in filter(None, [ours, other]):  # Neither should pay for compiling its modules.
        time_session([(1, 0.0)], checkout)
    seconds, bound = time_session(tests, ours)
    print(f"the session took {seconds:.1f} s; its tests would fill the cards for {bound:.1f} s")
    targets = [at_least("share of the time that the cards are busy", bound / seconds, MIN_BUSY)]
    if other:
        before, _ = time_session(tests, other)
        print(f"with {other}, it took {before:.1f} s")
        targets.append(
            at_most("time, as a multiple of the other's", seconds / before, MAX_SLOWDOWN)
        )
        empty = [(1, 0.0)] * (20 if quick else 2000)
        now, before = (time_session(empty, checkout)[0] for checkout in (ours, other))
        print(f"{len(empty)} empty tests took {now:.2f} s, and {before:.2f} s with {other}")
    return 0 if judge(targets, quick=quick) else 1


def time_session(tests: list[tuple[int, float]], checkout: Path) -> tuple[float, float]:
    """The seconds that the session takes with this presmoke, and the least that it could take."""
    with tempfile.TemporaryDirectory(prefix="presmoke-pytest-") as name:
        project = Project(Path(name, "project"), Path(name, "machine"))
        project.write("test_kernels.py", SUITE.format(tests=tests))
        flags = ["--npu", f"--npu-cards=virtual:{CARDS}", "-n", "auto", f"--basetemp={name}/tmp"]
        command = [sys.executable, "-m", "pytest", "-q", *flags]
        environ = {**project.env, "PYTHONPATH": str(checkout.resolve())}
        environ.pop("PYTHONDONTWRITEBYTECODE", None)
        seconds = measure(command, cwd=project.root, env=environ).seconds
        busy = [float(line) for line in project.noted("busy")]
    if len(busy) != len(tests):
        sys.exit(f"{len(tests)} tests made {len(busy)} runs")
    return seconds, sum(busy) / CARDS


if __name__ == "__main__":
    sys.exit(main())
