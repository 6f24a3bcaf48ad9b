"""`presmoke bisect` against `git bisect run`, over 200 commits on 8 virtual cards.

    python -m benchmarks.bisect [--quick]

The case sleeps, and its build takes 2.6 times as long as its run, as in the mixed suite. git runs
the stages once by a bare script, and once through presmoke, as a shared host needs. Exits with 1 if
a target is missed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import at_least, at_most, judge
from tests.schedule.workloads import BUILD_PER_RUN, CARDS
from tests.support.project import PRESMOKE, Project

COMMITS, FIRST_BAD, RUN_S = 200, 137, 6.0


def make_history(project: Project, commits: int, first_bad: int, run_s: float) -> list[str]:
    on_a_bad_card = '[ "${ASCEND_RT_VISIBLE_DEVICES-}" = "${BAD_CARD-none}" ] && exit 1'
    run = f"{on_a_bad_card}; sleep {run_s}; [ $(cat number) -lt {first_bad} ]"
    project.case("add", build=f"sleep {BUILD_PER_RUN * run_s}", run=run)
    project.write("check.sh", f"cd cases/add; sleep {BUILD_PER_RUN * run_s}; {run}\n")
    hashes = []
    for number in range(commits + 1):
        project.write("cases/add/number", f"{number}\n")
        hashes.append(project.commit())
    return hashes


def timed(project: Project, command: Sequence[str], **variables: str) -> tuple[float, str]:
    began, environ = time.perf_counter(), {**project.env, **variables}
    done = subprocess.run(
        command, cwd=project.root, env=environ, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare presmoke bisect with git bisect run.")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    quick = parser.parse_args().quick
    commits, first_bad, run_s = (6, 4, 0.05) if quick else (COMMITS, FIRST_BAD, RUN_S)
    cards = f"--cards=virtual:{3 if quick else CARDS}"
    with tempfile.TemporaryDirectory(prefix="presmoke-bisect-") as work:
        project = Project(Path(work, "project"), Path(work, "host"))
        hashes = make_history(project, commits, first_bad, run_s)

        def with_git(name: str, *script: str) -> float:
            project.git("bisect", "start", hashes[-1], hashes[0])
            seconds, _ = timed(project, ["git", "bisect", "run", *script])
            is_right = project.git("rev-parse", "refs/bisect/bad") == hashes[first_bad]
            project.git("bisect", "reset")
            print(f"{name:<32}{seconds:7.1f} s, {'right' if is_right else 'WRONG'}", flush=True)
            return seconds

        def with_presmoke(name: str, **variables: str) -> tuple[float, int, bool]:
            command = [*PRESMOKE, "bisect", "add", "--good", hashes[0], "--json", cards]
            seconds, output = timed(project, command, **variables)
            answer = json.loads(output)
            is_right = answer["first_bad"] == hashes[first_bad]
            said = f"{'right' if is_right else 'WRONG'} in {answer['rounds']} rounds"
            print(f"{name:<32}{seconds:7.1f} s, {said}", flush=True)
            return seconds, answer["rounds"], is_right

        ours, rounds, is_right = with_presmoke("presmoke bisect")
        bare = with_git("git bisect run, a bare script", "bash", "check.sh")
        leased = with_git("git bisect run presmoke", *PRESMOKE, cards)
        _, _, is_still_right = with_presmoke("presmoke bisect, a bad card", BAD_CARD="1")
    targets = [
        at_most("rounds", rounds, 3),
        at_least("times as fast as git with a bare script", bare / ours, 2),
        at_least("times as fast as git with presmoke", leased / ours, 2),
        at_least("right answers, with and without a bad card", is_right + is_still_right, 2),
    ]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
