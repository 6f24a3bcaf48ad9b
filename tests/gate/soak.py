"""One run with a signal or a kill at a random moment, and the checks of what it leaves."""

import fcntl
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.project import Project, Run, wait_until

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
CASES = 12
EVENTS_PER_RUN = 10 * CASES


def make_suite(project: Project, rng: random.Random) -> list[str]:
    """Only a case that came through all its stages notes its name."""
    ids = [f"case{number:02}" for number in range(CASES)]
    for number, case_id in enumerate(ids):
        stray = rng.choice(["", "", "(setsid sleep 300 &);"])
        project.case(
            case_id,
            build=f'sleep {rng.uniform(0, 0.3):.2f}; touch "$BUILD_DIR/built"',
            run=f'{stray} sleep {rng.uniform(0, 0.2):.2f}; mv "$BUILD_DIR"/{{built,ran}} || true',
            verify='[ -e "$BUILD_DIR/ran" ]; echo "$PRESMOKE_CASE" >> "$NOTES/verified"',
            cards=rng.choice([1, 1, 1, 2]),
            needs=rng.sample(ids[:number], int(number > 0 and rng.random() < 0.2)),
        )
    return ids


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


def soak_once(directory: Path, seed: int) -> str:
    """Returns what was struck. Raises AssertionError for anything that went wrong."""
    rng = random.Random(seed)
    project = Project(directory / "project", directory / "host")
    ids = make_suite(project, rng)
    role, number = rng.choice(BLOWS)
    options = {"cards": "virtual:3", "timeout": 3, "build_timeout": 3, "verify_timeout": 3}
    run = project.start(jobs=2, **options)
    # Counted in events, so that the moment falls within the run on a machine of any speed.
    moment = max(0, rng.randrange(-EVENTS_PER_RUN // 8, EVENTS_PER_RUN))
    wait_until(lambda: len(run.events()) >= moment or run.process.poll() is not None, "the moment")
    time.sleep(rng.uniform(0, 0.02) if moment else rng.uniform(0.05, 0.4))
    while not (struck := strike(run, role, number, rng)) and run.process.poll() is None:
        time.sleep(0.005)
    run.wait()
    if run.code < 0:
        wait_until(lambda: not project.survivors(), "the processes to end", timeout=20)
    assert not project.survivors(), "a process survived"
    assert not held_locks(project), "a lock is still held"

    if not run.events():
        assert run.code != 0, "green without a journal"
        run = project.run(**options)
    elif run.code >= 0:
        run.assert_all_agree(run.code)
        check_verdict(project, run, ids, run.code)
    rebuilt = project.command("report", run.directory)
    assert rebuilt.code != 2, f"the journal is unreadable: {rebuilt.stderr}"
    check_verdict(project, run, ids, rebuilt.code)

    resumed = project.run(resume=run.directory, **options)
    check_verdict(project, resumed, ids, resumed.code)
    assert not resumed.report.partial, "the resume left a case out"
    assert resumed.code == 0 or role in ("keeper", "stage"), "a sound case failed"
    return f"{number.name} to the {role}" if struck else "the run ended before the blow"
