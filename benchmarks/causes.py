"""How long it takes to find the causes of many failures with long logs, and in how much memory.

    python -m benchmarks.causes [--quick]

Each log has 1 MB: one of the sample logs, anywhere among the lines of a build, of the runtime, of a
training loop, or of a comparison that says "error" in every line.

Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import Cost, at_most, judge, measure
from presmoke.model.case import Stage
from tests.report.journals import Story
from tests.support.samples import CHECKOUT

LOG_BYTES = 10**6
DISTINCT_LOGS = 100
"""The others are hard links, which spares the disk. Each is still read and searched."""
MAX_SECONDS, MAX_GROWTH = 10, 1.5
SAMPLES = CHECKOUT / "tests/causes/logs"
FILLERS = (
    "[{0:3}%] Building CXX object src/ops/CMakeFiles/kernels.dir/op_{1}/tiling.cpp.o\n",
    "[INFO] RUNTIME({1},demo):2026-03-09-10:35:02.204.{0} [runtime.cc:1420] stream {0} created\n",
    "step {1} loss 0.{1} lr 0.0001 throughput {0}.5 samples/s\n",
    "shape [{0}, {1}] max error: 0.000{0}\n",
)
FIND_CAUSES = """
import pathlib, sys
from presmoke.record.fold import load_run
from presmoke.causes.groups import causes_of
causes_of(load_run(pathlib.Path(sys.argv[1])))
"""


def long_log(number: int, sample: str) -> str:
    rng, filler = random.Random(number), FILLERS[number % len(FILLERS)]
    lines = [
        filler.format(rng.randrange(100), rng.randrange(10**5))
        for _ in range(LOG_BYTES // len(filler.format(50, 50_000)))
    ]
    lines.insert(rng.randrange(len(lines)), sample)
    return "".join(lines)


def failed_run(directory: Path, failures: int) -> Path:
    samples = list(json.loads((SAMPLES / "expected.json").read_text()).items())
    story, logs = Story(directory, cards=1), []
    for number in range(failures):
        name, about = samples[number % DISTINCT_LOGS // len(FILLERS) % len(samples)]
        output = long_log(number, (SAMPLES / name).read_text()) if number < DISTINCT_LOGS else ""
        story.case(f"case{number}", rc=about["exit"], output=output)
        logs.append(directory / story.last_files.stage_log(Stage.RUN))
        if not output:
            os.link(logs[number % DISTINCT_LOGS], logs[-1])
            story.events[-3] = replace(story.events[-3], output=(0, logs[-1].stat().st_size))
    return story.write()


def cost_of(failures: int) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        run_dir = failed_run(Path(scratch), failures)
        cost = measure([sys.executable, "-c", FIND_CAUSES, run_dir])
        grep = measure(["grep", "-rciE", "error|fail", run_dir]).seconds
    print(f"{failures:8}{cost.seconds:9.2f}{cost.megabytes:7.0f}{cost.seconds / grep:16.1f}")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the search for causes.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    print(f"{'failures':>8}{'seconds':>9}{'MB':>7}{'times grep -ci':>16}")
    few, many = map(cost_of, (12, 120) if quick else (200, 2000))
    targets = [
        at_most("seconds for 2,000 logs of 1 MB", many.seconds, MAX_SECONDS),
        at_most("memory, at 10 times the logs", many.megabytes / few.megabytes, MAX_GROWTH),
    ]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
