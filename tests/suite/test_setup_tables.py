"""How `[[setup]]` tables enter a selection."""

import pytest

from presmoke.model.case import Stage
from tests.settings.helpers import cases_of, ids_of, refusal, selection

SETUPS = """
[[setup]]
name = "tools"
run = "true"

[[setup]]
name = "install"
run = "true"
teardown = "echo undo"
needs = ["tools"]
"""


@pytest.fixture
def suite(project):
    project.cases(4, needs=["install"], build="true")
    project.case("plain")
    project.case("off", needs=["install"], skip="later")
    project.write("presmoke.toml", SETUPS + '[[override]]\nmatch = "*"\ncards = 2\ntimeout = 5')
    return project


def test_each_shard_gets_the_setups_of_its_cases(suite):
    for shard in ("1/2", "2/2"):
        selected = selection(suite, "--no-deps", shard=shard)
        tools, install, case, *_ = selected.cases
        assert (case.setups, case.needs, install.setups) == (("tools", "install"), (), ("tools",))
        assert len(selected.everything) == 6 and selected.is_complete and not selected.warnings
    assert tools.is_setup and install.is_prerequisite and install.cards == 0
    assert install.commands[Stage.RUN].timeout == 3600
    assert install.commands[Stage.CLEANUP].text == "echo undo"
    assert Stage.RUN in cases_of(suite, stages="build")["install"].commands


def test_a_setup_is_never_selected_by_itself(suite):
    assert ids_of(suite, filter=["plain", "off"]) == ["off", "plain"]
    assert refusal(suite, filter="install").startswith("no case matches")
    assert ids_of(suite, cases_from=suite.write("listed", "install\nplain")) == ["plain"]


def test_a_setup_waits_only_for_setups(suite):
    suite.write("presmoke.toml", SETUPS.replace('["tools"]', '["plain"]'))
    assert "setup 2: needs: a set-up may wait only for set-ups" in refusal(suite)
    suite.write("presmoke.toml", SETUPS)
    suite.case("late", after=["install"])
    assert '"install" is a set-up; name it in `needs`' in refusal(suite)


def test_a_prerequisite_that_holds_most_cases_in_one_shard_is_a_warning(project):
    project.case("install")
    project.cases(6, needs=["install"])
    (warning,) = selection(project, shard="1/2").warnings
    assert "100% of the work" in warning and "[[setup]]" in warning


def test_a_prerequisite_that_holds_most_cases_on_one_host_is_a_warning(project):
    project.case("install")
    project.cases(6, needs=["install"])
    (warning,) = project.run(hosts="local:2").assert_all_agree(0).report.warnings
    assert "the hosts are lopsided" in warning and "[[setup]]" in warning
