"""What an attempt finds in its directories: the build's files, and no other attempt's."""

from pathlib import Path

import pytest

from tests.support.project import wait_until

DIRECTORIES = '"$PRESMOKE_ARTIFACT_DIR" "$PRESMOKE_PROFILE_DIR" "$ASCEND_PROCESS_LOG_PATH"'
LOOK = f'find {DIRECTORIES} -printf "%y %m\\n" > "$NOTES/$PRESMOKE_CASE"'


@pytest.mark.parametrize("hosts", [None, "local:1"])
def test_every_attempt_starts_from_what_the_build_left(project, hosts):
    build = """cd "$BUILD_DIR"; mkdir -p sub/deep locked; mkfifo pipe; ln -s sub link
        for name in edited gone same sub/deep/kept locked/file; do echo built > $name; done
        chmod 500 locked; echo built > "$PRESMOKE_ARTIFACT_DIR/of-build"; echo >> "$NOTES/builds"
    """
    look = """cd "$BUILD_DIR"; (
        find . "$PRESMOKE_ARTIFACT_DIR" -mindepth 1 -printf '%P %y %m %T@ %l\\n'; grep -r . . || :
        ) | sort > "$NOTES/$PRESMOKE_CASE-$PRESMOKE_ATTEMPT"
        echo $PRESMOKE_ATTEMPT > "$PRESMOKE_ARTIFACT_DIR/of-$PRESMOKE_ATTEMPT"; echo new > out
    """
    spoil = """cp -p edited old; echo spoil > edited; touch -r old edited; rm gone link pipe
        mkdir gone; mv sub link; ln -s "$NOTES" sub; chmod 700 locked; chmod 777 same
    """
    project.case("built", build=build, run=look + spoil)
    project.case("plain", run=look)
    run = project.run(repeat=3, hosts=hosts).assert_all_agree(0)
    assert len(project.noted("builds")) == 1 and "./edited:built" in project.noted("built-1")
    assert project.noted("built-1") == project.noted("built-2") == project.noted("built-3")
    assert project.noted("plain-3") == [] and not (run.directory / ".running").exists()
    for case_id, of_build in (("built", {"of-build"}), ("plain", set())):
        first, second, _ = (e["directory"] for e in run.events("attempt_finished", case=case_id))
        places = f"{first}/results/artifacts", f"{second}/results/artifacts", "artifacts"
        for number, place in enumerate(places, 1):
            found = {path.name for path in (run.directory / place / f"{case_id}__npu").iterdir()}
            assert found == {f"of-{number}", *of_build}


def test_verify_cannot_pass_on_the_output_of_an_earlier_attempt(project):
    for name in ("BUILD_DIR", "PRESMOKE_ARTIFACT_DIR"):
        write_once = f'[ $PRESMOKE_ATTEMPT != 1 ] || touch "${name}/out"'
        project.case(name, build="true", run=write_once, verify=f'[ -e "${name}/out" ]')
    assert set(project.run(repeat=2).assert_all_agree(1).statuses.values()) == {"FAIL"}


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


def test_each_attempt_has_a_short_temporary_directory_that_goes_with_the_run(project):
    use = 'echo "$TMPDIR" >> "$NOTES/dirs"; mkdir "$TMPDIR/fixed"; chmod 500 "$TMPDIR"'
    project.cases(2, run=use)
    project.case("built", build='ln -s "$TMPDIR" "$TMPDIR/self"', run=f'cd "$TMPDIR/self"; {use}')
    project.case("fails", run=f"{use}; false")
    run = project.run(repeat=2)
    assert [case for case, status in run.statuses.items() if status != "PASS"] == ["fails"]
    directories = set(project.noted("dirs"))
    assert len(directories) >= 6 and max(map(len, directories)) < 60
    assert not any(Path(directory).parent.exists() for directory in directories)


def test_a_killed_run_leaves_no_temporary_directory_and_the_users_own_is_used(project):
    own = project.host / "tmp"
    own.mkdir()
    project.case("a", run='touch "$TMPDIR/users"; sleep 300')
    run = project.start(env={"TMPDIR": own})
    wait_until((own / "users").exists)
    assert list(own.glob("presmoke-*"))
    run.process.kill()
    run.wait()
    wait_until(lambda: not project.survivors())
    assert [path.name for path in own.iterdir()] == ["users"]
