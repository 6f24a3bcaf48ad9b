"""What `presmoke exec` costs, and whether it keeps cards to one holder under random kills.

    python -m benchmarks.exec [--repeats N]
    python -m benchmarks.exec --kills N [--seed S]

The first form times `exec -- true` on a free card against `--version`, by turns, and exits with 1
unless it takes under twice as long. The second runs tests/support/contention.py.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.contention import contend
from tests.support.project import PRESMOKE, Project

TARGET_RATIO = 2.0
COMMANDS = {"--version": ["--version"], "exec -- true": ["exec", "--cards=virtual:1", "--", "true"]}


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compare_times(directory: Path, repeats: int) -> int:
    project = Project(directory / "project", directory / "host")
    project.case("a")
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in COMMANDS}
    for _ in range(1 + repeats):  # The first round makes the lock files and the bytecode.
        for name, arguments in COMMANDS.items():
            began, cpu = time.perf_counter(), cpu_of_children()
            command = [*PRESMOKE, *arguments]
            subprocess.run(
                command, cwd=project.root, env=project.env, stdout=subprocess.DEVNULL, check=True
            )
            samples[name].append((time.perf_counter() - began, cpu_of_children() - cpu))
    walls = []
    for name, taken in samples.items():
        wall, cpu = map(statistics.median, zip(*taken[1:], strict=True))
        print(f"{name:13} {wall * 1000:5.0f} ms, {cpu * 1000:5.0f} ms of CPU (median of {repeats})")
        walls.append(wall)
    ratio = walls[1] / walls[0]
    print(f"exec takes {ratio:.2f} times as long; the target is under {TARGET_RATIO:g}")
    return int(ratio >= TARGET_RATIO)


def main() -> int:
    parser = argparse.ArgumentParser(description="Time `presmoke exec`, or kill it at random.")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--kills", type=int, help="compete for two cards, with this many kills")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if args.kills is None:
            return compare_times(Path(directory), args.repeats)
        tally = contend(Path(directory), args.seed, args.kills)
    for what, count in sorted(tally.items()):
        print(f"{count:6}  {what}")
    print("no card had two holders, none stayed held, and no process is left")
    return 0


if __name__ == "__main__":
    sys.exit(main())
