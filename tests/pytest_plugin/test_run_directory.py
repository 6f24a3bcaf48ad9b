"""`pytest --npu`: the session's run directory, and the rules that it shares with the gate."""

import json
import shlex
import subprocess

import pytest

from tests.support.npu_smi import install_npu_smi

TOKEN = "s3cr3t-t0ken-value"


def test_the_gates_commands_read_a_session(suite, project):
    source = """
        @pytest.mark.parametrize("n", ["a/b", "c d"])
        def test_silent(n): ...

        def test_talks():
            print("HELLO")

        def test_sum():
            assert 1 + 1 == {}

        def test_flaky():
            assert len(noted("tries")) or note("tries"), "ret=507033"

        @pytest.mark.xfail(reason="not yet")
        def test_known():
            assert False
    """
    suite.write(source.format(2), "ops/test_it.py")
    good = suite.run("--npu", "--npu-cards=virtual:2")
    assert good.code == 0 and good.directory.parent == project.root / "presmoke_reports"
    suite.write(source.format(3 + 10), "ops/test_it.py")
    bad = suite.npu("ops", "--npu-out", "out").expect(1, passed=4, failed=1, xfailed=1)

    rows = {row["example"].partition("::")[2]: row for row in good.report["results"]}
    assert rows["test_flaky"]["flaky"] and len(rows["test_flaky"]["attempts"]) == 2
    assert rows["test_known"]["reason"] == "xfail: not yet"
    assert "HELLO" in (good.directory / rows["test_talks"]["log_file"]).read_text()
    assert not list(good.directory.rglob("*test_silent*"))

    (failure,) = (row for row in bad.report["results"] if row["status"] == "FAIL")
    assert "assert (1 + 1) == 13" in failure["cause"]
    again = subprocess.run(shlex.split(failure["reproduce"]), capture_output=True, text=True)
    assert again.returncode == 1 and " 1 failed in " in again.stdout

    (bad.directory / "report.json").unlink()
    project.command("report", "out")
    assert bad.report["verdict"] == "FAIL" and bad.report["summary"]["PASS"] == 4
    compared = project.command("compare", str(good.directory), "out", "--exit-code")
    assert compared.code == 1 and "test_sum" in compared.stdout
    assert "test_flaky" in project.command("history").stdout


def test_a_failure_runs_again_by_hand_and_its_session_can_be_uploaded(suite, project):
    suite.write("""
        @pytest.mark.npu(cards=2)
        def test_pair(npu):
            assert npu.cards == "two cards"
    """)
    session = suite.npu().expect(1, failed=1)
    (failure,) = session.report["results"]
    assert " exec -n 2 --cards virtual:2 -- " in failure["exec"]
    again = subprocess.run(shlex.split(failure["exec"]), capture_output=True, text=True)
    assert again.returncode == 1 and "assert (0, 1) == 'two cards'" in again.stdout

    store = project.host / "store"
    assert project.command("upload", str(session.directory), store.as_uri()).code == 0
    (uploaded,) = store.rglob("effective_rc.txt")
    assert json.loads(uploaded.with_name("report.json").read_text()) == session.report


def test_the_gate_does_not_take_over_a_session(suite, project):
    project.case("add")
    suite.write("def test_it(): assert False")
    suite.npu("--npu-out=out", cards=1).expect(1, failed=1)
    for flags in (["--resume", "out"], ["--rerun-failed", "out", "--allow-empty"]):
        run = project.command("--cards=virtual:1", *flags)
        assert run.code == 2 and "pytest --npu --lf" in run.stderr


def test_a_session_is_uploaded_and_keeps_no_secret(suite, project, monkeypatch):
    store = project.host / "store"
    monkeypatch.setenv("PRESMOKE_UPLOAD", f"file://{store}")
    monkeypatch.setenv("CI_JOB_TOKEN", TOKEN)
    monkeypatch.setenv("MAX_TOKENS", "4096")
    suite.write("""
        import warnings

        TOKEN = os.environ["CI_JOB_TOKEN"]

        @pytest.mark.parametrize("token", [TOKEN])
        def test_raises(token, record_property):
            record_property("token", token)
            warnings.warn(token)
            print(token, "limit", os.environ["MAX_TOKENS"])
            raise RuntimeError(f"refused {token}")

        def test_crashes():
            print(TOKEN)
            os.abort()

        def test_skips():
            pytest.skip(TOKEN)
    """)
    session = suite.npu("-ra", "-l", "-o", "junit_logging=all", cards=1)
    session.expect(1, failed=2, skipped=1)
    assert "refused ***" in session.output and "*** limit 4096" in session.output
    (uploaded,) = store.rglob("effective_rc.txt")
    assert json.loads(uploaded.with_name("report.json").read_text()) == session.report
    written = [*session.directory.rglob("*"), *(project.host / "session1").glob("*")]
    assert not [path for path in written if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("hook", "test", "code"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 0", "assert False", 1),
        ("def pytest_sessionfinish(session): session.exitstatus = 7", "pass", 7),
        ("def pytest_unconfigure(): raise pytest.UsageError('late')", "pass", 4),
        ("def pytest_runtest_logfinish(): pytest.exit('enough', returncode=0)", "pass", 1),
    ],
)
def test_another_plugin_can_make_a_session_red_but_not_green(suite, hook, test, code):
    suite.write(f'if "PYTEST_XDIST_WORKER" not in os.environ:\n    {hook}', "conftest.py")
    suite.write(f"def test_it(): {test}")
    assert suite.npu(cards=1).code == code


def test_a_session_that_does_not_start_leaves_no_green_report(suite, project):
    suite.write("def test_it(): ...")
    elsewhere = project.host / "out"
    suite.npu("--npu-out", str(elsewhere), cards=1).expect(0, passed=1)
    suite.write("import no_such_module", "conftest.py")
    assert suite.npu(f"--npu-out={elsewhere}").code == pytest.ExitCode.USAGE_ERROR
    assert not (elsewhere / "report.json").exists()


def test_a_session_does_not_test_another_commits_install(suite, project):
    project.write(".presmoke/presmoke-prepared-elsewhere", "")
    suite.write("def test_it(): ...")
    session = suite.npu()
    assert session.code == pytest.ExitCode.USAGE_ERROR and "another commit" in session.output


def test_a_module_that_cannot_be_imported_is_a_failure_with_a_cause(suite, project):
    install_npu_smi(project, [0], name="310P3")
    suite.write("import no_such_module", "ops/test_broken.py")
    report = suite.run("--npu").expect(1, errors=1).report
    (row,) = report["results"]
    assert "No module named 'no_such_module'" in row["cause"]
    assert row["reproduce"].endswith(" --npu ops/test_broken.py") and report["arch"] == "dav-2002"


def test_a_session_whose_run_directory_is_removed_is_red(suite):
    suite.write("def test_it(): os.remove('out/events.jsonl')")
    session = suite.npu("--npu-out=out", cards=1)
    assert session.code == 1 and "cannot be recorded" in session["presmoke.run"].text


def test_a_session_is_green_only_if_a_test_passed_on_a_card(suite):
    conftest = """
        def pytest_collection_modifyitems(items):
            for item in items:
                item.add_marker(pytest.mark.skip(reason="no device"))
    """
    suite.write(conftest, "conftest.py")
    suite.write("""
        @pytest.mark.skip(reason="not today")
        def test_declared(): ...

        def test_kernel(): ...
    """)
    assert "no device" in suite.npu(cards=1).expect(1, skipped=2, errors=1)["presmoke.run"].text
    suite.npu("-k", "declared", cards=1).expect(0, skipped=1)


def test_a_probe_of_ones_own_that_fails_on_every_card_is_red(suite, monkeypatch):
    monkeypatch.setenv("PRESMOKE_PROBE", "echo wrong sum; false")
    suite.write("def test_it(): ...")
    session = suite.npu()
    assert session.code == 1 and "wrong sum" in session["presmoke.run"].text


@pytest.mark.parametrize("flags", [[], ["-p", "no:timeout"]])
def test_without_a_limit_of_its_own_a_test_has_the_gates(suite, monkeypatch, flags):
    monkeypatch.setenv("TIMEOUT", "0.5")
    suite.write("def test_hangs(): time.sleep(300)")
    assert "Timeout (>0.5s)" in suite.npu(*flags, cards=1).expect(1, failed=1)["test_hangs"].text


def test_the_limit_of_pytest_timeout_wins_over_the_gates(suite, monkeypatch):
    monkeypatch.setenv("TIMEOUT", "0.01")
    suite.write("def test_slow(): time.sleep(0.2)")
    suite.npu("-o", "timeout=0", cards=1).expect(0, passed=1)


def test_a_pass_after_an_error_of_the_device_is_a_failure(suite, project, monkeypatch):
    monkeypatch.setenv("ASCEND_PROCESS_LOG_PATH", str(project.host / "plog"))
    suite.write("""
        def test_prints():
            os.write(1, b"ret = 507035")

        def test_logs():
            with open(os.environ["ASCEND_PROCESS_LOG_PATH"] + "/plog", "w") as log:
                log.write("ret = 507015")

        @pytest.mark.npu(provokes_error=True)
        def test_on_purpose():
            print("ret = 507035 ON PURPOSE")

        @pytest.mark.xfail
        def test_known():
            print("ret = 507035")

        def test_skips():
            print("ret = 507035")
            pytest.skip("no result")

        def test_handles_it():
            print("ret = 107000")

        @pytest.fixture(scope="session")
        def device():
            yield
            print("ret = 507035")

        def test_last(device): ...
    """)
    session = suite.npu("-s", cards=1)
    assert session.code == 1 and "3 failed, 3 passed, 1 xfailed, 1 error" in session.output
    assert "ON PURPOSE" in session.output
    rows = {row["example"].partition("::")[2]: row for row in session.report["results"]}
    for name, code in (("test_prints", 507035), ("test_logs", 507015), ("test_last", 507035)):
        assert f"runtime error {code}" in session[name].text and str(code) in rows[name]["cause"]
    kept = session.directory / rows["test_logs"]["attempts"][0]["runtime_logs"]
    assert (kept / "plog").read_text() == "ret = 507015"


def test_a_pass_on_a_dead_card_is_retried_and_a_wrong_result_before_a_hang_is_not_undone(suite):
    suite.write("""
        def test_ignores_codes():
            if CARDS == ["0"] and not noted("dead"):
                print("ret = 507033", note("dead"))

        @pytest.fixture
        def stream():
            yield
            if len(noted("tries")) == 1:
                time.sleep(300)

        @pytest.mark.timeout(1)
        def test_wrong_once(stream):
            note("tries")
            assert len(noted("tries")) > 1
    """)
    session = suite.npu().expect(1, passed=1, failed=1)
    assert session["test_ignores_codes"].properties["npu_flaky"] == "true"
    assert "assert 1 > 1" in session["test_wrong_once"].text


def test_a_test_whose_keeper_is_killed_runs_again(suite):
    suite.write("""
        def test_it():
            note("tries")
            if len(noted("tries")) == 1:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(300)
    """)
    (row,) = suite.npu(cards=1).expect(0, passed=1).report["results"]
    assert [attempt["reason"] for attempt in row["attempts"]] == ["interrupted", ""]
