"""Attempts hand their empty directories on, and never anything that a stage did to them."""

import pytest

DIRECTORIES = '"$PRESMOKE_ARTIFACT_DIR" "$PRESMOKE_PROFILE_DIR" "$ASCEND_PROCESS_LOG_PATH"'
LOOK = f'find {DIRECTORIES} -printf "%y %m\\n" > "$NOTES/$PRESMOKE_CASE"'


def test_the_next_case_gets_the_directories_that_stayed_empty(project):
    note_births = f'stat -c "%i %w" {DIRECTORIES} | sort > "$NOTES/$PRESMOKE_CASE"'
    project.case("a", run=note_births)
    project.case("b", run="true", needs=["a"])
    project.case("c", run=note_births, needs=["b"])
    run = project.run()
    assert run.code == 0
    assert len(project.noted("a")) == 3 and project.noted("c") == project.noted("a")
    assert not (run.directory / ".running").exists() and not (run.directory / "artifacts").exists()


@pytest.mark.parametrize(
    "change", ['touch "$it/.file"', 'chmod 500 "$it"', 'rmdir "$it"; ln -s "$NOTES/own" "$it"']
)
def test_a_directory_that_a_stage_changed_reaches_no_other_case(project, change):
    (project.notes / "own").mkdir()
    project.case("a", run=f"{LOOK}; for it in {DIRECTORIES}; do {change}; done")
    project.case("b", run=LOOK, needs=["a"])
    project.case("c", run=LOOK, needs=["b"])
    assert project.run().code == 0
    assert len(project.noted("a")) == 3
    assert project.noted("b") == project.noted("c") == project.noted("a")
    assert (project.notes / "own").is_dir()


def test_a_final_clean_that_leaves_an_artifact_leaves_it_to_its_own_case(project):
    keep = 'mkdir -p "$PRESMOKE_ARTIFACT_DIR"; touch "$PRESMOKE_ARTIFACT_DIR/$PRESMOKE_CASE"'
    ids = [f"case{number}" for number in range(12)]
    for case_id in ids:
        ran = '"$NOTES/$PRESMOKE_CASE"'
        project.runner(case_id, run=f"touch {ran}", clean=f"if [ -e {ran} ]; then {keep}; fi")
    artifacts = project.run(jobs=1).directory / "artifacts"
    found = {str(path.relative_to(artifacts)) for path in artifacts.glob("*/*")}
    assert found == {f"{case_id}__npu/{case_id}" for case_id in ids}
