"""Earlier timings decide the order, and trouble with them never fails a run."""

import sqlite3
from contextlib import closing

import pytest

NOTE = 'echo "$PRESMOKE_CASE" >> "$NOTES/order"'


@pytest.fixture
def first_to_run(project):
    """Of two cases on one card, the later one by name is the longer."""
    project.case("a_short", run=NOTE)
    project.case("z_long", run=f"{NOTE}; sleep 0.7")

    def run(**options):
        project.run(**{"cards": "virtual:1", **options}).assert_all_agree(0)
        return project.noted("order")[-2]

    return run


def test_the_second_run_starts_the_long_case_first(first_to_run):
    assert [first_to_run(), first_to_run()] == ["a_short", "z_long"]
    assert first_to_run(schedule="default") == "a_short"


@pytest.mark.parametrize("other", [{"cards": "0"}, {"arch": "dav-3510"}])
def test_timings_of_virtual_cards_or_another_arch_do_not_count(first_to_run, other):
    first_to_run()
    assert first_to_run(**other) == "a_short"


@pytest.mark.parametrize("name", ["", "report.json", "ALL_CASE_TIMINGS.tsv"])
def test_a_report_seeds_the_history_of_a_fresh_machine(project, first_to_run, name):
    first_to_run(out="earlier", history="elsewhere.db")
    assert first_to_run(env={"SCHEDULE_REPORT": project.root / "earlier" / name}) == "z_long"


def test_a_report_that_is_missing_is_a_warning(project):
    project.case("a")
    run = project.run(schedule_report="nowhere.json").assert_all_agree(0)
    assert "nowhere.json" in run.report.warnings[0]


@pytest.mark.parametrize("sound_bytes", [0, 5000])
def test_a_damaged_history_is_set_aside_and_a_new_one_begins(project, sound_bytes):
    project.case("a")
    project.run().assert_all_agree(0)
    history = project.root / ".presmoke/history.db"
    damaged = history.read_bytes()[:sound_bytes].ljust(history.stat().st_size, b"?")
    history.write_bytes(damaged)
    run = project.run().assert_all_agree(0)
    (aside,) = history.parent.glob("history.db.damaged-*")
    assert str(aside) in run.stderr and aside.read_bytes() == damaged
    assert "warning" not in project.run().assert_all_agree(0).stderr
    with closing(sqlite3.connect(history)) as database:
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (2,)


def test_a_history_that_cannot_be_written_is_a_warning(project):
    project.case("a")
    run = project.run(history="/proc/presmoke/history.db").assert_all_agree(0)
    assert "warning: history /proc/presmoke/history.db" in run.stderr


def test_concurrent_runs_all_reach_one_history(make_project, tmp_path):
    projects = [make_project(f"p{number}") for number in range(4)]
    for project in projects:
        project.cases(5)
    history = tmp_path / "shared.db"
    for run in [project.start(history=history, cards="virtual:8") for project in projects]:
        assert "warning" not in run.wait().assert_all_agree(0).stderr
    with closing(sqlite3.connect(history)) as database:
        assert database.execute("SELECT count(*) FROM results").fetchone() == (20,)
