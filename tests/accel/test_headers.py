"""asc-devkit's samples build with the installed headers, so a change to one must be installed."""

import shutil

import pytest

from tests.support.project import Project

INSTALL = 'cp -r include impl "$ASCEND_HOME_PATH/asc"'


@pytest.fixture
def installed(project):
    """The headers of a CANN that is older than the checkout's main branch in one of them."""
    project.runner("add", under="scripts/presmoke/cases")
    for name in ("include/a.h", "impl/x/b.h", "impl/x/c.h"):
        project.write(name, "1")
    project.env["ASCEND_HOME_PATH"] = str(project.host / "installed")
    headers = project.host / "installed/asc"
    for directory in ("include", "impl"):
        shutil.copytree(project.root / directory, headers / directory)
    project.write("impl/library/private.h", "1")
    project.commit()
    project.write("impl/x/c.h", "newer")
    project.commit()
    project.git("checkout", "-qb", "topic")
    project.write("examples/add.asc", "changed")
    project.commit()
    return headers


def refusal(run):
    assert run.code == 2, run
    return run.stderr


def test_only_the_headers_that_the_change_touches_must_be_installed(project, installed):
    assert project.run().assert_all_agree(0).report.warnings == []
    project.write("impl/x/b.h", "broken")
    assert "lacks this checkout's change to impl/x/b.h. Pass --prepare" in refusal(project.run())
    project.write("include/new.h", "")
    project.commit()
    project.commit()
    assert "impl/x/b.h and 1 more" in refusal(project.run(modes="cpu", changed_since="main"))
    assert "--prepare has run, but" in refusal(project.run(prepare="true"))
    project.run(prepare=INSTALL).assert_all_agree(0)

    shutil.rmtree(installed / "impl/library")
    project.write("impl/library/private.h", "no CANN has this one")
    project.run().assert_all_agree(0)


def test_on_main_the_change_is_the_last_commit_and_a_shallow_clone_cannot_tell(project, installed):
    project.git("checkout", "-q", "main")
    assert "change to impl/x/c.h" in refusal(project.run())
    clone = Project(project.root.with_name("clone"), project.host)
    clone.env = project.env
    clone.git("clone", "-q", "--depth=1", "--branch=topic", project.root.as_uri(), ".")
    assert "git fetch --unshallow" in refusal(clone.run())


def test_no_failure_is_known_if_the_other_commit_ran_with_the_changed_headers(project, installed):
    run = 'grep -q 1 "$ASCEND_HOME_PATH/asc/include/a.h" || { echo "error: bad header"; exit 1; }'
    project.runner("add", under="scripts/presmoke/cases", run=run)
    project.commit()
    for root in (project.root, installed):
        (root / "include/a.h").write_text("broken")
    done = project.run(against="HEAD", prepare="true", retries=0).assert_all_agree(1)
    assert done["add"].origin is None and "does not have that commit's include/a.h" in done.stderr
