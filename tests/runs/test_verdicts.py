"""Inputs that made other harnesses give a false verdict."""

import pytest

from tests.support.npu_smi import install_npu_smi
from tests.support.project import on_card

HANG = "sleep 300"
HANGS_AT_FIRST = f'[ "$PRESMOKE_ATTEMPT" = 1 ] && {{ echo stuck; {HANG}; }}; echo fine'
ASC_DEVKIT = "scripts/presmoke/cases"


@pytest.mark.parametrize("output", [b"\xff", "失败".encode("gbk")])
def test_a_failure_that_is_not_utf8_fails_with_its_raw_bytes(project, output):
    project.write("cases/a/output", output)
    project.case("a", run="cat output; exit 1")
    run = project.run().assert_all_agree(1)
    assert output in (run.directory / run["a"].log_file).read_bytes()


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_a_case_whose_keeper_is_killed_fails_and_leaves_nothing(project, signal):
    project.case("victim", run=f"setsid {HANG} & kill -{signal} $PPID; {HANG}")
    project.cases(4)
    run = project.run().assert_all_agree(1)
    assert "keeper" in run["victim"].reason
    assert run.report.summary.PASS == 4
    assert not project.survivors()


def test_a_run_outlives_the_fork_server_and_a_keeper_together(project):
    fork_server = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    project.case("a", run=f"setsid {HANG} & kill -KILL {fork_server} $PPID; {HANG}")
    project.cases(3, after=["a"])
    run = project.run().assert_all_agree(1)
    assert (run["a"].status, run.report.summary.PASS) == ("FAIL", 3)
    assert not project.survivors()


def test_a_selection_of_nothing_does_not_start(project):
    project.case("matrix/mmad", archs=["dav-2201"])
    for run, closest in (
        (project.run(filter="mmda"), "matrix/mmad"),
        (project.run(env={"ARCH": "dav-2210"}), "dav-2201"),
    ):
        assert run.code == 2 and closest in run.stderr
        assert run.stderr.endswith("execute samples failed\n")
    assert project.run(env={"MODES": "NPU"}).statuses == {"matrix/mmad": "PASS"}


def test_filters_never_match_the_path_of_the_checkout(make_project):
    project = make_project("proj_matmul")
    project.case("add")
    project.case("matmul")
    assert project.run(exclude="matmul").statuses == {"add": "PASS"}


def test_dependents_run_when_their_prerequisite_passes_on_a_retry(project):
    project.case("package", run=HANGS_AT_FIRST, timeout=1)
    project.case("user", needs=["package"])
    assert project.run().assert_all_agree(0).statuses == {"package": "PASS", "user": "PASS"}


def test_a_failed_prerequisite_skips_its_dependents_with_a_single_slot(project):
    project.case("a", needs=["b"], build="true")
    project.case("b", needs=["package"], build="true")
    project.case("package", build="false")
    run = project.run(cards="virtual:1", env={"JOBS": 1}).assert_all_agree(1)
    assert (run["b"].status, run["b"].reason) == ("SKIP", "prerequisite failed: package")
    assert (run["a"].status, run["a"].reason) == ("SKIP", "prerequisite failed: b")


def test_a_reused_run_directory_lends_nothing_and_keeps_what_is_not_ours(project):
    project.case("a", run=HANGS_AT_FIRST, timeout=1)
    first = project.run(out="out").assert_all_agree(0)
    project.write("out/mine.txt", "keep")
    project.case("a", run="false")
    second = project.run(out="out", retries=0).assert_all_agree(1)
    assert len(second["a"].attempts) == 1
    assert not list(first.directory.glob("retry_*"))
    assert project.read("out/mine.txt") == "keep"


def test_files_with_our_names_in_a_directory_that_was_no_run_are_moved_aside(project):
    project.case("a")
    project.write("out/junit.xml", "someone else's")
    run = project.run(out="out").assert_all_agree(0)
    (kept,) = run.directory.glob(".replaced-*/junit.xml")
    assert kept.read_text() == "someone else's"


def test_a_pass_in_one_mode_does_not_forgive_a_hang_in_another(project):
    project.case("a", run=f'[ "$PRESMOKE_MODE" = cpu ] || {HANG}')
    run = project.run(modes="npu,cpu", timeout=0.5).assert_all_agree(1)
    assert (run["a", "npu"].reason, run["a", "cpu"].status) == ("timeout", "PASS")


def test_a_timeout_that_passes_on_a_retry_is_one_flaky_testcase_with_both_logs(project):
    project.case("a", build='echo built >> "$NOTES/builds"', run=HANGS_AT_FIRST, timeout=1)
    run = project.run().assert_all_agree(0)
    (testcase,) = run.junit.iter("testcase")
    assert len(testcase.findall("flakyFailure")) == 1
    first, second = run["a"].attempts
    assert run["a"].flaky and first.cards != second.cards
    assert "\nstuck\n" in run.read(first.log_file) and "\nfine\n" in run.read(second.log_file)
    assert project.noted("builds") == ["built"]


def test_fail_on_flaky_turns_that_run_red(project):
    project.case("a", run=HANGS_AT_FIRST, timeout=1)
    run = project.run(fail_on_flaky=True).assert_all_agree(1)
    assert run["a"].status == "PASS"
    assert [case.get("name") for case in run.junit.iterfind(".//error/..")] == ["presmoke.run"]


def test_ids_that_look_alike_keep_their_own_results_and_logs(project):
    ids = ["foo", "foo_v2", "a/foo", "a__foo"]
    for case_id in ids:
        project.case(case_id, run='echo "I am <$PRESMOKE_CASE>"')
    run = project.run().assert_all_agree(0)
    for case_id in ids:
        log = run.read(run[case_id].log_file)
        assert [other for other in ids if f"I am <{other}>" in log] == [case_id]


def test_exit_code_124_is_no_timeout(project):
    project.case("a", run="exit 124")
    project.case("sound")
    result = project.run().assert_all_agree(1)["a"]
    assert (result.reason, result.rc, len(result.attempts)) == ("nonzero rc", 124, 2)


def test_a_runner_skips_only_by_saying_so_in_every_stage(project):
    skip = "echo 'SKIP: no tensorflow'"
    project.runner("skips", build=skip, run=skip, verify=skip)
    project.runner("fails", build=skip, run=skip, verify=f"{skip}; exit 1")
    project.runner("passes", build=skip, run="true", verify="true")
    run = project.run().assert_all_agree(1)
    assert run.statuses == {"skips": "SKIP", "fails": "FAIL", "passes": "PASS"}
    assert run["skips"].reason == "no tensorflow"


@pytest.mark.parametrize("line", ["test failed!", "[Failed] accuracy"])
def test_an_asc_devkit_sample_that_only_prints_its_failure_fails(project, line):
    project.runner("sample", under=ASC_DEVKIT, run=f"echo '{line}'")
    assert "forbidden output" in project.run().assert_all_agree(1)["sample"].reason


def test_expected_output_may_come_from_run_or_verify_but_not_from_the_command(project):
    project.case("both", run="echo one", verify="echo two", expect=["^one$", "two"])
    project.case("quoted", run=": test pass", expect=["test pass"])
    project.case("built", build="echo test pass", expect=["test pass"])
    assert project.run().statuses == {"both": "PASS", "quoted": "FAIL", "built": "FAIL"}


def test_a_card_on_which_every_case_skips_does_not_skip_the_suite(project):
    project.cases(12, run=on_card(1, "exit 77", "sleep 0.1"))
    run = project.run(cards="virtual:3").assert_all_agree(0)
    assert run.report.summary.PASS == 12


def test_a_driver_that_finds_no_card_never_falls_back_on_virtual_ones(project):
    project.write("presmoke.toml", 'fallback_cards = "virtual:4"\n')
    project.case("a")
    assert project.run(cards=None).assert_all_agree(0).report.virtual
    install_npu_smi(project, [])
    run = project.run(cards=None)
    assert run.code == 2 and "finds no card" in run.stderr


def test_a_run_of_only_declared_skips_is_green_but_says_so(project):
    project.case("a", skip="not today")
    run = project.run().assert_all_agree(0)
    assert run["a"].reason == "not today"
    assert "nothing ran" in (run.stdout + run.stderr).lower()
    assert "nothing ran" in run.read("FINAL_REPORT.md").lower()


def test_a_case_that_removes_the_run_directory_cannot_leave_a_green_run(project):
    project.case("a", run='rm -rf "$PRESMOKE_PROJECT_ROOT/out"')
    run = project.run(out="out")
    assert run.code == 1 and run.stderr.endswith("execute samples failed\n")
