"""`compare` and `history`."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from presmoke.model.profile import Kernel, OperatorTime, ProfileSummary
from presmoke.record.fold import load_run
from presmoke.record.history import FORMAT, History
from tests.report.journals import Story

FIXTURES = Path(__file__).with_name("fixtures")


def compare(project, before, after):
    done = project.command("compare", before.write(), after.write(), "--json")
    assert done.code == 0, done
    return json.loads(done.stdout)


def ids(entries):
    return [entry["example"] for entry in entries]


def test_compare_names_what_broke_what_was_fixed_and_what_came_and_went(project):
    for case_id, script in {"breaks": "true", "mends": "false", "stays": "false"}.items():
        project.case(case_id, run=script)
    project.cases(2)
    before = project.run()
    project.case("breaks", run="echo 'error: new'; false")
    project.case("mends")
    project.case("case00", skip="later")
    project.case("fresh", run="false")
    after = project.run(exclude="case01")

    changes = json.loads(
        project.command("compare", before.directory, after.directory, "--json").stdout
    )
    assert ids(changes["new_failures"]) == ["breaks", "fresh"]
    kinds = ("fixed", "still_failing", "newly_skipped", "added", "removed")
    assert [ids(changes[k]) for k in kinds] == [
        ["mends"],
        ["stays"],
        ["case00"],
        ["fresh"],
        ["case01"],
    ]
    text = project.command("compare", before.directory, after.directory, "--exit-code")
    assert text.code == 1 and "New failures (2)\n  breaks: error: new\n" in text.stdout
    same = project.command("compare", after.directory, after.directory, "--exit-code")
    assert same.code == 0 and "New failures" not in same.stdout


@pytest.mark.parametrize(
    ("noise", "slowdown", "slower"), [(0.03, 1.4, ["c7"]), (0.4, 1.4, []), (0.4, 6, ["c7"])]
)
def test_a_slowdown_must_stand_out_from_the_noise(project, tmp_path, noise, slowdown, slower):
    before, after, dice = Story(tmp_path / "a"), Story(tmp_path / "b"), random.Random(1)
    for number in range(40):
        factor = slowdown if number == 7 else 1 + dice.uniform(-noise, noise)
        before.case(f"c{number}", run=10)
        after.case(f"c{number}", run=10 * factor)
    assert ids(compare(project, before, after)["slower"]) == slower


def test_a_slowdown_that_all_share_is_no_noise_but_a_blink_and_a_timeout_are_none(
    project, tmp_path
):
    before, after = Story(tmp_path / "a"), Story(tmp_path / "b")
    for number in range(10):
        before.case(f"c{number}", build=10)
        after.case(f"c{number}", build=20)
    before.case("blink", run=0.01).case("hangs")
    after.case("blink", run=0.2).case("hangs", run=120, rc=124)
    slower = compare(project, before, after)["slower"]
    assert [(each["stage"], each["ratio"]) for each in slower] == [("build", 2.0)] * 10


def test_compare_and_baseline_agree_on_what_is_new_and_known(project):
    project.case("old", run="echo 'error: old'; false")
    project.case("worse", build="true", run="echo 'error: wrong sum'; false")
    project.case("sound")
    allow = "--allow-known-failures"
    before = project.run(allow, baseline=project.run().directory).assert_all_agree(0)
    project.case("worse", build="echo 'error: no such type'; false")
    after = project.run(baseline=before.directory)
    assert (after["old"].origin, after["worse"].origin) == ("known", "new")
    for name in ("", "report.json"):
        runs = (run.directory / name for run in (before, after))
        done = project.command("compare", *runs, "--json", "--exit-code")
        changes = json.loads(done.stdout)
        assert done.code == 1
        assert (ids(changes["still_failing"]), ids(changes["new_failures"])) == (["old"], ["worse"])


def profiled(**medians):
    kernels = tuple(Kernel(name, "8,8", 5, 9000, us) for name, us in medians.items())
    return ProfileSummary(operators=(OperatorTime("Any", 5, 9000),), kernels=kernels)


def test_compare_judges_kernels_and_names_those_that_it_cannot(project, tmp_path):
    before, after = Story(tmp_path / "a"), Story(tmp_path / "b")
    before.case("train", analysis=profiled(mm=200, add=20, cast=4))
    after.case("train", analysis=profiled(mm=300, add=21))
    before.case("lost", analysis=profiled(mm=200))
    changes = compare(project, before, after.case("lost"))
    assert [(each["kernel"], each["ratio"]) for each in changes["slower_kernels"]] == [("mm", 1.5)]
    text = project.command("compare", before.directory, after.directory).stdout
    assert "train: mm [8,8] 200.0 -> 300.0 us (1.50x)" in text
    assert "Vanished kernels (1)\n  train: cast [8,8]" in text
    assert "note: lost: the baseline has a profile" in text


def test_a_case_that_a_killed_run_never_ended_is_not_a_new_failure(project, tmp_path):
    before, after = (
        Story(tmp_path / "a").case("add").write(),
        Story(tmp_path / "b").case("add").write(),
    )
    journal = after / "events.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-4]))
    text = project.command("compare", before, after).stdout
    assert "the second run ended early" in text and "No outcome changed" in text


def test_history_ranks_flaky_cases_slow_cases_and_bad_cards(project, tmp_path, bad_card_run):
    history = History(project.root / ".presmoke/history.db")
    for number, commit in enumerate("aaab"):
        story = Story(tmp_path / f"run{number}", commit=commit)
        story.case("dice", rc=number % 2).case("regressed", rc=int(commit == "b"))
        history.add(load_run(story.case("slow", build=30, run=10 + number).write()))
    history.add(load_run(bad_card_run.directory))

    trends = json.loads(project.command("history", "--json").stdout)
    assert (trends["runs"], trends["failed_runs"]) == (5, 2)
    dice, *victims = trends["flakiest"]
    assert (dice["example"], dice["flips"], dice["failures"]) == ("dice", 2, 2)
    assert victims and all(each["flaky"] == each["blamed_on_a_card"] == 1 for each in victims)
    assert (trends["slowest"][0]["example"], trends["slowest"][0]["duration_s"]) == ("slow", 41.5)
    (card,) = trends["cards"]
    assert (card["id"], card["quarantined"], card["blamed"]) == (1, 1, len(victims))

    assert [case["example"] for case in trends["failing"]] == ["regressed"]

    text = project.command("history", limit=1).stdout
    assert "41.5s" in text and "card 1 of" in text
    assert json.loads(project.command("history", "--json", runs=1).stdout)["runs"] == 1
    assert "has no runs for dav-3510" in project.command("history", arch="dav-3510").stdout


def test_history_explains_a_missing_or_damaged_database(project):
    assert "has no runs yet" in project.command("history").stdout
    assert not (project.root / ".presmoke").exists()
    damaged = project.write("history.db", "not a database, but long enough to be taken for one")
    done = project.command("history", history=damaged)
    assert done.code == 2 and f"error: history {damaged}" in done.stderr


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_history_of_any_format_opens_whole_and_can_be_added_to(version, project, tmp_path):
    path = tmp_path / "old.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FIXTURES / f"history-{version}.sql").read_text())
        rows = {line for line in database.iterdump() if "INSERT" in line and "add" not in line}
    untouched, history = path.read_bytes(), History(path)
    record = load_run(Story(tmp_path / "new").case("add", run=4, analysis=profiled(mm=9)).write())
    key, later = record.results[0].case.key, replace(record.start, run_id="later")

    def medians():
        runs = history.kernels([key], later, True, 9)[key]
        return [run.timings.kernels[0].median_us for run in runs]

    earlier = medians()
    assert (
        earlier == ([7.5] if version > 1 else [])
        and history.timings("dav-2201", True)[key].run == 2
    )
    assert path.read_bytes() == untouched

    history.add(record)
    history.add(record)
    (slowest,) = json.loads(project.command("history", "--json", history=path).stdout)["slowest"]
    assert (slowest["example"], slowest["runs"], slowest["run_s"]) == ("add", 2, 3.0)
    assert medians() == [*earlier, 9]
    with closing(sqlite3.connect(path)) as database:
        dump = "\n".join(database.iterdump())
        assert [row for row in rows if row.removesuffix(");") not in dump] == []
        assert database.execute("PRAGMA user_version").fetchone() == (FORMAT,)
