"""Verify never reads what another attempt, run or matrix value wrote into the checkout."""

import signal

import pytest

from tests.support.project import wait_until

WRITE = '[ -e "$NOTES/broken" ] || echo 42 > output.bin'
CHECK = "grep -q 42 output.bin"
WAIT_FOR_BOTH = (
    'touch "$NOTES/$PRESMOKE_CASE"; until [ $(ls "$NOTES" | grep -c X=) = 2 ]; do sleep 0.02; done'
)


def break_the_kernels(project):
    (project.notes / "broken").touch()


@pytest.mark.parametrize("hosts", [None, "local:1"])
def test_an_earlier_runs_output_is_not_verified(project, hosts):
    project.case("plain", run=WRITE, verify=CHECK)
    project.case("inline", run=f"{WRITE}; {CHECK}")
    project.case("deep", run=f"mkdir out; cd out; {WRITE}", verify=f"cd out; {CHECK}")
    project.case("binary", build=WRITE, run=CHECK)
    project.case("overwritten", run=WRITE, verify=CHECK)
    project.write("cases/overwritten/output.bin", "from before presmoke")
    project.case("elsewhere", run=f"cd ../..; {WRITE}", verify="grep 42 ../../output.bin")
    project.runner("script", run=WRITE, verify=CHECK)
    project.write("tests/a.txt", "")
    suite = """run = '[ -e "$NOTES/broken" ] || echo 42 > "$PRESMOKE_ITEM.out"'
        verify = 'grep 42 "$PRESMOKE_ITEM.out"'"""
    project.write("presmoke.toml", f'[[suite]]\nname = "s"\nfiles = "tests/*.txt"\n{suite}')
    project.run(hosts=hosts).assert_all_agree(0)
    project.run(hosts=hosts).assert_all_agree(0)
    break_the_kernels(project)
    for _ in range(2):
        run = project.run(hosts=hosts, retries=0).assert_all_agree(1)
        assert set(run.statuses.values()) == {"FAIL"}
    assert "verify read cases/overwritten/output.bin" in run["overwritten"].reason
    assert project.read("cases/overwritten/output.bin") == "42\n"


def test_a_repeat_or_a_retry_does_not_verify_the_attempt_before(project):
    once = "[ $PRESMOKE_ATTEMPT != 1 ] || { echo 42 > output.bin; sleep $PAUSE; }"
    project.case("a", run=once, verify=CHECK)
    project.runner("script", run=once, verify=CHECK)
    for run in (project.run(repeat=2, env={"PAUSE": 0}), project.run(timeout=1, env={"PAUSE": 99})):
        assert set(run.assert_all_agree(1).statuses.values()) == {"FAIL"}


def test_the_users_files_stay_and_a_retry_reads_what_its_build_left(project):
    read = "grep -q mine input.bin; grep -q mine data/ignored.bin; grep -qx built made.bin"
    build = 'echo built > made.bin; echo "$PRESMOKE_CASE" >> "$NOTES/builds"'
    for name, spoil in (("keeps", ""), ("spoils", "; echo spoilt > made.bin")):
        project.case(name, build=build, run=f"{read}; echo 1 > out.bin; echo 1 > gold.bin{spoil}")
        project.write(f"cases/{name}/data/ignored.bin", "mine")
    project.write(".gitignore", "data/\n")
    project.commit()
    for name in ("keeps", "spoils"):
        project.write(f"cases/{name}/input.bin", "mine")
    project.run(repeat=2).assert_all_agree(0)
    assert sorted(project.noted("builds")) == ["keeps", "spoils", "spoils"]

    project.write("cases/keeps/out.bin", "now an input")
    project.git("add", "cases/keeps/gold.bin")
    project.case("keeps", run="grep -q input out.bin; test -e gold.bin; test ! -e made.bin")
    project.run().assert_all_agree(0)


@pytest.mark.parametrize("hosts", [None, "local:2"])
def test_matrix_values_that_write_one_file_take_turns(project, hosts):
    stage = f"echo $X > output.bin; [ -e $NOTES/later ] || {{ {WAIT_FOR_BOTH}; }}"
    project.case("m", run=stage, verify="grep -x $X output.bin", matrix={"X": [1, 2]})
    run = project.run(hosts=hosts, cards="virtual:1" if hosts else "virtual:2").assert_all_agree(0)
    assert [(r.status, r.flaky, r.blame) for r in run.report.results] == [("PASS", False, None)] * 2
    (project.notes / "later").touch()
    assert [len(r.attempts) for r in project.run().assert_all_agree(0).report.results] == [1, 1]


def test_a_matrix_value_does_not_verify_anothers_output(project):
    stage = "if [ $X = 1 ]; then echo 42 > output.bin; else sleep 0.3; fi"
    project.case("m", run=stage, verify=CHECK, matrix={"X": [1, 2]})
    for _ in range(2):
        assert project.run().assert_all_agree(1).statuses == {"m[X=1]": "PASS", "m[X=2]": "FAIL"}


def test_matrix_values_that_write_only_to_their_build_directories_run_at_once(project):
    project.write("cases/m/helper.py", "")
    stage = f"python3 -c 'import helper'; echo $X > $BUILD_DIR/out; {WAIT_FOR_BOTH}"
    project.case("m", run=stage, verify='grep -x $X "$BUILD_DIR/out"', matrix={"X": [1, 2]})
    assert [len(r.attempts) for r in project.run().assert_all_agree(0).report.results] == [1, 1]


def test_a_dependent_reads_what_each_value_of_its_prerequisite_left(project):
    project.case("lib", run="echo > lib$X.so", matrix={"X": [1, 2]})
    project.case("user", run="cat ../lib/lib1.so ../lib/lib2.so", needs=["lib"])
    for _ in range(2):
        project.run().assert_all_agree(0)


def test_a_killed_runs_output_goes_and_what_the_user_adds_afterwards_stays(project):
    hang = '[ -e "$NOTES/broken" ] || sleep 99'
    project.case("a", run=f"{WRITE}; {hang}", verify=f"cat input.bin; {CHECK}")
    run = project.start()
    wait_until((project.root / "cases/a/output.bin").exists)
    run.process.send_signal(signal.SIGKILL)
    wait_until(lambda: not project.survivors())
    wait_until(lambda: project.write("cases/a/input.bin", "mine").stat().st_ctime > ended(project))
    break_the_kernels(project)
    project.run().assert_all_agree(1)
    assert {path.name for path in (project.root / "cases/a").iterdir()} == {
        "case.toml",
        "input.bin",
    }


def ended(project):
    return max(path.stat().st_mtime for path in project.root.glob(".presmoke/outputs/sessions/*"))


def test_an_old_profile_is_not_collected(project):
    project.case("a", profile_paths=["../../result"])
    project.write("result/old.csv", "")
    run = project.run().assert_all_agree(0)
    assert not list(run.directory.rglob("old.csv"))
