"""What only a user who is not root can see. test_without_root.py runs these as one."""

import grp
import os


def test_this_user_is_not_root():
    assert os.geteuid() != 0


def test_device_files_that_cannot_be_opened_are_refused_with_their_group(project):
    (project.host / "dev").mkdir()
    device = project.host / "dev" / "davinci0"
    device.touch(mode=0)
    project.case("a")
    run = project.run(cards=None)
    assert run.code == 2 and f"group {grp.getgrgid(device.stat().st_gid).gr_name}" in run.stderr


def test_a_card_lock_that_cannot_be_opened_is_an_error_and_never_a_private_lock(project):
    project.case("a")
    project.run().assert_all_agree(0)
    lock = project.host / "card-locks" / "virtual-0.lock"
    lock.chmod(0o444)
    project.run().assert_all_agree(0)
    lock.chmod(0)
    run = project.run()
    assert run.code == 2 and f"{lock}: Permission denied" in run.stderr


def test_a_read_only_history_is_a_warning(project):
    project.case("a")
    project.run()
    (project.root / ".presmoke" / "history.db").chmod(0o444)
    assert "readonly" in project.run().assert_all_agree(0).stderr


def test_a_build_that_made_itself_read_only_is_still_removed(project):
    project.case("a", build='mkdir -p "$BUILD_DIR/x/y"; chmod 500 "$BUILD_DIR/x" "$BUILD_DIR"')
    assert not (project.run().assert_all_agree(0).directory / ".build").exists()


def test_a_run_directory_that_cannot_be_written_is_refused(project):
    project.case("a")
    (project.root / "out").mkdir(mode=0o555)
    run = project.run(out="out")
    assert run.code == 2 and "Permission denied" in run.stderr


def test_vendors_that_cannot_be_emptied_stop_the_run(project):
    (project.opp / "vendors" / "package").mkdir(parents=True)
    (project.opp / "vendors").chmod(0o555)
    project.case("a")
    run = project.run(clean_vendors=True).assert_all_agree(1)
    assert "cannot empty" in run.report.problems[0]
