"""`presmoke analyze` against `msprof-analyze cluster -m all`: agreement, time and memory.

    python -m benchmarks.analysis [--quick]

The peer is installed into an environment of its own. Both run as commands, start-up included.
Exits with 1 if they disagree or, at full size, if a target is missed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Cost, at_least, at_most, judge, measure, typical
from presmoke.util.bundle import bundled
from tests.profiling.agreement import differences
from tests.profiling.cluster_profile import REAL_LAUNCHES, Faults, generate

PEER = "msprof-analyze==26.2.0"
OUTPUT = "cluster_analysis_output"
STEPS = 2
MIN_SPEEDUP = 20.0
MAX_MEGABYTES = 300
MAX_GROWTH = 1.3


def install_peer(environment: Path) -> Path:
    program = environment / "bin" / "msprof-analyze"
    if not program.exists():
        print(f"installing {PEER} into {environment}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin" / "pip", "install", "--quiet", PEER], check=True)
    return program


def measure_into(out: Path, *command: str | Path) -> Cost:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    return measure(command)


def run_ours(profile: Path) -> Cost:
    out = profile.with_suffix(".ours")
    return measure_into(out, sys.executable, "-m", "presmoke", "analyze", profile, "--out", out)


def run_peer(peer: Path, profile: Path) -> Cost:
    out = profile.with_suffix(".peer")
    return measure_into(out, peer, "cluster", "-d", profile, "-m", "all", "-o", out)


def ring_profile(work: Path) -> Path:
    variables = {
        "ASCEND_RT_VISIBLE_DEVICES": "0,1",
        "BUILD_DIR": str(work / "ring-build"),
        "PRESMOKE_PROFILE_DIR": str(work / "ring"),
    }
    program = bundled("cases") / "collective" / "ring_allreduce" / "ring.py"
    subprocess.run(
        [sys.executable, "-B", program], env=os.environ | variables, check=True, capture_output=True
    )
    return work / "ring"


def agree(profile: Path, planted: list[tuple[str, list[int]]]) -> bool:
    """Whether the latest outputs for `profile` match, and our findings are those planted."""
    ours = profile.with_suffix(".ours")
    found = differences(profile.with_suffix(".peer") / OUTPUT, ours / OUTPUT)
    findings = json.loads((ours / "findings.json").read_text())["findings"]
    if (noticed := [(each["kind"], each["ranks"]) for each in findings]) != planted:
        found.append(f"planted {planted}, found {noticed}")
    verdict = f"{len(found)} DIFFERENCES" if found else f"equal output, {len(planted)} findings"
    print(f"{profile.name:<24}{verdict}", *found[:10], sep="\n  ", flush=True)
    return not found


def check_agreement(peer: Path, work: Path) -> bool:
    faults = Faults(slow_rank=5, slow_link=(2, 3))
    planted = [("slow_rank", [5]), ("slow_link", [2, 3])]
    results = []
    for profile, expected in (
        (ring_profile(work), []),
        (generate(work / "text", 16, STEPS, 24), []),
        (generate(work / "database", 16, STEPS, 24, database=True), []),
        (generate(work / "text-planted", 16, STEPS, 24, faults=faults), planted),
        (generate(work / "database-planted", 16, STEPS, 24, database=True, faults=faults), planted),
    ):
        run_ours(profile)
        run_peer(peer, profile)
        results.append(agree(profile, expected))
    return all(results)


def compare_cost(peer: Path, work: Path, *, quick: bool) -> bool:
    ranks, ops, repeats = (4, 12, 1) if quick else (128, 100, 3)
    small = generate(work / f"{ranks}-ranks", ranks, STEPS, ops, launches=REAL_LAUNCHES)
    rounds = [(run_ours(small), run_peer(peer, small)) for _ in range(repeats)]
    ours, theirs = (typical(list(costs)) for costs in zip(*rounds, strict=True))
    agreed = agree(small, [])
    large = generate(work / f"{10 * ranks}-ranks", 10 * ranks, STEPS, ops, launches=REAL_LAUNCHES)
    scaled = typical([run_ours(large) for _ in range(repeats)])

    print(f"\n{STEPS} steps of {ops} ops, and {REAL_LAUNCHES} kernel launches; median of {repeats}")
    for name, size, cost in (
        ("msprof-analyze", ranks, theirs),
        ("presmoke", ranks, ours),
        ("presmoke", 10 * ranks, scaled),
    ):
        print(f"{name:<16}{size:>5} ranks {cost.seconds:8.2f} s {cost.megabytes:7.0f} MB")
    speedup, memory = theirs.seconds / ours.seconds, ours.megabytes / theirs.megabytes
    growth = scaled.seconds / 10 / ours.seconds
    targets = (
        at_least("speed, times the peer's", speedup, MIN_SPEEDUP),
        at_most("memory, times the peer's", memory, 1),
        at_most("time per rank, at ten times the ranks", growth, MAX_GROWTH),
        at_most("MB at ten times the ranks", scaled.megabytes, MAX_MEGABYTES),
    )
    return judge(targets, quick=quick) and agreed


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare presmoke analyze with msprof-analyze.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--peer-env", type=Path, help="keep the peer here (default: temporary)")
    args = parser.parse_args()
    os.umask(0o022)  # The peer refuses input that others may write to.
    with tempfile.TemporaryDirectory(prefix="presmoke-analysis-") as name:
        work = Path(name)
        peer = install_peer(args.peer_env or work / "peer")
        results = check_agreement(peer, work), compare_cost(peer, work, quick=args.quick)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
