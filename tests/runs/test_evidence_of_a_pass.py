"""Green needs work done, and a pass needs its evidence."""

import os
import signal

import psutil
import pytest

from tests.support.project import on_card, wait_until

SKIP = "echo no device; exit 77"
PYTEST = 'python3 -m pytest -p no:cacheprovider test_it.py --junitxml "$PRESMOKE_JUNIT"'


def on_first_attempt(stage):
    return f'if [ "$PRESMOKE_ATTEMPT" = 1 ]; then {stage}; fi'


def test_a_run_in_which_nothing_passed_on_a_card_is_red(project):
    project.case("lacks", requires=["no-such-program"], needs=["prerequisite"], tags=["t"])
    project.case("skips", run=SKIP, tags=["t"])
    project.case("wide", cards=4, tags=["t"])
    project.case("cardless", cards=0, tags=["t"])
    project.case("declared", skip="not yet", tags=["t"])
    project.case("prerequisite")
    run = project.run(tag="t").assert_all_agree(1)
    assert run.statuses["prerequisite"] == "PASS"
    assert "no case passed on a card: 1 of 3 skipped" in run.report.problems[0]
    assert project.command("report", run.directory).code == 1
    project.run(exact_filter="skips", modes="cpu").assert_all_agree(1)

    project.run().assert_all_agree(0)
    project.run(exact_filter="declared").assert_all_agree(0)
    project.run(exact_filter="cardless").assert_all_agree(0)
    project.run(tag="t", dry_run=True).assert_all_agree(0)
    project.run(tag="t", stages="build").assert_all_agree(0)


def test_the_users_probe_is_believed(project):
    project.cases(2)
    run = project.run(probe="echo dead; false").assert_all_agree(1)
    assert "--probe failed on every card: dead" in run.report.problems[0]
    assert not run.events("stage_started", stage="run")
    assert project.run(probe=on_card(0, "false")).assert_all_agree(0).quarantined == [0]


def test_a_runtime_error_outweighs_exit_code_0(project):
    log = 'echo "retCode=0x26" > "$ASCEND_PROCESS_LOG_PATH/plog.log"'
    project.case("printed", run="echo ret = 507035")
    project.case("logged", run=log)
    project.case("then_skips", run="echo ret = 507035; exit 77")
    project.case("other", run="echo ret = 507035; echo ret = 507015", expect=["507035"])
    project.case("beside", run="echo done, ret = 507035", expect=["done"])
    project.case("expected", run="echo ret = 507035; echo EZ9999: op", expect=["ret = 5070.."])
    project.case("provoked", run=log, provokes_error=True)
    project.case("handled", run="echo EL0004: full; echo EZ9999: op; echo ret = 107000")
    run = project.run().assert_all_agree(1)
    passed = {name for name, status in run.statuses.items() if status == "PASS"}
    assert passed == {"expected", "provoked", "handled"} and run.report.summary.FAIL == 5
    assert run["printed"].reason == "runtime error 507035"


def test_a_dead_card_passes_nothing(project):
    project.cases(6, run=on_card(0, "echo ret = 507033", "sleep 0.1"))
    run = project.run().assert_all_agree(0)
    assert run.quarantined == [0]
    assert {tuple(result.attempts[-1].cards) for result in run.report.results} == {(1,)}


def test_a_wrong_result_stands_though_a_hang_follows_it(project):
    project.case("wrong", run=on_first_attempt("echo test failed; sleep 99"), forbid="test failed")
    last_words = "trap 'echo test failed' TERM; sleep 99 & wait"
    project.case("hangs", run=on_first_attempt(last_words), forbid="test failed")
    run = project.run(timeout=1).assert_all_agree(1)
    assert run["wrong"].reason == "forbidden output: test failed, and then a timeout"
    assert run["hangs"].flaky


def test_a_wrong_result_stands_though_the_run_is_interrupted_and_resumed(project):
    stage = on_first_attempt('echo test failed; touch "$NOTES/printed"; sleep 99')
    project.case("wrong", run=stage, forbid="test failed")
    project.case("sound")
    run = project.start()
    wait_until((project.notes / "printed").exists)
    run.process.send_signal(signal.SIGTERM)
    assert project.run(resume=run.wait().directory).assert_all_agree(1)["wrong"].status == "FAIL"


def test_a_promised_junit_file_must_be_there(project):
    project.case("command", run='true --junitxml "$PRESMOKE_JUNIT"')
    project.case("variable", env={"GTEST_OUTPUT": "xml:${PRESMOKE_JUNIT}"})
    run = project.run().assert_all_agree(1)
    assert {r.reason for r in run.report.results} == {
        "inner tests: it wrote no file to PRESMOKE_JUNIT"
    }


def test_77_is_a_skip_only_from_a_build_or_run_command(project):
    project.runner("script", run="exit 77")
    project.case("verify", verify="exit 77")
    project.case("build", build="exit 77")
    project.case("run", run="exit 77")
    statuses = project.run().assert_all_agree(1).statuses
    assert statuses == {"script": "FAIL", "verify": "FAIL", "build": "SKIP", "run": "SKIP"}


def test_a_pytest_file_that_skips_itself_at_import_is_skipped(project):
    project.case("a", run=PYTEST)
    project.write("cases/a/test_it.py", "import pytest\npytest.importorskip('no_such_module')")
    project.case("sound")
    result = project.run(retries=0).assert_all_agree(0)["a"]
    assert result.status == "SKIP" and "no_such_module" in result.reason


def test_a_failed_test_and_the_one_that_then_hangs_are_both_named(project):
    project.case("a", run=PYTEST, timeout=6)
    tests = """import os, time
def test_wrong(): assert os.environ["PRESMOKE_ATTEMPT"] != "1", os.environ["CI_JOB_TOKEN"]
def test_hangs(): time.sleep(99 * (os.environ["PRESMOKE_ATTEMPT"] == "1"))"""
    project.write("cases/a/test_it.py", tests)
    run = project.run(cards="virtual:1", env={"CI_JOB_TOKEN": "glcbt-64_a1B2c3D4e5F6"})
    assert run.assert_all_agree(1)["a"].reason == (
        "inner tests: test_it.py::test_wrong failed, and then test_it.py::test_hangs timed out"
    )
    assert "test_wrong" in run.read("junit-tests.xml")
    files = [path for path in run.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if b"a1B2c3D4e5F6" in path.read_bytes()]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_attempt_whose_keeper_is_killed_runs_again(project, number):
    project.case("a", run=on_first_attempt('echo $$ > "$NOTES/pid"; sleep 99'))
    project.case("killer", run=f"kill -{number.value} $PPID; sleep 99")
    run = project.start(retries=0)
    (pid,) = wait_until(lambda: project.noted("pid"))
    os.kill(psutil.Process(int(pid)).ppid(), number)
    assert run.wait().assert_all_agree(1).statuses == {"a": "PASS", "killer": "FAIL"}
    assert [attempt.reason for attempt in run["a"].attempts] == ["interrupted", ""]


def test_a_session_that_pytest_exit_cuts_short_does_not_pass(project):
    tests = """import pytest
@pytest.fixture
def device(): pytest.exit("no device", returncode=0)
def test_first(): pass
def test_on_the_card(device): assert False"""
    for name, command in (("with", PYTEST), ("without", PYTEST.partition(" --junitxml")[0])):
        project.case(name, run=command, verify="true" if name == "without" else "echo")
        project.write(f"cases/{name}/test_it.py", tests)
    run = project.run(retries=0).assert_all_agree(1)
    assert run.report.summary.FAIL == 2 and "no device" in run["without"].reason
