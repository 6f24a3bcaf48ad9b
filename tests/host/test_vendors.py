"""A full run of an asc-devkit checkout removes its samples' packages from `opp/vendors`."""

import pytest


@pytest.fixture
def package(project):
    for name in ("add", "mul"):
        project.runner(name, under="scripts/presmoke/cases", run="true")
    path = project.opp / "vendors" / "customize" / "op.so"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


def test_a_full_run_removes_only_the_samples_own_packages(project, package):
    vendors = project.opp / "vendors"
    declares = "npu_op_package(${name}\n    TYPE RUN\n)\n"
    project.write("examples/add/CMakeLists.txt", f"set(name new_ops)\n{declares}")
    project.write("examples/mul/part/CMakeLists.txt", declares)
    project.write("examples/mul/CMakeLists.txt", "npu_op_package(library TYPE STATIC)\n")
    project.write("examples/no_runner/CMakeLists.txt", "npu_op_package(theirs TYPE RUN)\n")
    others = ["customize_v2", "library", "theirs"]
    for name in ("new_ops", "part", *others):
        (vendors / name).mkdir()
    (vendors / "config.ini").write_bytes(b"load_priority=part,theirs, customize,customize_v2\r\n")
    project.run().assert_all_agree(0)
    assert sorted(path.name for path in vendors.iterdir()) == ["config.ini", *others]
    assert (vendors / "config.ini").read_bytes() == b"load_priority=theirs,customize_v2\r\n"


def test_the_flag_empties_it_without_following_a_symlink(project, package):
    outside = project.write("elsewhere/file", "keep")
    (project.opp / "vendors" / "link").symlink_to(outside.parent)
    run = project.run(clean_vendors=True).assert_all_agree(0)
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
