"""Controls and the probe on small suites, through real processes."""

import pytest

from tests.support.acl import acting, install_cann
from tests.support.npu_smi import install_npu_smi
from tests.support.project import on_card

HANG = "sleep 300"
FIRST = '[ "$PRESMOKE_ATTEMPT" = 1 ]'


def cards_tried(result):
    return [attempt.cards for attempt in result.attempts]


@pytest.mark.parametrize("dies", ["at once", "halfway"])
@pytest.mark.parametrize("code", [1, 77])
def test_a_dead_card_does_not_swallow_a_matrix(project, code, dies):
    alive = '{ [ ! -e "$NOTES/used" ] && touch "$NOTES/used"; }' if dies == "halfway" else "false"
    values = {"N": [str(number) for number in range(30)]}
    project.case("m", run=on_card(1, f"{alive} || exit {code}", "sleep 0.1"), matrix=values)
    run = project.run(cards="virtual:4").assert_all_agree(0)
    assert (run.report.summary.PASS, run.quarantined) == (30, [1])


def test_six_cases_on_six_cards_are_enough_to_find_the_bad_one(project):
    project.cases(6, run=on_card(3, "exit 1", "sleep 0.2"))
    run = project.run(cards="virtual:6").assert_all_agree(0)
    assert (run.report.summary.PASS, run.quarantined) == (6, [3])
    assert [result.blame for result in run.report.results if result.flaky] == ["card"]

    checks = run.report.cards[3].checks
    assert [(check.kind, check.status) for check in checks] == [("control", "FAIL")] * 3
    assert all("exit 1" in run.read(check.log_file) for check in checks)
    assert all(len(run[check.example].attempts) == 1 for check in checks)
    assert not (run.directory / ".build").exists()


def test_a_prerequisite_that_skips_on_a_dead_card_does_not_take_its_family_along(project):
    project.case("base", run=on_card(0, "exit 77"))
    project.cases(3, needs=["base"])
    run = project.run().assert_all_agree(0)
    assert (run.report.summary.PASS, run.quarantined) == (4, [0])


def test_a_last_case_that_hangs_once_has_the_blame_and_not_its_card(project):
    project.case("first")
    project.case("last", run=f"! {FIRST} || {HANG}", after=["first"], timeout=1)
    run = project.run().assert_all_agree(0)
    assert (run["last"].flaky, run["last"].blame, run.quarantined) == (True, "case", [])


def test_a_case_of_two_cards_finds_the_good_pair_among_three(project):
    project.case("pair", run=on_card(0, HANG), cards=2, timeout=1)
    run = project.run(cards="virtual:3").assert_all_agree(0)
    assert cards_tried(run["pair"])[-1] == [1, 2]


def test_verify_never_reads_the_output_of_an_earlier_attempt(project):
    writes_once = f'if {FIRST}; then echo right > "$BUILD_DIR/out"; %s; fi'
    check = 'grep -q right "$BUILD_DIR/out"'
    project.case("repeated", build="true", run=writes_once % "true", verify=check)
    project.runner(
        "runner",
        clean='rm -f "$NOTES/out"',
        run=f'if {FIRST}; then echo right > "$NOTES/out"; fi',
        verify='grep -q right "$NOTES/out"',
    )
    run = project.run(repeat=2).assert_all_agree(1)
    assert run.statuses == {"repeated": "FAIL", "runner": "FAIL"}

    project.case("retried", build="true", run=writes_once % HANG, verify=check, timeout=1)
    run = project.run(filter="retried").assert_all_agree(1)
    assert run["retried"].attempts[1].steps[-1].kind == "verify"


def test_a_build_sees_a_usable_card_after_a_quarantine(project):
    early = project.cases(4, run=on_card(0, "exit 1"))
    sees = 'echo "$ASCEND_RT_VISIBLE_DEVICES" >> "$NOTES/seen"'
    project.case("late", build=sees, needs=early)
    assert project.run().assert_all_agree(0).quarantined == [0]
    assert project.noted("seen") == ["1"]


def test_an_undecided_failure_lets_others_have_its_lock(project):
    project.case("a_fails", run="false", locks=["x"])
    project.case("b_waits", locks=["x"])
    run = project.run().assert_all_agree(1)
    happened = [(event["event"], event.get("case")) for event in run.events()]
    assert happened.index(("stage_started", "b_waits")) < happened.index(
        ("case_finished", "a_fails")
    )
    assert (run["a_fails"].blame, len(run["a_fails"].attempts)) == ("case", 2)


def test_a_case_that_spoils_every_card_it_hangs_on_is_stopped_after_two(project):
    spoiled = '"$NOTES/spoiled-$ASCEND_RT_VISIBLE_DEVICES"'
    sound = project.cases(8, run=f"[ ! -e {spoiled} ]")
    project.case("warm", after=sound, cards=0)
    project.cases(4, prefix="control", run=f"sleep 0.2; [ ! -e {spoiled} ]")
    project.case("spoiler", run=f"touch {spoiled}; {HANG}", after=["warm"], timeout=1)
    run = project.run(cards="virtual:4").assert_all_agree(1)
    assert (len(run["spoiler"].attempts), run["spoiler"].blame) == (2, "case")
    assert "no case passed there after this one" in run["spoiler"].evidence
    assert (run.report.summary.FAIL, len(run.quarantined)) == (1, 2)


def test_a_busy_card_is_tried_again_even_when_it_is_the_only_one(project):
    project.case("a", run=f"! {FIRST} || {{ echo 'EJ0001: a job is still running'; exit 1; }}")
    run = project.run(cards="virtual:1").assert_all_agree(0)
    assert (cards_tried(run["a"]), run["a"].blame) == ([[0], [0]], None)


def test_a_case_that_finds_its_card_filled_by_another_program_runs_elsewhere(project):
    install_npu_smi(project, [0, 1], memory={0: 41000})
    project.case("large", run=on_card(0, "echo 'malloc failed, ret = 207001'; exit 1"))
    run = project.run(cards=None, probe="none").assert_all_agree(0)
    assert (cards_tried(run["large"]), run["large"].blame) == ([[0], [1]], "card")
    assert "41000" in run.read("report.html")


def test_inner_tests_decide_whatever_the_exit_code(project):
    inner = {
        "failed": '<testcase name="a"/><testcase name="b"><failure/></testcase>',
        "none": "",
        "torn": "<testcase",
        "skipped": '<testcase name="a"><skipped message="no fp8"/></testcase>',
        "passed": '<testcase name="a"/>',
    }
    for name, xml in inner.items():
        project.case(name, run=f"echo '<testsuite>{xml}</testsuite>' > \"$PRESMOKE_JUNIT\"")
    run = project.run().assert_all_agree(1)
    failed = dict.fromkeys(["failed", "none", "torn"], "FAIL")
    assert run.statuses == {**failed, "skipped": "SKIP", "passed": "PASS"}
    assert run["failed"].reason == "inner tests: b failed" and "no fp8" in run["skipped"].reason


@pytest.mark.parametrize("behaviour", ["dead", "miscomputes"])
def test_the_built_in_probe_keeps_every_case_from_a_bad_card(project, behaviour):
    install_npu_smi(project, [0, 1])
    install_cann(project.host / "cann")
    project.cases(4)
    run = project.run(cards=None, env=acting({0: behaviour})).assert_all_agree(0)
    assert run.quarantined == [0] and "failed the probe twice" in run.report.cards[0].evidence
    assert [cards_tried(result) for result in run.report.results] == [[[1]]] * 4


def test_the_built_in_probe_is_turned_off_where_it_fails_on_every_card(project):
    install_npu_smi(project, [0, 1])
    install_cann(project.host / "cann")
    project.cases(2)
    run = project.run(cards=None, env=acting({0: "dead", 1: "dead"})).assert_all_agree(0)
    (warning,) = (event["message"] for event in run.events("warning"))
    assert "turned off" in warning and not run.quarantined
