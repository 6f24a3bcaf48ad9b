"""Is it the card or the case? Through real processes; tests/schedule has the finer points."""

import json
import time

import pytest

from tests.support.npu_smi import install_npu_smi
from tests.support.project import on_card

HANG = "sleep 300"
WORK = 'sleep 0.3; echo right > "$BUILD_DIR/out"'
CHECK = 'grep -q right "$BUILD_DIR/out"'


@pytest.mark.parametrize(
    "fault", [HANG, "exit 1", 'echo wrong > "$BUILD_DIR/out"'], ids=["hangs", "fails", "wrong"]
)
def test_a_bad_card_fails_no_case_and_goes_into_quarantine_alone(project, fault):
    project.cases(40, run=on_card(2, fault, WORK), verify=CHECK)
    run = project.run(cards="virtual:4", timeout=1.5).assert_all_agree(0)
    assert len(run.junit.findall(".//testcase")) == run.report.summary.PASS == 40
    assert run.quarantined == [2]
    assert "which passed on other cards" in run.report.cards[2].evidence
    hit = [result for result in run.report.results if result.attempts[0].cards == [2]]
    assert hit and all(result.flaky and result.blame == "card" for result in hit)


@pytest.mark.parametrize("fault", [HANG, "exit 1"])
def test_a_broken_suite_blames_no_card(project, fault):
    project.cases(40, run=fault)
    run = project.run(cards="virtual:4", timeout=0.3).assert_all_agree(1)
    assert (run.report.summary.FAIL, run.quarantined) == (40, [])
    assert sum(len(result.attempts) for result in run.report.results) <= 48


def test_a_case_that_fails_once_on_a_healthy_card_stays_failed(project):
    project.cases(8)
    project.case("case03", run='[ "$PRESMOKE_ATTEMPT" != 1 ]')
    run = project.run().assert_all_agree(1)
    assert (run["case03"].status, run["case03"].blame, run.quarantined) == ("FAIL", "case", [])


def test_the_scripts_variables_retry_a_hang_on_the_named_cards(project):
    variables = {"PRIMARY_CARD": 5, "RETRY_CARDS": "6 7", "TIMEOUT": 1}
    project.case("a", build='echo built >> "$NOTES/builds"', run=on_card(5, HANG))
    run = project.run(cards=None, env=variables).assert_all_agree(0)
    assert [attempt.cards for attempt in run["a"].attempts] == [[5], [6]]
    assert project.noted("builds") == ["built"]
    assert (run.directory / "full_card5").is_dir() and (run.directory / "retry_a_card6").is_dir()

    project.case("a", run=HANG)
    run = project.run(cards=None, env=variables).assert_all_agree(1)
    assert [attempt.cards for attempt in run["a"].attempts] == [[5], [6], [7]]
    assert run["a"].blame == "case"


def test_rebuild_on_retry_starts_from_an_empty_build_directory(project):
    build = '[ ! -e "$BUILD_DIR/x" ]; touch "$BUILD_DIR/x"; echo built >> "$NOTES/builds"'
    project.case("a", build=build, run=on_card(0, HANG), rebuild_on_retry=True, timeout=1)
    run = project.run().assert_all_agree(0)
    assert [attempt.steps[0].kind for attempt in run["a"].attempts] == ["build", "build"]
    assert len(project.noted("builds")) == 2 + len(run.report.cards[0].checks)


@pytest.mark.parametrize("where", ["", '> "$ASCEND_PROCESS_LOG_PATH/plog.log"'])
def test_a_device_fault_is_retried_and_explained(project, where):
    project.case(
        "a", run=on_card(0, f"echo 'aclrtSetDevice: error code is 507033' {where}; exit 1")
    )
    run = project.run().assert_all_agree(0)
    failed, passed = run["a"].attempts
    assert "507033: device start failed" in failed.runtime_errors[0]
    assert passed.runtime_logs is None
    if where:
        assert "507033" in run.read(f"{failed.runtime_logs}/plog.log")


def test_other_error_codes_and_bare_numbers_give_no_retry(project):
    project.case("kernel", run="echo ret=507015; exit 1")
    project.case("pid", run="echo started process 507033; exit 1")
    project.case("sound")
    run = project.run(cards="virtual:3").assert_all_agree(1)
    assert "507015" in run["kernel"].attempts[0].runtime_errors[0]
    assert run["pid"].attempts[0].runtime_errors == []
    assert {a.purpose for r in run.report.results for a in r.attempts} == {"first", "second_card"}


def test_a_memory_error_shows_what_the_card_held(project):
    install_npu_smi(project, [0], memory={0: 61000})
    project.case("a", run="echo 'malloc failed, ret = 207001'; exit 1")
    (line,) = project.run(cards=None)["a"].attempts[0].runtime_errors
    assert "61000 of 65536 MB" in line


def test_npu_smi_is_asked_after_a_timeout_and_at_a_quarantine(project):
    install_npu_smi(project, [0, 1])
    project.cases(16, run=on_card(1, HANG, "sleep 0.5"))
    run = project.run(cards=None, timeout=1.5).assert_all_agree(0)
    occasions = {event["occasion"] for event in run.events("snapshot_taken")}
    assert occasions == {"before", "timeout", "quarantine", "after"}


def test_a_quarantined_card_comes_last_in_later_runs_until_it_passes_or_a_day_goes_by(project):
    def card_of_a_lone_case():
        return project.run(filter="case00")["case00"].attempts[0].cards

    project.cases(8, run=on_card(0, '[ -e "$NOTES/mended" ]', "sleep 0.1"))
    assert project.run().quarantined == [0]
    (project.notes / "mended").touch()
    assert card_of_a_lone_case() == [1]
    assert "after a quarantine" in project.command("cards", cards="virtual:2").stdout

    path = project.host / "card-locks" / "virtual-0.note"
    note = path.read_text()
    path.write_text(json.dumps({**json.loads(note), "quarantined_at": time.time() - 25 * 3600}))
    assert card_of_a_lone_case() == [0]

    path.write_text(note)
    assert project.run().report.cards[0].passed
    assert card_of_a_lone_case() == [0]


def test_repeat_builds_once_and_gives_results_per_card(project):
    project.case("a", build='echo built >> "$NOTES/builds"', run=on_card(1, "false"))
    run = project.run(cards="virtual:3", repeat=6).assert_all_agree(1)
    assert project.noted("builds") == ["built"]
    assert [(card.passed, card.failed) for card in run.report.cards] == [(2, 0), (0, 2), (2, 0)]
    assert run["a"].blame == "card"
