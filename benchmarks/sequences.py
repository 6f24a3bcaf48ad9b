"""Seeded sequences of run, stop, kill, edit, resume, rerun, repeat, shard, merge and report.

    python -m benchmarks.sequences [--sequences N] [--processes N] [--seed S] [--checkout DIR]

tests/support/sequences.py holds each against a model of which cases truly pass. Exits with 1 if any
goes wrong. `--checkout` names another checkout of presmoke to test, such as an earlier release.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.launcher import CHECKOUT, launching
from tests.support.sequences import run_sequences

BATCH = 100


def run_batch(checkout: Path, count: int, seed: int) -> tuple[Counter[str], list[tuple[str, ...]]]:
    """How often each thing happened, and each violation's sequence, kind and detail."""
    found: list[tuple[str, ...]] = []

    def on_violation(error: AssertionError, number: int) -> None:
        found.append((f"seed {seed}, sequence {number}", *error.args))

    if os.access("/dev/shm", os.W_OK):
        tempfile.tempdir = "/dev/shm"  # A run is mostly making and removing small files.
    with launching(checkout) as launcher:
        return run_sequences(launcher, count, seed, on_violation), found


def main() -> int:
    parser = argparse.ArgumentParser(description="Look for a false green in sequences of runs.")
    parser.add_argument("--sequences", type=int, default=2000)
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)) + 1)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    parser.add_argument("--checkout", type=Path, default=CHECKOUT)
    parser.add_argument("--verbose", action="store_true", help="show one example of each kind")
    args = parser.parse_args()
    began, size = time.monotonic(), min(BATCH, -(-args.sequences // args.processes))
    counts = [min(size, args.sequences - done) for done in range(0, args.sequences, size)]
    seeds = range(args.seed, args.seed + len(counts))
    with ProcessPoolExecutor(args.processes) as pool:
        batches = list(pool.map(run_batch, [args.checkout.resolve()] * len(counts), counts, seeds))
    tally = sum((tally for tally, _ in batches), Counter[str]())
    found = [violation for _, violations in batches for violation in violations]
    total = tally.pop("sequence")
    for what, count in sorted(tally.items()):
        print(f"{count:6}  {what}")
    for kind, count in Counter(kind for _, kind in {each[:2] for each in found}).most_common():
        where, _, detail = next(each for each in found if each[1] == kind)
        print(f"WRONG in {count}: {kind} (first in {where})", *[detail] * args.verbose, sep="\n")
    wrong = len({where for where, *_ in found})
    seconds = time.monotonic() - began
    print(f"{wrong} of {total} sequences went wrong; {tally.total()} commands in {seconds:.0f} s")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
