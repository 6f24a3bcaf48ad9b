"""How often the rules of blame go wrong, with the real scheduler in the simulator.

    python -m benchmarks.blame [--runs N]

Exits with 1 if a target is missed in a suite of 4 or more cases.
"""

import argparse
import multiprocessing
import statistics
import sys
from functools import partial

from benchmarks.measure import at_most, judge
from tests.schedule.blame_trials import CARD_FAULTS, SOME_KERNELS, SUITES, Errors, trial

COLUMNS = ("blamed", "not passed", "good out", "forgiven", "missed", "kernel")
LIMITS = {
    "sound_case_blamed": 0,
    "flaky_failure_forgiven": 0,
    "good_card_quarantined": 0.5,
    "bad_kernel_missed": 1,
}


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the error rates of blame.")
    parser.add_argument("--runs", type=int, default=1000, help="per row (default: 1000)")
    runs = parser.parse_args().runs
    names = "".join(f"{name:>11}" for name in (*COLUMNS, "extra runs"))
    print(f"cases cards samples pairs links racy slots {'bad card':<23}{names}")
    rows: dict[bool, list[list[float]]] = {False: [], True: []}
    with multiprocessing.Pool() as pool:
        for suite in SUITES:
            for fault in (None, *CARD_FAULTS, SOME_KERNELS) if suite.cards > 1 else [None]:
                errors, work = zip(
                    *pool.map(partial(trial, suite, fault), range(runs)), strict=True
                )
                rates = [100 * sum(column) / runs for column in zip(*errors, strict=True)]
                cells = [*rates, 100 * (statistics.mean(work) - 1)]
                setting = "{:5} {:5} {:7} {:5.0%} {:5.0%} {:4} {:5}".format(*suite[:5], *suite[-2:])
                figures = "".join(f"{cell:10.1f}%" for cell in cells)
                print(
                    f"{setting} {getattr(fault, 'value', fault or 'none'):<23}{figures}", flush=True
                )
                rows[suite.pairs == 1] += [rates] if suite.cases >= 4 else []
    targets = []
    for all_pairs, rates_by_row in rows.items():
        worst = dict(zip(Errors._fields, map(max, zip(*rates_by_row, strict=True)), strict=True))
        del worst["sound_case_not_passed"]
        for name, rate in worst.items():
            limit = LIMITS.get(name, 2 if all_pairs else 0.5)
            label = name.replace("_", " ") + (", all on two cards" if all_pairs else "")
            targets.append(at_most(f"{label}, in % of runs", rate, limit))
    return 0 if judge(targets) else 1


if __name__ == "__main__":
    sys.exit(main())
