"""A case is blamed only after a fair trial, and shares a card without a change to its verdict."""

import pytest

from tests.support.npu_smi import info_table, install_npu_smi
from tests.support.project import on_card

CARD = "$ASCEND_RT_VISIBLE_DEVICES"
ENTER = f'on="$NOTES/card{CARD}"; mkdir -p "$on"; touch "$on/$PRESMOKE_CASE"'
LEAVE = "trap 'rm \"$on/$PRESMOKE_CASE\"' EXIT"
IS_ALONE = '[ $(ls "$on" | wc -l) = 1 ]'
NO_MEMORY = "{ echo 'RuntimeError: cannot allocate 12 GiB on the device'; exit 1; }"


def on_a_shared_card(then="true", seconds=0.3):
    return f"{ENTER}; {LEAVE}; sleep {seconds / 2}; {then}; sleep {seconds / 2}"


def cards_tried(result):
    return [card for attempt in result.attempts for card in attempt.cards]


@pytest.mark.parametrize("stage", ["run", "verify"])
def test_a_case_that_is_wrong_on_one_card_is_red_and_that_card_has_the_blame(project, stage):
    stages = {"run": f'echo {CARD} > "$BUILD_DIR/card"', "verify": "true"}
    stages[stage] += '; grep -qv 0 "$BUILD_DIR/card"'
    project.case("a_picky", **stages)
    project.cases(4, run="sleep 0.1")
    run = project.run().assert_all_agree(1)
    assert (run["a_picky"].status, run["a_picky"].blame, run.quarantined) == ("FAIL", "card", [])
    assert cards_tried(run["a_picky"]) == [0, 1, 0, 1, 0, 1]


def test_forty_failures_with_one_cause_share_their_second_tries(project):
    project.cases(4, prefix="a_sound")
    project.cases(40, run='echo "error: $PRESMOKE_CASE found no tiling after $RANDOM us"; false')
    run = project.run(cards="virtual:4").assert_all_agree(1)
    failures = [result for result in run.report.results if result.status == "FAIL"]
    assert 40 < sum(len(result.attempts) for result in failures) <= 48
    assert {result.blame for result in failures} == {"case"}


def test_a_racy_matrix_gets_no_good_card_quarantined(project):
    # The worst luck: on card 0 it fails every time, also as a control.
    project.case("a_racy", run=on_card(0, "false", "sleep 0.05"), matrix={"N": list(range(24))})
    project.cases(12, build="sleep 0.3")
    run = project.run(jobs=1).assert_all_agree(1)
    assert not run.quarantined and run.statuses["case00"] == "PASS"


def test_a_full_card_is_used_last_and_a_failure_there_is_no_evidence(project):
    install_npu_smi(project, [0, 1], memory={0: 62000})
    project.cases(2, run=on_card(0, "exit 1", "sleep 0.3"))
    run = project.run(cards=None).assert_all_agree(0)
    assert sorted(map(cards_tried, run.report.results)) == [[0, 1], [1]]
    assert cards_tried(project.run(cards=None, filter="00")["case00"]) == [1]


def test_a_case_waits_for_the_memory_that_the_driver_frees_late(project):
    install_npu_smi(project, [0])
    (project.notes / "full").write_text(info_table([0], memory={0: 60000}))
    (project.notes / "idle").write_text(info_table([0]))
    holds = '[ $(( $(date +%s%N) - $(cat "$NOTES/ended" 2>/dev/null || echo 0) )) -lt 1500000000 ]'
    project.program(
        "npu-smi",
        f'if [ "$2" = -m ]; then t=npu-smi.map; elif {holds}; then t=full; else t=idle; fi\n'
        'cat "$NOTES/$t"',
    )
    end = 'date +%s%N > "$NOTES/ended"'
    project.case("first", run=end)
    project.case("next", run=f"! {holds} || {NO_MEMORY}", after=["first"])
    project.case("too_large", run=f"{end}; {NO_MEMORY}", after=["next"])
    run = project.run(cards=None).assert_all_agree(1)
    assert run.statuses == {"first": "PASS", "next": "PASS", "too_large": "FAIL"}
    assert run["next"].blame is None and len(run["too_large"].attempts) == 2


def test_no_case_is_blamed_on_a_host_without_cann(project):
    install_npu_smi(project, [0, 1])
    project.cases(3, build="echo 'error: acl/acl.h: No such file'; false")
    run = project.run(cards=None).assert_all_agree(1)
    assert {result.blame for result in run.report.results} == {None}
    summary = run.stdout[run.stdout.index("=====") :]
    assert summary.index("CANN") < summary.index("acl.h")


@pytest.mark.parametrize("retries", [0, 2])
def test_a_case_that_its_neighbours_spoil_runs_again_alone_and_is_not_flaky(project, retries):
    project.cases(4, run=on_a_shared_card())
    project.case("a_hungry", run=on_a_shared_card(f"{IS_ALONE} || {NO_MEMORY}"))
    project.case("a_hangs", run=on_a_shared_card(f"{IS_ALONE} || sleep 99"), timeout=2)
    options = {"cards": "virtual:1", "npu_slots": 3, "retries": retries, "fail_on_flaky": True}
    run = project.run(**options).assert_all_agree(0)
    assert run["a_hungry"].evidence == (
        "ran out of memory on card 0 beside other cases, then passed alone on card 0"
    )
    assert {r.example for r in run.report.results if r.needed_alone} == {"a_hungry", "a_hangs"}
    assert {(r.flaky, r.blame) for r in run.report.results} == {(False, None)}
    later = project.run(**options).assert_all_agree(0)
    assert {len(result.attempts) for result in later.report.results} == {1}


def test_a_wrong_result_beside_neighbours_stands_though_it_passes_alone(project):
    project.cases(4, run=on_a_shared_card('touch "$NOTES/$PRESMOKE_CASE"'))
    # A failure is tried again only once some case has passed, as case00 has when case01 runs.
    racy = f'{IS_ALONE} || echo wrong; until [ -e "$NOTES/case01" ]; do sleep 0.02; done'
    project.case("a_racy", run=on_a_shared_card(racy), forbid=["wrong"])
    result = project.run(cards="virtual:1", npu_slots=2).assert_all_agree(1)["a_racy"]
    assert result.evidence == "failed on card 0 beside other cases, then passed alone on card 0"
    assert result.blame == "case"


def test_exclusive_cases_and_those_of_several_cards_never_share(project):
    each_card = (
        'for card in ${PRESMOKE_LEASED_CARDS/,/ }; do %s "$NOTES/$card-$PRESMOKE_CASE"; done'
    )
    alone = (
        'for card in ${PRESMOKE_LEASED_CARDS/,/ }; do [ $(ls "$NOTES"/$card-* | wc -l) = 1 ]; done'
    )
    stage = f"{each_card % 'touch'}; sleep 0.1; %s; sleep 0.1; {each_card % 'rm'}"
    project.cases(8, run=stage % "true")
    project.cases(2, prefix="pair", run=stage % alone, cards=2)
    project.cases(2, prefix="own", run=stage % alone, exclusive=True)
    run = project.run(npu_slots=2).assert_all_agree(0)
    shared = {e["case"] for e in run.events("attempt_finished", had_neighbours=True)}
    assert shared and all(name.startswith("case") for name in shared)
