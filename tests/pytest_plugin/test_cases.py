"""`pytest --presmoke`: cases as items."""

import json
import os
import signal

import pytest

from tests.support.project import on_card, wait_until

RAN = 'echo "$PRESMOKE_CASE $PRESMOKE_MODE $PRESMOKE_PID" >> "$NOTES/ran"'
HANGS = 'echo "$PRESMOKE_PID" > "$NOTES/gate"; sleep 300'


@pytest.fixture(autouse=True)
def two_cards(suite, monkeypatch):
    monkeypatch.setenv("NPU_CARDS", "virtual:2")


def ran(project):
    """The cases that ran since the last call."""
    ids = sorted(line.split()[0] for line in project.noted("ran"))
    (project.notes / "ran").unlink()
    return ids


def test_one_gate_runs_the_cases_and_a_failure_shows_its_stage_and_log(suite, project):
    project.case("vector/add", RAN, matrix={"SIZE": [1, 2]})
    project.case("vector/wrong", RAN, verify=r"seq 9000; printf 'LAST \033[31m\377\n'; exit 3")
    project.case("build/skipped", skip="not today")
    project.runner("runner", run=f"{RAN}; sleep 0.2")
    project.write("cases/runner/test_own.py", "raise SystemExit")
    suite.write("def test_ordinary(): ...")

    session = suite.run("--presmoke", "cases", "test_it.py", "-n", "4", "--reruns=2")
    session.expect(1, passed=4, failed=1, skipped=1)
    text = session["vector/wrong"].text
    assert text.startswith("verify stage: nonzero rc (rc=3)")
    assert "9000\nLAST \ufffd\n" in text and "\n8900\n" not in text
    assert "not today" in session["build/skipped"].text
    assert session["runner"].time >= 0.2 and session["runner"].properties["npu_cards"] in "01"
    assert len({line.split()[-1] for line in project.noted("ran")}) == 1
    assert "[gw0]" not in session.output and "workers" not in session.output


def test_k_m_lf_and_node_ids_select_exactly(suite, project):
    project.case("add", RAN, tags=["quick", "timeout"])
    project.case("add_v2", f"{RAN}; false", tags=["skip"])
    project.case("old/add", RAN)

    suite.run("--presmoke", "cases", "-k", "add and not old").expect(1, passed=1, failed=1)
    assert set(ran(project)) == {"add", "add_v2"}
    suite.run("--presmoke", "cases", "--lf").expect(1, failed=1)
    assert set(ran(project)) == {"add_v2"}
    suite.run("--presmoke", "cases", "-m", "quick").expect(0, passed=1)
    assert ran(project) == ["add"]
    two_names = "--presmoke-args=--exact-filter add --exact-filter add_v2"
    suite.run("--presmoke", two_names, "cases", "-m", "quick").expect(0, passed=1)
    assert ran(project) == ["add"]
    both_modes = "--presmoke-args=--modes npu,cpu"
    suite.run("--presmoke", both_modes, "cases/add/case.toml::add[cpu]").expect(0, passed=1)
    assert [line.split()[:2] for line in project.noted("ran")] == [["add", "cpu"]]


def test_collecting_runs_nothing_and_finds_the_project_from_elsewhere(suite, project, monkeypatch):
    project.case("vector/add", RAN)
    monkeypatch.chdir(project.root / "cases/vector")
    session = suite.run("--presmoke", "--collect-only", "-q")
    assert session.output.splitlines()[0] == "cases/vector/add/case.toml::vector/add"
    assert session.code == 0 and not project.noted("ran")


def test_the_cases_of_a_suite_hang_on_presmoke_toml_and_run_only_in_the_gate(suite, project):
    project.case("add", RAN)
    project.write("ops/test_op.py", "raise SystemExit")
    project.write("presmoke.toml", f"[[suite]]\nname = 's'\nfiles = ['ops/*.py']\nrun = '{RAN}'")
    session = suite.run("--presmoke", "-v").expect(0, passed=2)
    assert "presmoke.toml::s/ops/test_op.py PASSED" in session.output
    assert ran(project) == ["add", "s/ops/test_op.py"]


def test_a_selection_can_hold_thousands_of_long_ids(suite, project):
    for letter in "abc":
        project.case(letter * 200, skip="only counted", matrix={"N": list(range(701))})
    suite.run("--presmoke", "cases", "-q", "-k", "not 700").expect(0, skipped=2100)
    (run,) = (project.root / "presmoke_reports").iterdir()
    assert len(json.loads((run / "report.json").read_text())["results"]) == 2100


def test_a_retried_case_is_one_flaky_pass(suite, project):
    project.case("add", on_card(0, "echo ret=507033; false"))
    session = suite.run("--presmoke", "cases").expect(0, passed=1)
    assert session["add"].properties["npu_flaky"] == "true"
    assert "flaky: cases/add/case.toml::add " in session.output


def test_x_stops_the_gate(suite, project):
    project.case("broken", build='until [ -e "$NOTES/gate" ]; do sleep .02; done; false')
    project.case("slow", HANGS)
    suite.run("--presmoke", "cases", "-x", "--presmoke-args=--jobs 2").expect(1, failed=1)


def test_a_prerequisite_that_fails_is_red_although_it_was_not_selected(suite, project):
    project.case("package", "echo broken package; false")
    project.case("consumer", needs=["package"])
    session = suite.run("--presmoke", "cases", "-k", "consumer").expect(1, failed=1, skipped=1)
    assert "broken package" in session["package"].text
    session = suite.run("--presmoke", "cases/consumer").expect(1, errors=1, skipped=1)
    assert "broken package" in session["presmoke.run"].text


def test_a_set_up_is_no_item_and_its_failure_is_red(suite, project):
    project.case("add", RAN, needs=["install"])
    project.case("other", RAN)
    project.write("presmoke.toml", "[[setup]]\nname = 'install'\nrun = 'echo no wheel; false'")
    session = suite.run("--presmoke", "-k", "add")
    assert session.code == 1 and "no wheel" in session["presmoke.run"].text
    assert set(session.outcomes) == {"add", "presmoke.run"}


def test_a_reused_run_directory_lends_no_results(suite, project, monkeypatch):
    monkeypatch.setenv("OUT_ROOT", "out")
    project.case("add")
    assert project.run(out="out").code == 0
    project.case("add", "false")
    suite.run("--presmoke", "cases").expect(1, failed=1)


def test_a_gate_that_is_red_without_a_failure_makes_pytest_red(suite, project):
    project.case("add", on_card(0, "echo ret=507033; false"))
    suite.write("def pytest_sessionfinish(session): session.exitstatus = 0", "conftest.py")
    session = suite.run("--presmoke", "cases", "--presmoke-args=--fail-on-flaky")
    assert "--fail-on-flaky" in session.expect(1, passed=1, errors=1)["presmoke.run"].text


def test_a_gate_that_cannot_start_is_a_usage_error(suite, project):
    project.case("add")
    project.program("npu-smi", "true")
    project.write("presmoke.toml", 'fallback_cards = "virtual:2"')
    session = suite.run("--presmoke", "cases", "--npu-cards=auto").expect(4, errors=1)
    assert "npu-smi is installed but finds no card" in session["presmoke.run"].text


@pytest.fixture
def midway(suite, project):
    """A session that has reported one case, runs the second, and has not begun the third."""
    project.case("first")
    project.case("second", HANGS, needs=["first"])
    project.case("third", needs=["second"])
    session = suite.start("--presmoke", "cases", "-v")
    wait_until(lambda: "first PASSED" in session.output and project.noted("gate"))
    return session


def test_when_the_gate_is_killed_no_case_is_lost(midway, project):
    os.kill(int(project.noted("gate")[0]), signal.SIGKILL)
    midway.wait().expect(1, passed=1, failed=1, errors=2)
    assert "not run: the run was killed" in midway["third"].text


def test_an_interrupt_reaches_the_gate(midway):
    midway.process.send_signal(signal.SIGINT)
    midway.wait().expect(2, passed=1, failed=1, errors=1)
    assert "interrupted by SIGINT" in midway["presmoke.run"].text


def test_when_pytest_is_killed_the_gate_ends(midway, project):
    midway.process.kill()
    midway.wait()
    wait_until(lambda: not project.survivors())
