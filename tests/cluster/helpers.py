"""Stages that wait for the test, and ways to watch what a run leaves behind."""

import subprocess
from contextlib import contextmanager, suppress

import psutil

from tests.support.project import wait_until

# The stray is in a session of its own, where only a keeper finds it.
WAIT_FOR_GO = """
setsid sleep 600 &
echo "$PRESMOKE_HOST $!" >> "$NOTES/waiting"
until [ -e "$NOTES/go" ]; do sleep 0.05; done
kill $!; wait $! || true
echo "ran on $PRESMOKE_HOST"
"""


def waiting_strays(project, count):
    """The host and the stray process of each WAIT_FOR_GO stage, once `count` have started."""
    wait_until(lambda: len(project.noted("waiting")) >= count, f"{count} stages to start")
    pairs = map(str.split, project.noted("waiting"))
    return [(host, psutil.Process(int(pid))) for host, pid in pairs]


def go(project):
    (project.notes / "go").touch()


def workers(run):
    return {event["host"]: psutil.Process(event["pid"]) for event in run.events("host_joined")}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stage_log(run, case_id, stage="run"):
    """That of the case's last attempt."""
    directory = run.events("attempt_finished", case=case_id)[-1]["directory"]
    return run.read(f"{directory}/results/logs/stages/{case_id}__npu__{stage}.log")


def assert_refused(run, *phrases):
    assert run.code == 2, run
    assert run.stderr.endswith("execute samples failed\n")
    for phrase in phrases:
        assert phrase in run.stderr


@contextmanager
def server(argv, log, env=None):
    with log.open("wb") as output:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            cwd=log.parent,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # Python's resource tracker outlives the others, to remove their semaphores from /dev/shm.
        family = [leader := psutil.Process(process.pid), *leader.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                if "resource_tracker" not in " ".join(member.cmdline()):
                    member.kill()
        process.wait()
        wait_until(lambda: all(map(is_gone, family)), "the server's processes to end")
