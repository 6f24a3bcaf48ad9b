"""What is installed while, and after, cases run at another commit."""

import json
import shutil

import pytest

from tests.compare.test_origins import ALLOW, merged, origins
from tests.support.project import wait_until

SETUP = """
[[setup]]
name = "install"
run = '''
mkdir "$NOTES/busy"; pwd >> "$NOTES/setups"; cp lib/state "$NOTES/installed"; rmdir "$NOTES/busy"
[ -z "${HANG-}" ] || [ -e lib/new ] || { touch "$NOTES/started"; sleep 600; }
[ ! -e lib/broken ]'''
"""
IS_GOOD = 'grep -qx good "$NOTES/installed"'
FAILS = "echo error: no such member; exit 1"


@pytest.fixture
def branch(project):
    """The branch breaks what the set-up installs, and with it the case `add`."""
    project.write("presmoke.toml", SETUP)
    project.write("lib/state", "good\n")
    project.case("add", run=IS_GOOD, needs=["install"])
    project.case("old", run=FAILS, needs=["install"])
    project.case("undeclared", run=IS_GOOD, after=["add"])
    project.case("sound")
    project.commit()
    project.git("checkout", "-qb", "topic")
    project.write("lib/state", "bad\n")
    project.write("lib/new", "")
    project.commit()
    return project


def test_the_other_commit_runs_its_own_setup_and_this_checkout_is_installed_again(branch):
    run = branch.run(ALLOW, against="main", retries=0).assert_all_agree(1)
    assert origins(run) == {"add": "new", "undeclared": "new", "old": "known"}
    here, there, again = branch.noted("setups")
    assert here == again == str(branch.root) != there
    assert branch.noted("installed") == ["bad"]
    rerun = branch.run("--rerun-failed", retries=0).assert_all_agree(1)
    assert rerun.statuses.keys() == {"install", "add", "undeclared"}
    assert len(branch.noted("setups")) == 4


def test_a_run_after_a_killed_setup_of_another_commit_installs_this_checkout_first(branch):
    run = branch.start(against="main", retries=0, env={"HANG": "1"})
    wait_until((branch.notes / "started").exists)
    run.process.kill()
    wait_until(lambda: run.wait() and not branch.survivors())
    assert branch.noted("installed") == ["good"]
    branch.run(filter="undeclared", retries=0).assert_all_agree(1)


def test_bisect_runs_the_setups_one_at_a_time(branch):
    bad = branch.git("rev-parse", "HEAD")
    done = branch.command("bisect", "add", "--json", good="main", cards="virtual:4", jobs=4)
    assert json.loads(done.stdout)["first_bad"] == bad, done
    assert branch.noted("installed") == ["bad"] and branch.noted("setups")[-1] == str(branch.root)


def test_a_failed_setup_is_red_in_every_comparison_and_its_name_selects_its_cases(branch):
    branch.write("lib/broken", "")
    options = {"retries": 0, "exclude": "undeclared"}
    shards = [branch.run(shard=f"{number}/2", **options) for number in (1, 2)]
    whole = merged(branch, *shards).assert_all_agree(1)
    run = branch.run(ALLOW, baseline=whole.directory, **options).assert_all_agree(1)
    assert origins(run) == {"install": "known"}
    blocked = {"install": "FAIL", "add": "SKIP", "old": "SKIP"}
    assert branch.run(exact_filter="install", retries=0).statuses == blocked

    (branch.root / "lib/broken").unlink()
    rerun = branch.run(rerun_failed=whole.directory, retries=0).assert_all_agree(1)
    assert rerun.statuses == {"install": "PASS", "add": "FAIL", "old": "FAIL"}
    assert "install" in branch.command("compare", whole.directory, rerun.directory).stdout


def test_a_change_to_what_a_setup_uses_selects_its_cases(branch):
    branch.write("presmoke.toml", SETUP + 'inputs = ["lib"]\n')
    for name in ("add", "sound"):
        branch.case(name, inputs=["cases"], needs=["install"] * (name == "add"))
    branch.commit()
    branch.write("lib/state", "other")
    run = branch.run(changed_since="HEAD", filter=["add", "sound"]).assert_all_agree(0)
    assert run.statuses.keys() == {"install", "add"}


def test_a_resume_is_refused_once_an_expected_failure_is_no_longer_marked(project):
    project.case("old", run=FAILS)
    project.case("sound")
    config = project.notes / "marks.toml"
    config.write_text('[[override]]\nmatch = "old"\nxfail = "later"')
    run = project.run(config=config).assert_all_agree(0)
    refused = project.run(resume=run.directory)
    assert refused.code == 2 and "the definition of old has changed" in refused.stderr


def test_a_failure_is_known_only_if_the_other_commit_read_the_changed_code(project):
    project.case("compiled", run=f"{IS_GOOD} || {{ {FAILS}; }}", cards=0)
    project.case("from_source", run=f"cat ../../src/ops.c; {FAILS}", cards=0)
    project.case("sound")
    for name in ("src/ops.c", "docs/use.txt", "README.md"):
        project.write(name, "good\n")
    project.commit()
    (project.notes / "installed").write_text("the build of the branch\n")

    def against(name):
        return project.run(ALLOW, against="main", filter=[name, "sound"], retries=0)

    for name in ("cases/sound/kernel.c", "docs/use.txt", "README.md", "console.txt"):
        project.write(name, "changed\n")
    assert origins(against("compiled").assert_all_agree(0)) == {"compiled": "known"}
    project.write("src/ops.c", "bad\n")
    run = against("compiled").assert_all_agree(1)
    assert origins(run) == {} and "never read its own src/ops.c" in run.stderr
    assert origins(against("from_source").assert_all_agree(0)) == {"from_source": "known"}


def test_bisect_names_no_commit_if_this_checkouts_code_ran_at_the_others(project):
    project.case(
        "add",
        run=f"[ ! -e strict ] || grep -qx good {project.root}/state; cat {project.root}/state",
    )
    project.write("state", "good\n")
    good = project.commit()
    project.write("cases/add/strict", "")
    project.commit()
    project.write("state", "bad\n")
    done = project.command("bisect", "add", good=good, cards="virtual:1")
    assert done.code == 1 and "state was read from this checkout" in done.stdout, done


def test_bisect_names_no_commit_if_a_copy_of_this_checkouts_code_is_installed(project):
    project.case("add", run="[ ! -e strict ] || tool")
    project.write("tool", "#!/bin/sh\nexit 0\n")
    good = project.commit()
    project.write("cases/add/strict", "")
    project.commit()
    shutil.copy(project.write("tool", "#!/bin/sh\nexit 1\n"), project.bin)
    (project.bin / "tool").chmod(0o755)
    done = project.command("bisect", "add", good=good, cards="virtual:4")
    assert done.code == 1 and "is a copy of this checkout's tool" in done.stdout, done


def test_no_run_is_green_while_a_setup_that_ran_elsewhere_skips_itself_here(branch):
    skips = '[ ! -e "$NOTES/again" ] || { [ ! -e lib/new ] || exit 77; }; touch "$NOTES/again"\n'
    table = SETUP.replace("mkdir", f"{skips}mkdir") + "matrix = { KIND = [1] }\n"
    branch.git("checkout", "-q", "main")
    branch.write("presmoke.toml", table)
    branch.commit()
    branch.git("checkout", "-q", "topic")
    branch.git("merge", "-q", "main", "-m", "Merge")
    assert (
        "may still be installed" in branch.run(against="main", retries=0).assert_all_agree(1).stdout
    )
    refused = branch.run(filter="undeclared")
    assert refused.code == 2 and "the set-up install was skipped" in refused.stderr


def test_a_setup_that_installs_the_changed_header_lets_the_samples_run(project):
    installed = project.host / "cann/asc/include/add.h"
    installed.parent.mkdir(parents=True)
    installed.write_text("old")
    project.write("include/add.h", "old")
    project.runner("add", under="scripts/presmoke/cases", run=f"grep -q new {installed}")
    project.commit()
    project.write("include/add.h", "new")
    env = {"ASCEND_HOME_PATH": project.host / "cann"}
    assert "lacks this checkout's change" in project.run(env=env).stderr
    project.write(
        "presmoke.toml", f'[[setup]]\nname = "install"\nrun = "cp include/add.h {installed}"'
    )
    project.run(env=env).assert_all_agree(0)
