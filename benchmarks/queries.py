"""How long `status` takes on a large live run, and `history` on a full history.

    python -m benchmarks.queries [--quick]

Both inputs are copies of one real case with every stage. Each figure stands beside that of a plain
Python program that only reads the same file. Exits with 1 if a target is missed.
"""

import argparse
import random
import resource
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from benchmarks.measure import at_most, judge, measure, typical
from presmoke.model.events import CaseEvent, RunStarted, StageStarted
from presmoke.record.journal import Journal, read_journal
from tests.support.project import PRESMOKE, Project

ROUNDS = 3
RUNNING = 64
FAILURE_RATE = 0.02
READ_JOURNAL = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
READ_HISTORY = (
    "import sqlite3, sys\nfor _ in sqlite3.connect(sys.argv[1]).execute('SELECT * FROM results'): _"
)


def case_ids(count: int) -> list[str]:
    return [f"03_matrix_compute/group_{number % 50}/sample_{number}" for number in range(count)]


def write_live_run(journal: Journal, template: Path, cases: int) -> None:
    """All cases have ended but the last few, which have just begun."""
    start, *events = read_journal(template)
    assert isinstance(start, RunStarted)
    (case,) = start.plan.cases
    planned = tuple(replace(case, id=i, stem=i.replace("/", "__")) for i in case_ids(cases))
    journal.append(replace(start, plan=replace(start.plan, cases=planned)))
    of_a_case = [event for event in events if isinstance(event, CaseEvent)]
    first = next(event for event in of_a_case if isinstance(event, StageStarted))
    for number, each in enumerate(planned):
        for event in of_a_case if number < cases - RUNNING else [first]:
            journal.append(replace(event, case=each.id))
    journal.events.clear()


def fill_history(path: Path, runs: int, cases: int) -> None:
    """Some cases fail at random, and in one run all of them do."""
    dice, ids = random.Random(1), case_ids(cases)
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("runs", "results", "cards"):
            database.execute(f"DELETE FROM {table}")
        for run in range(1, runs + 1):
            about = run, f"run{run}", 1.8e9 + run, "dav-2201", False, f"{run:040x}", "FAIL"
            database.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", about)
            cards = [(run, "ci-1", card, 0, 0, cases // 8) for card in range(8)]
            database.executemany("INSERT INTO cards VALUES (?, ?, ?, ?, ?, ?)", cards)
            dice.shuffle(ids)
            rows = []
            for case_id in ids:
                outcome = "PASS", 0, None, 30 * dice.random(), dice.random(), 0.5, None, 20.0, None
                if run == runs // 2 or dice.random() < FAILURE_RATE:
                    card = f'[["ci-1",{dice.randrange(8)}]]'
                    outcome = "FAIL", 0, "case", 9.0, None, None, "error: wrong sum", 10.0, card
                rows.append((run, case_id, "npu", *outcome))
            database.executemany(f"INSERT INTO results VALUES ({','.join('?' * 12)})", rows)


def time_of(name: str, command: list[str | Path]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = typical([measure(command) for _ in range(ROUNDS)])
    cpu_s = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / ROUNDS
    print(f"{name:<40}{cost.seconds:8.2f}{cpu_s:8.2f}{cost.megabytes:8.0f}")
    return cost.seconds


def main() -> int:
    parser = argparse.ArgumentParser(description="Time `status` and `history` on large inputs.")
    parser.add_argument("--quick", action="store_true", help="use small inputs")
    quick = parser.parse_args().quick
    live_cases, runs, cases = (200, 10, 50) if quick else (20_000, 200, 5_000)
    with tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(scratch, "project"), Path(scratch, "host"))
        project.runner("one", clean="true", build="true", run="true", verify="true")
        template = project.run().assert_all_agree(0).directory
        print(f"{'':40}{'wall s':>8}{'CPU s':>8}{'MB':>8}")

        with Journal(Path(scratch)) as journal:
            write_live_run(journal, template, live_cases)
            status = time_of(f"status, {live_cases} cases", [*PRESMOKE, "status", scratch])
            peer = [sys.executable, "-c", READ_JOURNAL, journal.path]
            time_of("  json.loads of each line", peer)

        path = project.root / ".presmoke/history.db"
        fill_history(path, runs, cases)
        command = [*PRESMOKE, "history", "--project-root", project.root]
        history = time_of(f"history, {runs} runs of {cases} cases", command)
        time_of("  sqlite3, each result once", [sys.executable, "-c", READ_HISTORY, path])
    targets = [at_most("status, in seconds", status, 1), at_most("history, in seconds", history, 2)]
    return 0 if judge(targets, quick=quick) else 1


if __name__ == "__main__":
    sys.exit(main())
