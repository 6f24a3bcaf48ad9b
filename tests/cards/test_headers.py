"""The warning of a run whose samples build with other headers than the checkout's."""

import shutil


def test_a_run_in_asc_devkit_warns_when_the_installed_headers_differ(project):
    project.runner("add", under="scripts/presmoke/cases")
    for name in ("include/a.h", "impl/x/b.h", "impl/x/c.h"):
        project.write(name, "1")
    cann = project.host / "installed"
    for directory in ("include", "impl"):
        shutil.copytree(project.root / directory, cann / "asc" / directory)
    project.write("include/not_installed.h", "")
    env = {"ASCEND_HOME_PATH": cann}
    assert project.run(env=env).assert_all_agree(0).report.warnings == []

    for name in ("impl/x/b.h", "impl/x/c.h"):
        project.write(name, "2")
    (warning,) = project.run(env=env).assert_all_agree(0).report.warnings
    assert f"differ from those in {cann}/asc: impl/x/b.h and 1 more" in warning
