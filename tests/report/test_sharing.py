"""What the reports say of shared cards, second cards and declared trouble."""

import json
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from tests.report.helpers import check_against_schema
from tests.report.journals import Story


def texts(run):
    files = ("FINAL_REPORT.md", "report.html", "junit.xml")
    found = [run.stdout, run.step_summary, *((run.directory / f).read_text() for f in files)]
    return [text.replace("\\_", "_") for text in found]


def test_every_report_names_the_case_that_needed_the_card_alone(shared_run, junit_schema):
    for text in texts(shared_run):
        assert "Needed the card alone: a_hungry." in text
    for text in texts(shared_run)[1:]:
        assert "a race in the tiling" in text and "no fp8 yet" in text
    junit_schema.validate(shared_run.directory / "junit.xml")
    check_against_schema(shared_run.directory / "report.json")
    junit = ElementTree.parse(shared_run.directory / "junit.xml")
    properties = {each.get("name"): each.get("value") for each in junit.iter("property")}
    assert properties["xfail"] == "unready: no fp8 yet"
    assert properties["declared_flaky"] == "races: a race in the tiling"
    assert properties["needed_alone"].startswith("a_hungry: ran out of memory on card")
    flaky = [each.get("name") for each in junit.iter("testcase") if each.findall("flakyFailure")]
    assert flaky == ["races [npu]"]


def test_every_report_says_that_one_card_fails_a_case_and_offers_exec(shared_run):
    for text in texts(shared_run):
        assert "card 0 fails this case, and other cards pass it" in text
        assert "--modes npu --case a_picky" in text
    assert "      by hand: " in shared_run.stdout


def test_the_trace_has_a_thread_for_each_slot(shared_run):
    events = json.loads((shared_run.directory / "trace.json").read_text())["traceEvents"]
    threads = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    assert threads[:6] == [f"card {card} slot {slot}" for card in (0, 1) for slot in (1, 2, 3)]


def test_a_case_that_is_alone_pays_for_the_whole_card(project):
    project.case("own", run="sleep 0.2", exclusive=True)
    project.case("sharing", run="sleep 0.2")
    run = project.run(cards="virtual:1", npu_slots=4)
    paid = {share.example: share.card_hours * 3600 for share in run.report.cost.dearest}
    own, sharing = (run[name].steps[-1].duration_s for name in ("own", "sharing"))
    assert paid == pytest.approx({"own": own, "sharing": sharing / 4}, abs=1e-4)
    assert run.report.npu_stats.busy_s == pytest.approx(4 * own + sharing, abs=1e-3)


@pytest.mark.parametrize(
    ("cases", "seconds", "build", "hint"),
    [
        (40, 6, 0, "100% busy: --npu-slots 4 might save up to 1m 30s of 2m 00s."),
        (40, 0.5, 0, None),  # Too short to matter.
        (40, 6, 6, None),  # The builds held it up.
        (2, 120, 0, None),  # Each case had a card.
    ],
)
def test_more_slots_are_suggested_where_the_cards_were_the_bottleneck(
    tmp_path, cases, seconds, build, hint
):
    story = Story(tmp_path)
    for number in range(cases):
        story.case(f"case{number}", run=seconds, build=build)
    story.report()
    report = (tmp_path / "FINAL_REPORT.md").read_text()
    assert hint in report if hint else "--npu-slots" not in report


def test_the_commands_of_a_failed_case_and_of_a_failed_setup_work(project):
    project.write("presmoke.toml", '[[setup]]\nname = "install"\nrun = "test -e $NOTES/mended"\n')
    project.case("add", run="false", needs=["install"])
    run = project.run().assert_all_agree(1)
    assert run["install"].reproduce.endswith("--exact-filter add")
    (project.notes / "mended").touch()
    command = [*shlex.split(run["install"].exec), "--", "sh", "-c", "echo $PRESMOKE_CASE"]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "add\n"), done.stderr
