"""How much of asc-devkit `--changed-since` selects, over that project's own history.

    python -m benchmarks.selection CLONE [--last REF] [--commits N]

CLONE is a clone of github.com/cannmirror/asc-devkit, and is only read. Each first-parent commit is
checked out in a scratch clone and compared with its parent. This counts cases and times nothing.
Exits with 1 if the mean share is over the target.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.measure import at_most, judge
from presmoke.settings.load import load_settings
from presmoke.suite.select import Selected, select

MAX_MEAN_PERCENT = 50


def git(directory: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", directory, *arguments], text=True)


def selection(root: Path, **flags: object) -> Selected:
    return select(load_settings({"project_root": str(root), "allow_empty": True, **flags}, {}))


def main() -> int:
    parser = argparse.ArgumentParser(description="Count what --changed-since selects.")
    parser.add_argument("clone", type=Path)
    parser.add_argument("--last", default="0da921b", help="the newest commit")
    parser.add_argument("--commits", type=int, default=200)
    args = parser.parse_args()
    commits = git(args.clone, "rev-list", "--first-parent", f"-{args.commits}", args.last).split()

    variants: dict[str, dict[str, object]] = {
        "no path ignored": {"ignore_changes": []},
        "preset": {},
    }
    shares: dict[str, list[float]] = {name: [] for name in variants}
    causes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        git(root, "clone", "-q", "--shared", "--no-checkout", str(args.clone.resolve()), ".")
        for commit in commits:
            git(root, "checkout", "-q", "--detach", commit)
            whole = len(selection(root).cases)
            for name, flags in variants.items():
                selected = selection(root, changed_since="HEAD~1", **flags)
                shares[name].append(100 * len(selected.cases) / whole)
            if selected.is_complete:
                reason = Counter(case.why for case in selected.cases).most_common(1)[0][0]
                causes[reason.split()[0].partition("/")[0]] += 1

    print(f"{len(commits)} commits, {commits[-1][:9]} to {commits[0][:9]}")
    print(f"{'':16}{'mean %':>8}{'select all':>12}{'select none':>13}")
    for name, values in shares.items():
        print(f"{name:16}{statistics.mean(values):8.1f}{values.count(100):12}{values.count(0):13}")
    print("All were selected by:", ", ".join(f"{top} {n}" for top, n in causes.most_common()))
    mean = statistics.mean(shares["preset"])
    return 0 if judge([at_most("mean share of the cases, in %", mean, MAX_MEAN_PERCENT)]) else 1


if __name__ == "__main__":
    sys.exit(main())
