"""Sleep-bound work on one local host and on four.

    python -m benchmarks.hosts [--quick]

Each run is timed as a whole process, with the start and the end of its Dask cluster. Exits with 1
if a run is not green or, at full size, if the target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.measure import at_least, judge
from tests.support.project import Project

HOSTS = 4
CARDS_PER_HOST = 2
MIN_SPEEDUP = 3.4


def measure(work: Path, hosts: int, cases: int, sleep_s: float) -> float:
    """In a project of its own, so that neither run has a history to order its cases by."""
    project = Project(work / f"on-{hosts}", work / "machine")
    project.cases(cases, run=f"sleep {sleep_s}")
    began = time.perf_counter()
    run = project.start(hosts=f"local:{hosts}", cards=f"virtual:{CARDS_PER_HOST}", quiet=True)
    code = run.process.wait()
    seconds = time.perf_counter() - began
    if code or cases != run.report.summary.PASS:
        sys.exit(f"the run on local:{hosts} did not pass every case: {run}")
    shares = Counter(result.attempts[-1].host for result in run.report.results)
    ideal = cases * sleep_s / (hosts * CARDS_PER_HOST)
    spread = ", ".join(str(shares[host]) for host in sorted(shares))
    print(f"local:{hosts} {seconds:8.2f} s  (sleep alone: {ideal:g} s; cases per host: {spread})")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare a run on four hosts with one on one.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    cases, sleep_s = (16, 0.2) if quick else (320, 1.0)
    print(f"{cases} cases of {sleep_s:g} s; {CARDS_PER_HOST} virtual cards per host", flush=True)
    with tempfile.TemporaryDirectory(prefix="presmoke-hosts-") as name:
        one, many = (measure(Path(name), hosts, cases, sleep_s) for hosts in (1, HOSTS))
    speed = at_least("speed, times one host's", one / many, MIN_SPEEDUP)
    return 0 if judge([speed], quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
