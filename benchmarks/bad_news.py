"""How soon a case that still fails is reported, on the mixed suite, and what that costs the run.

    python -m benchmarks.bad_news [--quick]

In each round one case, drawn at random, fails at the end of its run stage. A first run makes the
history. The second is timed from the start of the process to the first line that shows the failure,
and to the case's FAIL line, which waits until its card has passed another case. The cost in total
time is simulated with the real scheduler. Exits with 1 if a target is missed.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import at_most, judge
from presmoke.model.case import CaseKey, Stage
from presmoke.schedule import order
from tests.schedule.simulator import Effect, Simulation, make_case, make_host
from tests.schedule.workloads import CARDS, JOBS, MIXED_CASES, mixed_timings, write_runners
from tests.support.project import PRESMOKE, Project

ROUNDS, SIMULATIONS = 5, 50


def seconds_until_reported(project: Project, case_id: str) -> tuple[float, float]:
    """Until the first line about its failure, and until the final one."""
    command = [*PRESMOKE, f"--cards=virtual:{CARDS}", f"--jobs={JOBS}"]
    began, seen = time.perf_counter(), []
    with subprocess.Popen(
        command,
        cwd=project.root,
        env=project.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as run:
        for line in run.stdout or ():
            if line.lstrip().startswith(("TRY", "FAIL ")) and case_id in line:
                seen.append(time.perf_counter() - began)
    return seen[0], seen[-1]


def one_round(work: Path, seed: int, cases: int) -> tuple[float, float]:
    """Both times, as shares of what the target allows."""
    timings = mixed_timings(seed, cases)
    project = Project(work / f"mixed{seed}", work / "host")
    runner = random.Random(seed).choice(write_runners(project.root, timings))
    runner.write_text(f'{runner.read_text()}[ "$1" != run ]\n')
    case_id = runner.parent.name
    unaided, _ = seconds_until_reported(project, case_id)
    shown, final = seconds_until_reported(project, case_id)
    own = timings[case_id].total
    print(f"  {own:8.2f}{unaided:17.2f}{shown:8.2f}{final:8.2f}", flush=True)
    return shown / (1.2 * own + 1), final / (1.2 * own + 1)


def simulated_cost(seed: int, count: int) -> float:
    """Of putting 1 to 10 cases first, in percent of the run."""
    named = mixed_timings(seed, count)
    timings = {CaseKey(name, "npu"): timing for name, timing in named.items()}
    capacity = order.Capacity(CARDS * JOBS, CARDS)
    cases = order.order_by_timings(list(map(make_case, named)), timings, capacity)
    suspects = random.Random(seed).sample(sorted(timings), min(count, 1 + seed % 10))
    first = order.affordable(suspects, cases, timings, capacity)

    def makespan(first: set[CaseKey]) -> float:
        def behave(job):  # type: ignore[no-untyped-def]
            timing = timings[job.key]
            return Effect({Stage.BUILD: timing.build, Stage.RUN: timing.run}.get(job.stage, 0))

        ordered = sorted(cases, key=lambda case: case.key not in first)
        urgency = order.card_priorities(cases, timings, first)
        hosts = [make_host("h", CARDS, JOBS)]
        return float(Simulation(ordered, hosts, behave, urgency=urgency).run().makespan)

    return 100 * (makespan(first) / makespan(set()) - 1)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time the report of a case that still fails.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    cases = 8 if quick else MIXED_CASES
    print("Seconds:\n  own time  without history   shown   final")
    with tempfile.TemporaryDirectory(prefix="presmoke-bad-news-") as work:
        rounds = [one_round(Path(work), seed, cases) for seed in range(1 if quick else ROUNDS)]
    shown, final = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nThe FAIL line, as a share of 1.2 x its time + 1 s: {final:.2f}")
    costs = [simulated_cost(seed, cases) for seed in range(2 if quick else SIMULATIONS)]
    targets = [
        at_most("shown, as a share of 1.2 x its time + 1 s", shown, 1),
        at_most("the greatest cost to a run, in percent", max(costs), 2),
    ]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
