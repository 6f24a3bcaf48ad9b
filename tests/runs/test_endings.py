"""However a run ends, it is reported, and can be resumed."""

import signal
import subprocess
import time

import pytest

from presmoke.util.interrupts import POLL_INTERVAL_S, SAME_REQUEST_S
from tests.support.project import PRESMOKE, wait_until

NOTE = 'echo "$PRESMOKE_CASE" >> "$NOTES/ran"'
UNTIL_RELEASED = f'echo so""far; {NOTE}; [ -e "$NOTES/go" ] || {{ setsid sleep 300 & sleep 300; }}'


def start_and_reach_the_middle(project, **options):
    """One card: `a` has passed, `b` has failed, `c` is running, and `d` waits."""
    project.case("a", run=NOTE)
    project.case("b", run=f"{NOTE}; false", cards=0)
    project.case("c", run=UNTIL_RELEASED, after=["a", "b"])
    project.case("d", run=NOTE, needs=["c"])
    run = project.start(cards="virtual:1", **options)
    wait_until(lambda: "c" in project.noted("ran"))
    return run


def assert_partial(run):
    assert run.statuses == {"a": "PASS", "b": "FAIL", "c": "FAIL", "d": "SKIP"}
    assert run["c"].reason == "interrupted" and run["d"].reason.startswith("not run")
    assert run.report.partial and "partial" in run.read("FINAL_REPORT.md")
    assert "sofar" in run.read(run["c"].log_file)


def assert_resumes(project, directory):
    (project.notes / "go").touch()
    run = project.run(resume=directory, cards="virtual:1", card_wait_timeout=5).assert_all_agree(1)
    assert run.statuses == {"a": "PASS", "b": "FAIL", "c": "PASS", "d": "PASS"}
    assert sorted(project.noted("ran")) == ["a", "b", "c", "c", "d"]
    assert not run.report.partial and not run["c"].flaky


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_trees_and_gives_partial_reports(project, number):
    run = start_and_reach_the_middle(project)
    run.process.send_signal(number)
    assert_partial(run.wait().assert_all_agree(128 + number))
    assert not project.survivors()
    assert project.command("report", run.directory).code == 128 + number
    assert_resumes(project, run.directory)


def test_a_second_signal_skips_the_grace_period(project):
    grace = """trap 'echo term >> "$NOTES/ran"; sleep 1.7; echo late >> "$NOTES/ran"' TERM"""
    project.case("a", run=f"{grace}; {NOTE}; sleep 300 & wait")
    run = project.start()
    wait_until(lambda: project.noted("ran"))
    run.process.terminate()
    wait_until(lambda: "term" in project.noted("ran"))
    time.sleep(SAME_REQUEST_S)
    run.process.send_signal(signal.SIGINT)
    run.wait().assert_all_agree(143)
    assert project.noted("ran") == ["a", "term"]


@pytest.mark.parametrize("torn", [b"", b'{"event":"case_finished","time":1,"case":"c","mo'])
def test_after_sigkill_the_journal_gives_reports_and_a_resume(project, torn):
    run = start_and_reach_the_middle(project)
    run.process.kill()
    run.wait()
    wait_until(lambda: not project.survivors(), "the trees to end")
    with (run.directory / "events.jsonl").open("ab") as journal:
        journal.write(torn)
    assert project.command("report", run.directory).code == 1
    assert_partial(run)
    assert_resumes(project, run.directory)


def test_a_resume_of_a_run_with_no_failure_can_end_green(project):
    project.case("a", build='touch "$BUILD_DIR/x"', run=f'[ -e "$BUILD_DIR/x" ]; {UNTIL_RELEASED}')
    run = project.start()
    wait_until(lambda: project.noted("ran"))
    run.process.kill()
    wait_until(lambda: run.process.poll() and not project.survivors())
    (project.notes / "go").touch()
    assert project.run(resume=run.directory).assert_all_agree(0).statuses == {"a": "PASS"}


def test_a_resume_says_what_differs(project):
    project.cases(2)
    project.commit()
    directory = project.run().directory
    journal = (directory / "events.jsonl").read_bytes()

    def refusal(**options):
        run = project.run(resume=directory, **options)
        assert run.code == 2
        return run.stderr

    assert "its arch was dav-2201, and is now dav-3510" in refusal(arch="dav-3510")
    assert "the selection differs: it is now without case01" in refusal(filter="case00")
    project.commit()
    assert "its commit was" in refusal()
    assert (directory / "events.jsonl").read_bytes() == journal


def test_a_deadline_ends_the_run_red_with_reports(project):
    run = start_and_reach_the_middle(project, deadline=5).wait().assert_all_agree(1)
    assert_partial(run)
    assert "--deadline" in run.report.problems[0]


def test_max_failures_ends_the_run_red_with_reports(project):
    project.cases(2, "bad", build="false")
    project.cases(3, run="sleep 300")
    run = project.run(max_failures=2, jobs=1).assert_all_agree(1)
    assert "--max-failures 2" in run.report.problems[0]
    assert run["case02"].reason.startswith("not run")


def test_a_damaged_journal_is_refused_with_its_line(project):
    project.case("a")
    run = project.run()
    lines = run.read("events.jsonl").splitlines(keepends=True)
    (run.directory / "events.jsonl").write_text("".join([*lines[:2], "{oops\n", *lines[2:]]))
    refused = project.command("report", run.directory)
    assert refused.code == 2 and "events.jsonl: line 3" in refused.stderr


@pytest.mark.parametrize(
    ("ci", "wrapper", "code"),
    [("true", [], 129), ("true", ["timeout", "300"], 129), ("true", ["nohup"], 0), ("", [], 0)],
)
def test_in_ci_a_run_stops_when_the_jobs_shell_is_killed(project, ci, wrapper, code):
    project.case("a", run=f'{NOTE}; until [ -e "$NOTES/go" ]; do sleep 0.05; done')
    command = [
        "sh",
        "-c",
        '"$@"; true',
        "sh",
        *wrapper,
        *PRESMOKE,
        "--cards=virtual:1",
        "--out=out",
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command, cwd=project.root, env={**project.env, "CI": ci}, **quiet
    ) as shell:
        wait_until(lambda: project.noted("ran"))
        shell.kill()
    if code == 0:
        time.sleep(3 * POLL_INTERVAL_S)
        (project.notes / "go").touch()
    wait_until(lambda: not project.survivors(), "the run to end")
    assert project.read("out/effective_rc.txt") == f"{code}\n"
