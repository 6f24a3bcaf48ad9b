"""Many runs, each with a signal or a kill at a random moment, and half with a bad card.

    python -m benchmarks.soak [--runs N] [--first-seed S] [--processes N]

After each it looks for a surviving process, a held lock, an unreadable journal and a false green,
and then has the run resumed. Exits with 1 if it finds any, and keeps that run's directory.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tests.support.launcher import launching
from tests.support.soak import BLOWS, FAULTS, soak_once

WRONG = "went wrong"


def soak(seeds: range) -> Counter[str]:
    if os.access("/dev/shm", os.W_OK):
        tempfile.tempdir = "/dev/shm"  # A run is mostly making and removing small files.
    tally = Counter[str]()
    with launching() as launcher:
        for seed in seeds:
            rng, directory = random.Random(f"blow {seed}"), tempfile.mkdtemp(prefix="soak-")
            blow, fault = rng.choice(BLOWS), rng.choice(list(FAULTS)) if seed % 2 else None
            what = f"{blow[1].name} to the {blow[0]}"
            tally[f"with a card that {fault}" if fault else "with sound cards"] += 1
            try:
                outcome = soak_once(
                    Path(directory), launcher, seed, blow, fault, rng.random() < 0.1
                )
            except AssertionError as error:
                tally[WRONG] += 1
                print(f"seed {seed}, {what}, in {directory}: {error!r}", flush=True)
            else:
                tally[what if outcome.was_struck else "ended before the blow"] += 1
                shutil.rmtree(directory)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description="Strike runs at random moments.")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    # A run mostly sleeps. An odd number gives each process its share of the bad cards.
    parser.add_argument("--processes", type=int, default=3 * len(os.sched_getaffinity(0)) | 1)
    args = parser.parse_args()
    # Under nohup or `&`, the runs would ignore them too.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    began, seeds = time.monotonic(), range(args.first_seed, args.first_seed + args.runs)
    shares = [seeds[start :: args.processes] for start in range(min(args.processes, args.runs))]
    with ProcessPoolExecutor(len(shares)) as pool:
        tally = sum(pool.map(soak, shares), Counter[str]())
    wrong = tally.pop(WRONG, 0)
    for what, count in sorted(tally.items()):
        print(f"{count:4}  {what}")
    print(f"{wrong} of {args.runs} runs went wrong, in {time.monotonic() - began:.0f} s")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
