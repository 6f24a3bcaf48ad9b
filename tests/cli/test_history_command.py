"""`history` tells apart flaky cases, broken cases and bad cards."""

import json
import sqlite3
import time
from contextlib import closing

from presmoke.record.fold import load_run
from presmoke.record.history import History
from tests.report.journals import Story


def add_runs(project, outcomes, cards=2):
    """Each letter of an outcome is a run on a commit of its own; F is a failure."""
    history = History(project.root / ".presmoke/history.db")
    for number, letters in enumerate(zip(*outcomes.values(), strict=True)):
        story = Story(project.host / f"run{number}", cards=cards, commit=f"commit{number}")
        for case_id, letter in zip(outcomes, letters, strict=True):
            story.case(case_id, rc=int(letter == "F"))
        history.add(load_run(story.write()))
    return history


def trends(project, **options):
    return json.loads(project.command("history", "--json", **options).stdout)


def test_flaky_broken_and_mended_cases_each_have_their_table(project):
    flaky = {"apart": ".F.F.F.", "at_the_end": "...F.FF", "[bold]##[x]": "F..F..F"}
    others = {"always": "FFFFFFF", "broke": "....FFF", "mended": ".FF....", "sound": "......."}
    history = add_runs(project, flaky | others)
    found = trends(project)
    assert {case["example"] for case in found["flakiest"]} == set(flaky)
    assert [
        (case["example"], case["since_commit"], case["last_passed_commit"], case["failures"])
        for case in found["failing"] + found["recovered"]
    ] == [
        ("always", "commit0", None, 7),
        ("broke", "commit4", "commit3", 3),
        ("mended", "commit1", "commit0", 2),
    ]
    assert found["cards"] == []
    text = project.command("history").stdout
    assert "commit4  commit3    broke" in text and "[bold]## [x]" in text

    with closing(sqlite3.connect(history.path)) as database, database:
        database.execute("UPDATE runs SET started = ? - (7 - id) * 86400", [time.time()])
    assert trends(project, since=2.5)["runs"] == 3
    runs = trends(project, case="apart", since=2.5)["results"]
    assert [run["status"] for run in runs] == ["PASS", "FAIL", "PASS"]
    assert project.command("history", since="nan").code == 2


def test_a_card_that_fails_more_than_its_peers_is_named(project):
    # Every fourth case runs on card 1, and each of those fails in another run.
    outcomes = {f"case{n}": "......" for n in range(20)}
    outcomes |= {f"case{4 * n + 1}": "." * n + "F" + "." * (5 - n) for n in range(5)}
    add_runs(project, outcomes | {"case2": "FFFFFF", "case3": ".F...."}, cards=4)
    (card,) = trends(project)["cards"]
    assert (card["id"], card["failed"], card["fails_more_than_peers"]) == (1, 5, True)
    assert "fails more than its peers" in project.command("history").stdout


def test_one_case_shows_each_commit_and_cause_even_of_a_known_failure(project):
    project.case("ops/add", run="echo 'error: 1 + 1 is not 3'; exit 1")
    project.case("ops/mul")
    commit = project.commit()
    first = project.run()
    project.run(baseline=first.directory, allow_known_failures=True).assert_all_agree(0)
    runs = trends(project, case="add")["results"]
    assert [(run["status"], run["commit"], run["cause"]) for run in runs] == [
        ("FAIL", commit, "error: 1 + 1 is not 3")
    ] * 2
    assert runs[0]["duration_s"] > 0
    assert project.command("history", case="ops/add").stdout.count(commit[:12]) == 2
    assert "Closest: ops/mul" in project.command("history", case="mull").stderr
