"""`status`, `logs` and `--stream` show a run from outside while it goes, and afterwards."""

import json
import subprocess
import sys

import pytest

from tests.support.project import Run, wait_until

WAIT = 'until [ -e "$NOTES/go" ]; do sleep 0.02; done'
ON_HOSTS = pytest.mark.parametrize("hosts", [None, "local:1"])


def go(project):
    (project.notes / "go").touch()


def status(project, *arguments):
    done = project.command("status", "--json", *arguments)
    assert done.code == 0, done
    return json.loads(done.stdout)


def follow(project, *arguments):
    return Run(project, ["logs", "-f", *arguments], None, None, None)


@ON_HOSTS
def test_status_logs_and_stream_show_a_live_run_and_then_its_end(project, hosts):
    project.case("ops/good", build="echo built", run="printf 'no newline'")
    project.case("ops/bad", run="exit 3", cards=0)
    first_try = f'touch "$NOTES/tried"; echo "early $MY_TOKEN"; {WAIT}; exit 1'
    retried = f'if [ -e "$NOTES/tried" ]; then echo late; else\n{first_try}; fi'
    project.case("ops/slow", run=retried, flaky="on purpose")
    run = project.start(hosts=hosts, stream=True, env={"MY_TOKEN": "hunter2hunter2"})
    wait_until(lambda: len(run.events("case_finished")) == 2 and "slow | early" in run.stdout)

    now = status(project)
    (stage,) = (each for each in now["running"] if each["stage"] != "cleanup")
    assert (stage["case"], stage["stage"], len(stage["cards"])) == ("ops/slow", "run", 1)
    assert stage["seconds"] > 0 and (now["state"], now["verdict"]) == ("running", None)
    assert now["counts"] == {"PASS": 1, "FAIL": 1, "SKIP": 0}
    assert [failure["case"] for failure in now["failures"]] == ["ops/bad"]
    assert "ops/slow: run on card" in project.command("status", run.directory).stdout
    assert "presmoke status" in project.command("report", run.directory).stderr
    follower = follow(project, "slow")
    wait_until(lambda: "\nearly " in follower.stdout)
    go(project)

    run.wait().assert_all_agree(1)
    assert follower.wait().code == 0 and follower.stderr == "PASS ops/slow\n"
    lines = follower.stdout.splitlines()
    assert lines.count("late") == 1 == sum(line.startswith("early ") for line in lines)
    assert lines.index("==> ops/slow, attempt 2 (retry) <==") < lines.index("late")
    assert project.command("logs", "ops/slow").stdout.startswith(follower.stdout)
    streamed = [line for line in run.stdout.splitlines() if line.startswith("ops/")]
    assert sorted(streamed) == [
        *("ops/good | built", "ops/good | no newline"),
        *("ops/slow | early ***", "ops/slow | late"),
    ]
    assert "hunter2" not in run.stdout + follower.stdout
    end = status(project)
    assert (end["state"], end["verdict"], end["running"]) == ("finished", "FAIL", [])
    assert end["counts"] == {"PASS": 2, "FAIL": 1, "SKIP": 0}


def test_a_killed_run_with_a_torn_journal_is_said_to_be_gone(project):
    project.case("add", run=f"echo begun; {WAIT}")
    run = project.start(out=None)
    wait_until(lambda: list(project.root.glob("presmoke_reports/*/.running")))
    (journal,) = project.root.glob("presmoke_reports/*/events.jsonl")
    follower = follow(project, "add")
    wait_until(lambda: "\nbegun\n" in follower.stdout)
    with journal.open("ab") as file:
        file.write(b'{"event":"of_a_later_release","time":1}\n{"event":"stage_fin')
    assert status(project)["running"][0]["case"] == "add"
    run.process.kill()
    assert "process is gone" in follower.wait().stderr
    gone = status(project)
    assert (gone["state"], gone["verdict"], gone["running"]) == ("gone", "FAIL", [])
    assert "process is gone" in project.command("status").stdout
    assert "\nbegun\n" in project.command("logs", "add").stdout


def test_a_pytest_session_shows_its_tests(project):
    project.write(
        "test_ops.py",
        "import os, time\n"
        "def test_slow():\n"
        "    while not os.path.exists(os.environ['NOTES'] + '/go'): time.sleep(0.02)\n"
        "    assert 'left' == 'right'\n",
    )
    command = [sys.executable, "-m", "pytest", "--npu", "--npu-cards=virtual:1"]
    session = subprocess.Popen(
        command, cwd=project.root, env=project.env, stdout=subprocess.DEVNULL
    )
    journals = wait_until(lambda: list(project.root.glob("presmoke_reports/*/events.jsonl")))
    wait_until(lambda: b"stage_started" in journals[0].read_bytes())
    assert status(project)["running"][0]["case"] == "test_ops.py::test_slow"
    follower = follow(project, "test_slow")
    go(project)
    assert session.wait(60) == 1
    assert "AssertionError" in follower.wait().stdout and "FAIL" in follower.stderr


def test_a_missing_run_or_case_is_named(project):
    project.case("matmul")
    assert "has no run yet" in project.command("status").stderr
    assert "not a run directory" in project.command("logs", "matmul", "cases").stderr
    project.run()
    done = project.command("logs", "-f", "matmull")
    assert done.code == 2 and "has no case matmull. Closest: matmul" in done.stderr


def test_streamed_text_stays_text_and_an_idle_reader_holds_up_no_case(project):
    project.case("a", run=r"printf '\033[2J\a##[error]x\n'; seq 100000")
    project.case("b", needs=["a"])
    run = project.start(stream=True, popen={"stdout": subprocess.PIPE})
    wait_until(lambda: run.events("case_finished", case="b"))
    lines = run.process.stdout.read().decode().splitlines()
    run.process.stdout.close()
    assert run.wait().code == 0
    assert lines[1:100002] == [r"a | \x07## [error]x", *(f"a | {n + 1}" for n in range(100000))]
    assert "PASS" in lines[100002]
