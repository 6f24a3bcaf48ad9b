"""`presmoke exec --case`, alone and beside a run in the same checkout."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.project import Run, wait_until

SETUP = """
[[setup]]
name = "install"
run = 'echo installed >> "$NOTES/log"; echo KERNELS=here >> "$PRESMOKE_ENV"'
teardown = 'echo removed >> "$NOTES/log"'
"""


def until(note):
    return f'touch "$NOTES/awaiting-{note}"; until [ -e "$NOTES/{note}" ]; do sleep 0.05; done'


def awaited(project, note):
    wait_until((project.notes / f"awaiting-{note}").exists)
    return project.notes / note


def start(project, case, script, **popen):
    arguments = ["exec", "--cards=virtual:2", "--case", case, "--", "bash", "-ec", script]
    return Run(project, arguments, None, None, popen)


def test_it_builds_the_case_after_its_needs_and_gives_its_directory_variables_and_cards(project):
    project.write("presmoke.toml", 'exclude = ["add"]' + SETUP)
    project.case("lib", run='echo "lib on $PRESMOKE_LEASED_CARDS" >> "$NOTES/log"')
    project.case(
        "vector/add",
        needs=["lib", "install"],
        cards=2,
        env={"SIZE": "8"},
        build='echo building; cat; echo "built with $KERNELS" | tee -a "$NOTES/log" > $BUILD_DIR/f',
        run='echo ran >> "$NOTES/log"',
    )
    script = "pwd; echo $PRESMOKE_CASE $SIZE $PRESMOKE_LEASED_CARDS; "
    script += "cat $BUILD_DIR/f -; echo $BUILD_DIR; exit 3"
    run = start(project, "add", script, stdin=subprocess.PIPE)
    run.process.communicate(b"typed\n")
    *lines, build_dir = run.wait().stdout.splitlines()
    directory = str(project.root / "cases/vector/add")
    assert lines == [directory, "vector/add 8 0,1", "built with here", "typed"]
    assert run.code == 3 and "building" in run.stderr and not Path(build_dir).exists()
    assert project.noted("log") == ["installed", "lib on 0", "built with here", "removed"]


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("broken", "the build of broken failed (exit code 4)"),
        ("slow", "the build of slow timed out"),
        ("brokn", "no case matches --case brokn"),
        ("twin", "Name one of a/twin, b/twin"),
        ("off", "off is skipped: no driver"),
    ],
)
def test_what_cannot_be_built_says_why_and_runs_no_command(project, case, said):
    project.write("presmoke.toml", SETUP)
    project.case("broken", build="exit 4", needs=["install"])
    project.case("slow", build="sleep 300", build_timeout=0.2)
    project.case("off", skip="no driver")
    project.case("a/twin")
    project.case("b/twin")
    run = start(project, case, "echo ran").wait()
    assert (run.code, run.stdout) == (2, "") and said in run.stderr
    assert project.noted("log") == (["installed", "removed"] if case == "broken" else [])
    assert not project.survivors()


def test_a_signal_during_the_build_still_brings_the_teardown(project):
    project.write("presmoke.toml", SETUP)
    project.case("a", build=until("never"), needs=["install"])
    run = start(project, "a", "echo ran")
    awaited(project, "never")
    run.process.terminate()
    assert (run.wait().code, run.stdout) == (128 + signal.SIGTERM, "")
    assert project.noted("log") == ["installed", "removed"]


def test_nothing_that_it_leaves_in_the_checkout_makes_a_later_run_green(project):
    project.case("built", build="echo old > kernel")
    project.case("ran", verify="grep -q right out")
    assert start(project, "built", "true").wait().code == 0
    assert start(project, "ran", "echo right > out; echo mine > notes.txt").wait().code == 0
    project.case("built", build="true", run="cat kernel")
    assert project.run().statuses == {"built": "FAIL", "ran": "FAIL"}
    assert project.read("cases/ran/notes.txt") == "mine\n"


def test_beside_a_run_it_works_in_a_copy_and_spoils_nothing(project):
    project.write("cases/common/value", "shared\n")
    project.runner(
        "a",
        clean="rm -rf build",
        build="mkdir build; cp ../common/value build/; echo $PRESMOKE_PID > build/maker",
        run=f"{until('go')}; [ $(cat build/maker) = $PRESMOKE_PID ] && [ ! -e extra ]",
    )
    gate = project.start()
    go = awaited(project, "go")
    script = "[ $(cat build/maker) = $PRESMOKE_PID ]; cat build/value; touch extra; pwd"
    run = start(project, "a", script).wait()
    go.touch()
    value, directory = run.stdout.splitlines()
    assert (run.code, value) == (0, "shared") and f"a run (pid {gate.process.pid})" in run.stderr
    assert directory.endswith("/cases/a") and not Path(directory).exists()
    assert len(gate.wait().assert_all_agree(0)["a"].attempts) == 1
    assert project.read("cases/common/value") == "shared\n"


def test_a_second_exec_of_one_case_gets_a_copy_and_one_of_another_case_does_not(project):
    project.case("a", build="echo $PRESMOKE_PID > maker")
    project.case("b")
    first = start(project, "a", f"{until('go')}; [ $(cat maker) = $PRESMOKE_PID ]")
    go = awaited(project, "go")
    assert "gets a copy" in start(project, "a", "true").wait().stderr
    assert start(project, "b", "pwd").wait().stdout == f"{project.root}/cases/b\n"
    go.touch()
    assert first.wait().code == 0


def test_a_set_up_waits_for_the_run_that_it_would_disturb(project):
    project.write("presmoke.toml", SETUP)
    project.case("a", run=until("go"), needs=["install"])
    gate = project.start()
    go = awaited(project, "go")
    run = start(project, "a", "pwd")
    wait_until(lambda: 'share the set-up "install" with a run' in run.stderr)
    go.touch()
    gate.wait().assert_all_agree(0)
    assert run.wait().stdout == f"{project.root}/cases/a\n"
    assert project.noted("log") == ["installed", "removed"] * 2


def test_a_run_waits_for_its_build_and_only_that_case_for_its_command(project):
    project.case("a", build=until("built"), run="true", verify="grep right result")
    project.case("b", run='touch "$NOTES/ran-b"')
    run = start(project, "a", f"{until('write')}; echo right > result; {until('done')}")
    built = awaited(project, "built")
    gate = project.start()
    wait_until(lambda: "waiting for `presmoke exec --case`" in gate.stdout + gate.stderr)
    built.touch()
    wait_until(lambda: f"waiting for {project.root}/cases/a, held by" in gate.stdout)
    wait_until((project.notes / "ran-b").exists)

    awaited(project, "write").touch()
    awaited(project, "done").touch()

    assert run.wait().code == 0
    gate.wait().assert_all_agree(1)
    assert (gate["a"].status, gate["b"].status) == ("FAIL", "PASS")


def test_its_teardown_and_a_run_that_needs_its_case_do_not_wait_for_each_other(project):
    project.write("presmoke.toml", SETUP)
    project.case("a", needs=["install"])
    run = start(project, "a", until("done"))
    done = awaited(project, "done")
    gate = project.start()
    wait_until(lambda: f"waiting for {project.root}/cases/a" in gate.stdout)
    done.touch()
    gate.wait().assert_all_agree(0)
    assert (run.wait().code, project.noted("log")) == (0, ["installed"] * 2 + ["removed"] * 2)


def test_a_suites_item_starts_in_the_root_and_waits_for_its_group_lock(project):
    suite = 'name = "ops"\nlist = "echo one; echo two"\nrun = "true"\ngroup = "g"\n'
    project.write("presmoke.toml", f'[[suite]]\n{suite}group_lock = "$ASCEND_OPP_PATH"\n')
    first = start(project, "ops/one", until("go"))
    go = awaited(project, "go")
    second = start(project, "ops/two", "echo $PRESMOKE_ITEM in $PWD")
    wait_until(lambda: f"waiting for {project.opp}" in second.stderr)
    go.touch()
    assert (first.wait().code, second.wait().stdout) == (0, f"two in {project.root}\n")


def test_a_runners_sample_is_copied_too_and_the_runs_build_is_not(project):
    sample = project.write("examples/add/main.c", "source\n").parent
    project.runner(
        "add",
        under="scripts/presmoke/cases",
        build='cd "$PRESMOKE_PROJECT_ROOT/examples/add"; mkdir build; cp main.c build/',
        run=f"{until('go')}; [ -e build/main.c ]",
    )
    gate = project.start()
    go = awaited(project, "go")
    run = start(project, "add", "cat build/main.c; rm -r build").wait()
    assert (run.code, run.stdout) == (0, "source\n") and "File exists" not in run.stderr
    assert (sample / "build/main.c").exists()
    go.touch()
    gate.wait().assert_all_agree(0)
