"""One run with a signal or a kill at a random moment, and the checks of what it leaves."""

import fcntl
import math
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from presmoke.keeper.stacks import catches
from tests.support.launcher import Launcher
from tests.support.project import Project, Run, on_card, to_flags, wait_until

BLOWS = [
    ("orchestrator", signal.SIGINT),
    ("orchestrator", signal.SIGTERM),
    ("orchestrator", signal.SIGHUP),
    ("orchestrator", signal.SIGKILL),
    ("orchestrator", signal.SIGKILL),
    ("fork_server", signal.SIGKILL),
    ("keeper", signal.SIGTERM),
    ("keeper", signal.SIGKILL),
    ("keeper", signal.SIGKILL),
    ("stage", signal.SIGKILL),
    ("stage", signal.SIGSTOP),
]
DEPTHS = {"orchestrator": 0, "fork_server": 1, "keeper": 2, "stage": 3}
BAD_CARD = 1
FAULTS = {"fails": "exit 1", "hangs": "sleep 300", "miscomputes": "true"}
CASES = 10
EVENTS_PER_RUN = 8 * CASES
NOTE = 'echo "$PRESMOKE_CASE" >> "$NOTES/verified"'


class Outcome(NamedTuple):
    was_struck: bool
    exit_code: int
    """Of the run that was struck."""
    quarantined: list[int]


def make_suite(project: Project, rng: random.Random, fault: str | None) -> list[str]:
    """Only a case that came through all its stages notes its name. The last waits to be let go."""
    ids = [f"case{number:02}" for number in range(CASES)]
    for number, case_id in enumerate(ids):
        stray = rng.choice(["", "", "(setsid sleep 300 &);"])
        work = f'sleep {rng.uniform(0, 0.2):.2f}; [ -e "$BUILD_DIR/built" ]; : > "$BUILD_DIR/ran"'
        project.case(
            case_id,
            build=f'sleep {rng.uniform(0, 0.3):.2f}; : > "$BUILD_DIR/built"',
            run=f"{stray} {on_card(BAD_CARD, FAULTS[fault], work) if fault else work}",
            verify=f'[ -e "$BUILD_DIR/ran" ]; {NOTE}',
            cards=rng.choice([1, 1, 1, 2]),
            needs=rng.sample(ids[:number], int(number > 0 and rng.random() < 0.2)),
        )
    wait = ': > "$NOTES/waiting"; until [ -e "$NOTES/go" ]; do sleep 0.05; done'
    project.case("last", run=f"{wait}; {NOTE}", cards=0, after=ids)
    return [*ids, "last"]


def strike(run: Run, role: str, number: int, rng: random.Random) -> bool:
    """Returns whether there was such a process to strike."""
    with suppress(psutil.Error):
        targets = [psutil.Process(run.process.pid)] if run.process.poll() is None else []
        for _ in range(DEPTHS[role]):
            targets = [child for parent in targets for child in parent.children()]
        if role == "keeper":
            targets = [keeper for keeper in targets if keeper.children()] or targets
        if targets:
            rng.choice(targets).send_signal(number)
            return True
    return False


def held_locks(project: Project) -> list[Path]:
    held = []
    for path in (*project.host.glob("card-locks/*"), *project.root.glob(".presmoke_locks/*.guard")):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                held.append(path)
    return held


def check_verdict(project: Project, run: Run, ids: list[str], exit_code: int) -> None:
    passed = {case for case, status in run.statuses.items() if status == "PASS"}
    assert sorted(run.statuses) == ids, "a case vanished"
    assert passed <= set(project.noted("verified")), "a case passed that did not run"
    assert exit_code == run.report.exit_code, "the exit code and the report disagree"
    assert exit_code != 0 or len(passed) == len(ids), "a false green"


def soak_once(
    directory: Path,
    launcher: Launcher,
    seed: int,
    blow: tuple[str, signal.Signals],
    fault: str | None = None,
    is_late: bool = False,
) -> Outcome:
    """Raises AssertionError for anything that went wrong.

    A late blow aims at the writing of the reports, and may miss. Any other finds the run going.
    """
    rng = random.Random(seed)
    project = Project(directory / "project", directory / "host")
    ids = make_suite(project, rng, fault)
    role, number = blow
    options = {"cards": "virtual:4", "timeout": 3, "build_timeout": 3, "verify_timeout": 3}
    run = project.start(jobs=2, **options)
    # Counted in events, so that the moment falls within the run on a machine of any speed.
    moment = math.inf if is_late else max(0, rng.randrange(-EVENTS_PER_RUN // 8, EVENTS_PER_RUN))
    journal, waiting = run.directory / "events.jsonl", project.notes / "waiting"

    def has_come() -> bool:
        if run.process.poll() is not None or waiting.exists():
            return True
        events = journal.read_bytes().count(b"\n") if journal.exists() else 0
        # Until it catches SIGTERM, a signal may find Python itself still starting.
        return events >= moment and catches(run.process.pid, signal.SIGTERM)

    wait_until(has_come, "the moment")
    if is_late:
        (project.notes / "go").touch()
    time.sleep(rng.uniform(0, 0.3 if is_late else 0.02) if moment else rng.uniform(0, 0.3))
    while not (struck := strike(run, role, number, rng)) and run.process.poll() is None:
        time.sleep(0.02)
    (project.notes / "go").touch()
    exit_code = run.wait().code
    if exit_code < 0:
        wait_until(lambda: not project.survivors(), "the processes to end", timeout=20)
    assert not project.survivors(), "a process survived"
    assert not held_locks(project), "a lock is still held"

    if not run.events():
        assert exit_code != 0, "green without a journal"
        run = launcher.run(project, to_flags({**options, "out": run.directory}), run.directory)
    elif exit_code >= 0:
        run.assert_all_agree(exit_code)
        check_verdict(project, run, ids, exit_code)
    rebuilt = launcher.run(project, ["report", run.directory], run.directory)
    assert rebuilt.code != 2, f"the journal is unreadable: {rebuilt.stderr}"
    check_verdict(project, run, ids, rebuilt.code)

    resumed = launcher.run(project, to_flags({**options, "resume": run.directory}), run.directory)
    assert resumed.code != 2, f"the resume was refused: {resumed.stderr}"
    check_verdict(project, resumed, ids, resumed.code)
    assert not resumed.report.partial, "the resume left a case out"
    if role not in ("keeper", "stage"):  # Else the blow itself failed a case.
        assert resumed.code == 0, "a sound case failed"
        assert set(resumed.quarantined) <= {fault and BAD_CARD}, "a good card is in quarantine"
    return Outcome(struck, exit_code, resumed.quarantined)
