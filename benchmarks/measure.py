"""Time whole commands, and hold figures against targets."""

import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# A child's peak memory starts at that of its parent, so a bare interpreter does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the largest process."""


class Target(NamedTuple):
    name: str
    value: float
    wanted: str
    met: bool


def measure(command: Sequence[str | Path], **popen: Any) -> Cost:
    """Ends the benchmark if the command fails."""
    argv = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **popen)
    if done.returncode:
        sys.exit(f"{' '.join(argv[4:])} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    seconds, kibibytes = done.stdout.split()
    return Cost(float(seconds), int(kibibytes) * 1024 / 1e6)


def typical(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def at_most(name: str, value: float, limit: float) -> Target:
    return Target(name, value, f"at most {limit:g}", value <= limit)


def at_least(name: str, value: float, limit: float) -> Target:
    return Target(name, value, f"at least {limit:g}", value >= limit)


def judge(targets: Sequence[Target], *, quick: bool = False) -> bool:
    """Print the targets. At the sizes of a quick run they mean nothing."""
    print()
    for name, value, wanted, met in targets:
        verdict = "not judged at this size" if quick else "met" if met else "MISSED"
        print(f"{name:<50}{value:7.2f}  ({wanted}: {verdict})")
    return quick or all(target.met for target in targets)
