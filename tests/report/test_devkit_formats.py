"""The files that the shell script wrote keep their fields, columns and names."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests.report.helpers import read_table
from tests.support.project import Project
from tests.support.samples import SAMPLES, needs_samples

DEVKIT_RUN = SAMPLES / "legacy-run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The cases of the sample run."""
    base = tmp_path_factory.mktemp("devkit")
    project = Project(base / "checkout", base / "host")
    (project.opp / "vendors").mkdir()
    for case_id, stages in {
        "basic/pass": {},
        "basic/fail_build": {"build": "echo 'error: no such file'; exit 2"},
        "basic/fail_verify": {"verify": "echo mismatch; exit 1"},
        "hang/always": {"run": "sleep 300"},
        "hang/recovers": {"run": '[ "$PRESMOKE_ATTEMPT" != 1 ] || sleep 300'},
    }.items():
        project.runner(case_id, under="scripts/presmoke/cases", **stages)
    project.case("basic/skipped", skip="needs TensorFlow")
    return project.run(cards="0,1", retry_cards="2,3", timeout=2).assert_all_agree(1)


def names(pattern, text):
    return list(dict.fromkeys(re.findall(pattern, text, re.M)))


def assert_keeps_order(theirs, ours):
    assert theirs and [name for name in ours if name in theirs] == theirs


def test_a_run_has_the_directories_and_the_rows_that_scripts_expect(run):
    retried = run["hang/recovers"].attempts[-1]
    assert retried.directory == f"retry_hang__recovers_card{retried.cards[0]}"
    for directory in ("full_card0", "full_card1", retried.directory):
        for name in ("meta.txt", "stdout.log", "stderr.log", "results/report.md"):
            assert (run.directory / directory / name).is_file()
        assert "Presmoke Suggestions" in run.read(f"{directory}/results/suggestions.md")
    (row,) = json.loads(run.read(f"{retried.directory}/results/report.json"))["results"]
    assert (row["status"], row["log_file"]) == ("PASS", str(run.directory / retried.log_file))

    timings = {row["example"]: row for row in read_table(run.directory / "ALL_CASE_TIMINGS.tsv")}
    assert {name: row["status"] for name, row in timings.items()} == run.statuses
    steps = re.sub(r"[\d.]+s", "T", timings["hang/recovers"]["steps"])
    assert steps == "clean:T; build:T; run:T/npu/wait=T; verify:T"
    failures = {row["example"]: row for row in read_table(run.directory / "FAILURES.tsv")}
    recovered = failures["hang/recovers"]
    assert len(failures) == 4 and (recovered["first_rc"], recovered["final_status"]) == (
        "124",
        "PASS",
    )
    assert ":status=PASS:reason=:rc=0:duration=" in recovered["retry_results"]


def test_status_tells_the_run_in_order(run):
    lines = run.read("status.txt").splitlines()
    assert all(re.match(r"\[\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4}\] \w+", line) for line in lines)
    assert [line[:26] for line in lines] == sorted(line[:26] for line in lines)
    events = ["presmoke_start", "vendors_clean_begin", "vendors_clean_done", "run_start"]
    events += [
        "retry_timeouts",
        "retry_start",
        "retry_done",
        "final_report_written",
        "presmoke_done",
    ]
    assert_keeps_order(events, names(r"\] (\w+)", "\n".join(lines)))
    assert lines[-1].endswith("effective_rc=1")


@needs_samples
@pytest.mark.parametrize("name", ["ALL_CASE_TIMINGS.tsv", "FAILURES.tsv"])
def test_tables_begin_with_the_same_columns_and_values(run, name):
    theirs, ours = (read_table(directory / name) for directory in (DEVKIT_RUN, run.directory))
    assert list(ours[0])[: len(theirs[0])] == list(theirs[0])

    def plain(rows, case_id):
        (row,) = (row for row in rows if row["example"] == case_id)
        cells = (
            re.sub(r"\d+\.\d+", "T", row[column])
            for column in theirs[0]
            if column != "retry_results"
        )
        return [re.sub(r"/\S*?/(scripts|full_card\d)/", "/", cell) for cell in cells]

    for case_id in ("basic/fail_build", "basic/fail_verify"):
        assert plain(ours, case_id) == plain(theirs, case_id)


@needs_samples
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("FINAL_REPORT.md", r"^(#+ .*|- [\w /-]+:|\| example \| status .*retry \|)"),
        ("full_card1/meta.txt", r"^(\w+)(?:=|$)"),
        ("console-summary.txt", r"^(=+|Presmoke Summary:|  [A-Za-z][\w /]+:)"),
        (
            "junit.xml",
            r"^(?:.*>)?((?:example|arch|mode|status|duration_s)=|steps:|logs:| +\w+_log:)",
        ),
    ],
)
def test_texts_keep_their_fields_in_order(run, name, pattern):
    ours = run.stdout if name.startswith("console") else run.read(name)
    assert_keeps_order(names(pattern, (DEVKIT_RUN / name).read_text()), names(pattern, ours))


@needs_samples
def test_status_events_keep_their_keys(run):
    def keys(text, event):
        return names(r" (\w+)=", re.search(rf"\] {event} .*", text)[0])

    theirs, ours = (DEVKIT_RUN / "status.txt").read_text(), run.read("status.txt")
    for event in names(r"\] ((?:presmoke|vendors|run|retry)_\w+)", theirs):
        assert keys(ours, event) == keys(theirs, event)


@needs_samples
def test_a_directory_s_json_begins_with_the_same_fields(run):
    def assert_extends(theirs, ours):
        if isinstance(theirs, dict):
            assert list(ours)[: len(theirs)] == list(theirs)
            for key in theirs:
                assert_extends(theirs[key], ours[key])
        elif theirs and isinstance(theirs, list):
            assert_extends(theirs[0], ours[0])
        else:
            assert isinstance(ours, int | float if type(theirs) in (int, float) else type(theirs))

    ours = run.read(f"{run['hang/recovers'].attempts[-1].directory}/results/report.json")
    theirs = (DEVKIT_RUN / "retry_hang__recovers_card3/results/report.json").read_text()
    assert_extends(json.loads(theirs), json.loads(ours))


@needs_samples
def test_junit_names_its_suite_cases_and_failures_in_the_same_way(run):
    def described(root):
        failure = root.find(".//testcase[@name='fail_build [npu]'][@classname='basic']/failure")
        suite = root.find("testsuite")
        return suite.get("name"), list(suite.attrib), failure.attrib, failure.text.splitlines()[:2]

    assert described(run.junit) == described(ElementTree.parse(DEVKIT_RUN / "junit.xml").getroot())
