import signal

import psutil
import pytest

pytest.register_assert_rewrite("tests.support.project")

from tests.support import tools  # noqa: E402
from tests.support.project import Project  # noqa: E402

pytest_plugins = ["pytester"]


def pytest_configure():
    """Under nohup or `&`, the programs that tests start would inherit an ignored signal."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    tools.need(*(tool for marker in item.iter_markers("needs") for tool in marker.args))


def pytest_terminal_summary(terminalreporter):
    """Say how many tests were left out for want of a tool, and how to get it."""
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", [])]
    lists = [reason.partition(tools.MISSING)[2] for reason in reasons if tools.MISSING in reason]
    if lists:
        missing = ", ".join(sorted({tool for names in lists for tool in names.split(", ")}))
        terminalreporter.write_line(
            f"Left out {len(lists)} tests that need {missing}. "
            "On Debian, `python tests/run.py --install` as root installs them.",
            yellow=True,
        )


@pytest.fixture
def make_project(tmp_path):
    """Projects on one host. A test fails if one of their runs leaves a process behind."""
    projects = []

    def make(name="project"):
        projects.append(Project(tmp_path / name, tmp_path / "host"))
        return projects[-1]

    yield make
    survivors = [process for project in projects for process in project.survivors()]
    _, alive = psutil.wait_procs(survivors, timeout=5)
    alive = [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    names = [" ".join(process.cmdline()) for process in alive]
    for process in alive:
        process.kill()
    assert not names


@pytest.fixture
def project(make_project):
    return make_project()
