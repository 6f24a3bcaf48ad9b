"""Many runs, each with a signal or a kill at a random moment.

    python -m benchmarks.soak [--runs N] [--first-seed S]

After each it looks for a surviving process, a held lock, an unreadable journal and a false green,
and then has the run resumed. Exits with 1 if it finds any.
"""

import argparse
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.gate.soak import soak_once


def main() -> int:
    parser = argparse.ArgumentParser(description="Strike runs at random moments.")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the runs would ignore it too.
    blows, faults = Counter[str](), 0
    for seed in range(args.first_seed, args.first_seed + args.runs):
        with tempfile.TemporaryDirectory(prefix="presmoke-soak-") as name:
            try:
                blows[soak_once(Path(name), seed)] += 1
            except AssertionError as error:
                faults += 1
                print(f"seed {seed}: {error!r}", flush=True)
    for blow, count in sorted(blows.items()):
        print(f"{count:4}  {blow}")
    print(f"{faults} of {args.runs} runs went wrong")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
