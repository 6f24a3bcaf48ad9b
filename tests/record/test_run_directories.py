"""Only what a run made is ever deleted, and runs do not pile up unseen."""

import os

from tests.support.project import on_card


def files_in(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


def test_a_reused_directory_loses_every_file_of_its_run_and_none_of_the_users(project):
    work = 'touch "$PRESMOKE_ARTIFACT_DIR/x"; echo "<testsuite><testcase/></testsuite>" > "$JUNIT"'
    work += '; echo x > "$ASCEND_PROCESS_LOG_PATH/plog"; ' + on_card(1, "exit 1", "sleep 0.1")
    project.cases(5, run=work, env={"JUNIT": "${PRESMOKE_JUNIT}"})
    in_the_way = {"events.jsonl", "artifacts/case00__npu/mine"}
    for name in in_the_way:
        project.write(f"out/{name}", "")
    first = project.run(out="out", probe="true").assert_all_agree(0)
    (aside,) = first.directory.glob(".replaced-*")
    assert files_in(aside) == in_the_way and list(first.directory.glob("check_card1_*"))

    staying = {"full_card0_notes.txt", "retry_x_card0_notes.txt", "artifacts/x", "probes/x.log"}
    moved = {"full_card0/results/logs/mine.log", "artifacts/mine__npu/x", "check_card7/x"}
    for name in staying | moved:
        project.write(f"out/{name}", "mine")
    before = set(first.directory.glob(".replaced-*"))
    project.run(out="out", suggestions_only=True)
    (aside,) = set(first.directory.glob(".replaced-*")) - before
    assert files_in(aside) == moved
    fresh = files_in(project.run(suggestions_only=True).directory)
    left = {name for name in files_in(first.directory) if not name.startswith(".replaced-")}
    assert left == fresh | staying


def test_nothing_is_deleted_through_a_link(project):
    project.case("a")
    run = project.run(out="out")
    kept = (run.directory / "full_card0").rename(project.root / "kept")
    (run.directory / "full_card0").symlink_to(kept)
    before = files_in(kept)
    project.run(out="out").assert_all_agree(0)
    assert files_in(kept) == before


def test_git_sees_no_run_and_old_runs_are_measured_and_deleted_on_request(project):
    project.case("a")
    project.commit()
    reports = project.root / "presmoke_reports"
    for _ in range(2):
        assert project.run(out=None).stderr == ""
    assert project.git("status", "--porcelain") == ""

    oldest, older = sorted(reports.iterdir())
    project.write(f"presmoke_reports/{older.name}/notes.txt", "mine")
    project.write("presmoke_reports/mine/report.json", "mine")
    os.truncate(project.write(f"presmoke_reports/{older.name}/core", ""), 6 * 10**9)
    run = project.run(out=None, keep_runs=1)
    assert run.code == 0 and "holds 6.0 GB; --keep-runs" in run.stderr
    assert not oldest.exists() and files_in(older) == {".gitignore", "notes.txt", "core"}
    assert (
        len(list(reports.glob("*/events.jsonl"))) == 1 and (reports / "mine/report.json").exists()
    )
