"""The files of a run directory, as the programs that read them see them."""

import itertools
import json
import shutil
import signal
from pathlib import Path

import jsonschema
import pytest
from junitparser import JUnitXml
from junitparser.xunit2 import JUnitXml as Xunit2

from presmoke.model.profile import Finding, ProfileSummary
from presmoke.record.directory import start_journal
from tests.report.helpers import check_against_schema
from tests.report.journals import Story
from tests.support.project import wait_until

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("name", ["red_run", "bad_card_run", "hostile_run"])
def test_real_reports_fit_their_schemas(request, junit_schema, name):
    run = request.getfixturevalue(name)
    junit_schema.validate(run.directory / "junit.xml")
    check_against_schema(run.directory / "report.json")


def test_the_schema_accepts_the_sample_of_format_1_and_refuses_a_wrong_status(tmp_path):
    check_against_schema(FIXTURES / "report-1.json")
    wrong = tmp_path / "report.json"
    wrong.write_text((FIXTURES / "report-1.json").read_text().replace('us": "FAIL"', 'us": "BAD"'))
    with pytest.raises(jsonschema.ValidationError):
        check_against_schema(wrong)


def test_junitparser_reads_the_outcomes_back(red_run):
    (suite,) = JUnitXml.fromfile(str(red_run.directory / "junit.xml"))
    assert (suite.tests, suite.failures, suite.skipped, suite.errors) == (7, 4, 1, 0)
    cases = {(case.classname, case.name): case for case in suite}
    assert cases["vector", "add [npu]"].is_passed and cases["presmoke", "old [npu]"].is_skipped
    (failure,) = cases["presmoke", "norm [npu]"].result
    assert failure.message == "nonzero rc rc=1"
    assert "cause=ValueError: 17 of 4096" in failure.text and "Traceback" in failure.text


def test_a_forgiven_failure_is_a_flaky_failure_in_a_passed_testcase(bad_card_run):
    (suite,) = Xunit2.fromfile(str(bad_card_run.directory / "junit.xml"))
    flaky = [case for case in suite if case.flaky_failures()]
    assert all(case.is_passed for case in suite)
    assert len(flaky) == sum(result.flaky for result in bad_card_run.report.results) >= 1
    assert "error 507010" in flaky[0].flaky_failures()[0].stack_trace


def test_a_killed_run_is_reported_red_in_valid_files(project, junit_schema):
    project.case("add", build="echo begun; touch $NOTES/begun; sleep 300")
    run = project.start(modes="npu,cpu", jobs=1, cards="virtual:1")
    wait_until((project.notes / "begun").exists)
    run.process.send_signal(signal.SIGKILL)
    run.wait()
    assert project.command("report", run.directory).code == 1
    junit_schema.validate(run.directory / "junit.xml")
    check_against_schema(run.directory / "report.json")
    assert run.report.partial and "the run was killed" in run.read("report.html").lower()


def test_the_trace_has_a_thread_for_each_card_and_no_overlap_on_any(bad_card_run):
    events = json.loads(bad_card_run.read("trace.json"))["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(slices))
    for card in bad_card_run.report.cards:
        busy_us = sum(end - start for tid, start, end in slices if names[tid] == f"card {card.id}")
        assert busy_us / 1e6 == pytest.approx(card.busy_s, abs=0.001)
    (quarantine,) = (e for e in events if e["ph"] == "i")
    assert (quarantine["name"], names[quarantine["tid"]]) == ("quarantined", "card 1")
    counters = [e["args"] for e in events if e["ph"] == "C" and e["name"] == "card 1"]
    assert counters[-1] == {"utilisation": 37, "memory_used_mb": 19000, "power_w": 93.5}


def test_what_a_card_was_left_with_is_in_every_report(bad_card_run):
    left = [(card.memory_left_mb, card.pids_left) for card in bad_card_run.report.cards]
    assert left == [(0, []), (16000, [4821])]
    for text in (bad_card_run.stdout, bad_card_run.read("FINAL_REPORT.md")):
        assert "16000 MB more memory in use; new process 4821" in text


def test_the_markdown_report_groups_failures_by_cause(red_run):
    text = red_run.read("FINAL_REPORT.md")
    assert "- 3 cases in build: attention/flash, attention/paged, deep/down/sparse\n" in text
    assert "### ValueError: 17 of 4096 values differ\n" in text
    assert "| old | needs a 950 |" in text


def test_findings_are_in_the_markdown_and_the_json(tmp_path):
    finding = Finding("slow_rank", "The others wait for rank 3.", (3,))
    Story(tmp_path).case("allreduce", analysis=ProfileSummary(findings=(finding,))).report()
    assert "- The others wait for rank 3.\n" in (tmp_path / "FINAL_REPORT.md").read_text()
    assert finding.message in (tmp_path / "report.json").read_text()
    check_against_schema(tmp_path / "report.json")


def test_a_moved_run_is_reported_again_from_its_journal_and_logs(red_run, project, tmp_path):
    moved = shutil.copytree(red_run.directory, tmp_path / "moved 报告" / red_run.directory.name)
    for name in ("report.html", "report.json", "junit.xml"):
        (moved / name).unlink()
    again = project.command("report", moved)
    assert again.code == 1 and "cause: ValueError" in again.stdout
    for name in ("report.json", "report.html", "trace.json"):
        assert (moved / name).read_text() == red_run.read(name)
    assert str(red_run.directory) not in (moved / "junit.xml").read_text()


def test_report_and_compare_take_the_url_of_an_upload(red_run, project, tmp_path):
    assert project.command("upload", red_run.directory, (tmp_path / "store").as_uri()).code == 0
    url = (tmp_path / "store" / red_run.directory.name).as_uri()
    assert project.command("report", url).code == 1
    (page,) = project.root.glob("presmoke_reports/*/report.html")
    assert page.read_text().replace(page.parent.name, red_run.directory.name) == red_run.read(
        "report.html"
    )
    compared = json.loads(project.command("compare", red_run.directory, url, "--json").stdout)
    assert compared["after"]["run"] == url and len(compared["still_failing"]) == 4
    assert "ValueError" in compared["still_failing"][-1]["reason"]


def test_a_directory_that_is_no_run_is_refused_and_left_alone(project, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments in (["report"], ["compare", tmp_path / "empty"]):
        done = project.command(*arguments, tmp_path / "empty")
        assert done.code == 2 and "not a run directory" in done.stderr
    assert not list((tmp_path / "empty").iterdir())


def test_every_report_of_an_earlier_run_makes_way_for_the_next(tmp_path):
    Story(tmp_path / "out").case("add", output="ok").report()
    (tmp_path / "out/mine.txt").touch()
    journal, aside = start_journal(tmp_path / "out")
    with journal:
        assert {path.name for path in journal.path.parent.iterdir()} == {"events.jsonl", "mine.txt"}
        assert aside is None
