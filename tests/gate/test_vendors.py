"""`opp/vendors` is emptied before a full run of an asc-devkit checkout, and at no other time."""

import pytest


@pytest.fixture
def package(project):
    for name in ("add", "mul"):
        project.runner(name, under="scripts/presmoke/cases", run="true")
    path = project.opp / "vendors" / "customize" / "op.so"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


def test_a_full_run_empties_it_without_following_a_symlink(project, package):
    outside = project.write("elsewhere/file", "keep")
    (project.opp / "vendors" / "link").symlink_to(outside.parent)
    run = project.run().assert_all_agree(0)
    assert not list((project.opp / "vendors").iterdir())
    assert outside.exists()
    assert "vendors_clean_done" in run.read("status.txt")


@pytest.mark.parametrize(
    "flag",
    [
        *("--help", "--filtre=add", "--filter=nosuch", "--filter=add", "--exclude=add"),
        *("--stages=build", "--dry-run", "--suggestions-only", "--modes=cpu", "--no-clean-vendors"),
    ],
)
def test_any_other_start_leaves_it_alone(project, package, flag):
    project.run(flag)
    assert package.exists()


def test_a_resume_leaves_it_alone(project, package):
    first = project.run("--no-clean-vendors")
    project.run(resume=first.directory).assert_all_agree(0)
    assert package.exists()


def test_a_vendors_directory_that_is_a_symlink_is_left_alone(project, package):
    real = (project.opp / "vendors").rename(project.host / "real")
    (project.opp / "vendors").symlink_to(real)
    run = project.run().assert_all_agree(0)
    assert package.exists() and "symlink" in run.report.warnings[0]


def test_other_projects_are_not_cleaned_unasked(make_project, package):
    other = make_project("other")
    other.case("a")
    other.run().assert_all_agree(0)
    assert package.exists()
    other.run(clean_vendors=True).assert_all_agree(0)
    assert not package.exists()
