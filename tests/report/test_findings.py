"""How the reports show what a run found out: origins, hangs, checks of cards and warnings."""

import json

import pytest

from presmoke.model import events
from presmoke.record.fold import RecordBuilder
from presmoke.report import github
from presmoke.report.console import Console
from presmoke.report.console.summary import summary
from tests.report.helpers import check_against_schema
from tests.report.journals import START, Story, eventful
from tests.support.npu_smi import install_npu_smi


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    return eventful(tmp_path_factory.mktemp("eventful"))


def read(record, name):
    return (record.directory / name).read_text()


def console(record):
    lines = ("".join(s if isinstance(s, str) else s.text for s in line) for line in summary(record))
    return "\n".join(lines)


def annotations(record):
    return "".join(github.annotations(record, {}))


def everything(record):
    files = ("FINAL_REPORT.md", "report.html", "report.json", "junit.xml")
    return [console(record), *(read(record, name) for name in files)]


def test_new_failures_come_before_a_wider_cause_that_is_known(record):
    for text in (console(record), annotations(record), read(record, "FINAL_REPORT.md")):
        assert text.index("tail block") < text.index("no member")
    assert "8 of 10 cases failed (3 new, 5 known), from 4 causes." in console(record)
    assert "One cause accounts for 5 of them." in console(record)
    assert "title=ops/pad failed (new)" in annotations(record)


def test_every_output_says_what_was_let_through(record):
    for text in (*everything(record), read(record, "ALL_CASE_TIMINGS.tsv")):
        assert "known failures: ops/old." in text or "known failure: nonzero rc" in text
    assert "title=1 known failure let through::ops/old" in annotations(record)
    (old,) = (
        r for r in json.loads(read(record, "report.json"))["results"] if r["status"] == "SKIP"
    )
    assert old["cause"] == "error: no tiling" and old["fingerprint"]


@pytest.mark.parametrize(
    "text",
    [
        "timeout at wait_for_peer (ring.py:41)",
        "main (ring.py:77)",
        "A lock is left in the extension cache.",
        "out of memory: killed by the system",
        "test_pad.test_tail: the tail block was dropped",
        "CANN was not found",
    ],
)
def test_every_report_shows_it(record, text):
    assert all(text in each for each in everything(record))


def test_a_warning_also_reaches_github_and_the_cards_directories(record):
    files = (read(record, f"full_card0/results/report.{kind}") for kind in ("md", "json"))
    assert all("CANN was not found" in text for text in (annotations(record), *files))


def test_a_card_is_shown_with_its_checks_and_its_victims(record):
    check_against_schema(record.directory / "report.json")
    card = json.loads(read(record, "report.json"))["cards"][1]
    assert [(c["kind"], c["example"], c["status"]) for c in card["checks"]] == [
        ("probe", None, "PASS"),
        ("control", "ops/add", "FAIL"),
    ]
    assert card["victims"] == [{"example": "ops/ring", "mode": "npu"}]
    row = "| probe passed<br>control ops/add failed: timeout | ops/ring |"
    assert row in read(record, "FINAL_REPORT.md")
    assert "card 1 fails ops/ring, and other cards pass it" in console(record)


@pytest.mark.parametrize("verbose", [False, True])
def test_the_console_tells_of_each_check_when_verbose(record, capsys, verbose):
    builder, live = RecordBuilder(record.directory, record.events[:2]), Console(verbose=verbose)
    live.begin(builder)
    for event in record.events[2:]:
        builder.apply(event)
        live.show(event)
    live.close()
    line = "CHECK [   0.00s] card 1: control ops/add failed: timeout\n"
    assert (line in capsys.readouterr().out) == verbose


def test_shards_that_ran_hours_apart_are_as_busy_as_their_cost_says(tmp_path):
    story = Story(tmp_path, cards=1).case("early", run=100)
    story.free_at[0] = later = START + 7200
    story.events.append(
        events.HostJoined(time=later, host="ci-1", pid=2, info=story.opening()[1].info)
    )
    story.case("late", build=200, run=100).report()
    report = json.loads((tmp_path / "report.json").read_text())
    idle, total = (report["cost"][part]["card_hours"] for part in ("idle", "total"))
    assert report["npu_stats"]["utilization"] == pytest.approx(1 - idle / total) == 0.5


def test_a_merge_of_a_real_and_a_virtual_shard_says_virtual(project):
    install_npu_smi(project, [0])
    project.cases(2)
    real, virtual = project.run(shard="1/2", cards="0"), project.run(shard="2/2")
    merged = project.root / "merged"
    done = project.command("merge", real.directory, virtual.directory, out=merged)
    assert done.code == 0 and not real.report.virtual
    assert json.loads((merged / "report.json").read_text())["virtual"]
    for text in (done.stdout, *((merged / n).read_text() for n in ("report.html", "junit.xml"))):
        assert "The cards were virtual" in text
