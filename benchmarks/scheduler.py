"""What a decision of the real scheduler costs as suites grow, and what aligned blocks cost.

    python -m benchmarks.scheduler [--quick]

Exits with 1 if a target is missed.
"""

import argparse
import random
import sys
from itertools import combinations
from unittest import mock

from benchmarks.measure import at_most, judge
from presmoke.blame import card_pool
from presmoke.model.case import Stage
from presmoke.model.messages import RunStage
from tests.schedule.simulator import Effect, Simulation, make_case, make_host
from tests.schedule.workloads import CARDS, mixed_timings

MAX_GROWTH = 1.3


def decision_cost(hosts: int, cases: int) -> float:
    """In seconds of CPU time. The stages are those of a `run.sh` case."""

    def behave(order: RunStage) -> Effect:
        timing = timings[order.key.id]
        return Effect({Stage.BUILD: timing.build, Stage.RUN: timing.run}.get(order.stage, 0.01))

    timings = mixed_timings(0, cases)
    suite = [make_case(name, Stage) for name in timings]
    fleet = [make_host(f"host{number}", CARDS) for number in range(hosts)]
    done = Simulation(suite, fleet, behave).run()
    cost = done.thinking_s / done.decisions
    print(
        f"{hosts * CARDS:6}{cases:8}{done.decisions:11}{cost * 1e6:14.0f}"
        f"{cases / done.thinking_s:18.0f}",
        flush=True,
    )
    return cost


def makespan(seed: int) -> float:
    """Of the mixed suite, with a quarter of its cases on 2 or 4 cards."""

    def behave(order: RunStage) -> Effect:
        timing = timings[order.key.id]
        return Effect({Stage.BUILD: timing.build, Stage.RUN: timing.run}.get(order.stage, 0.01))

    timings, rng = mixed_timings(seed), random.Random(seed)
    suite = [make_case(name, cards=rng.choice([1] * 6 + [2, 4])) for name in timings]
    return Simulation(suite, [make_host("host", CARDS)], behave).run().makespan


def cost_of_blocks(seeds: range) -> float:
    """Against a scheduler to which every set of cards is as good as a block."""
    aligned = [makespan(seed) for seed in seeds]
    with mock.patch.object(card_pool, "_blocks", lambda cards, n: list(combinations(cards, n))):
        any_cards = [makespan(seed) for seed in seeds]
    return sum(aligned) / sum(any_cards)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the scheduler in the simulator.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    cases = 200 if quick else 20_000
    print(f"{'cards':>6}{'cases':>8}{'decisions':>11}{'µs for each':>14}{'cases per second':>18}")
    few, _, many = (decision_cost(8, size) for size in (cases // 100, cases // 10, cases))
    for hosts in (1, 32):
        decision_cost(hosts, cases // 10)
    growth = at_most("cost of a decision, at 100 times the cases", many / few, MAX_GROWTH)
    blocks = cost_of_blocks(range(2 if quick else 20))
    aligned = at_most("makespan with aligned blocks, times any cards", blocks, 1.05)
    return 0 if judge([growth, aligned], quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
