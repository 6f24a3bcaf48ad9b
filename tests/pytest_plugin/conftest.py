import os

import pytest

pytest.register_assert_rewrite("tests.pytest_plugin.suite")

from tests.pytest_plugin.suite import Suite  # noqa: E402


@pytest.fixture
def suite(pytester, project, monkeypatch):
    """pytester's processes get the project's directory and environment."""
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    project.write("pytest.ini", "[pytest]\naddopts = --strict-markers -p no:hypothesispytest\n")
    return Suite(pytester, project)
