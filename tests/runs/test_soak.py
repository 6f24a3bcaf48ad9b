"""A few runs of the soak, and proof that its checks can fail."""

from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from tests.support.launcher import launching
from tests.support.project import wait_until
from tests.support.soak import BAD_CARD, check_verdict, held_locks, soak_once


@pytest.fixture(scope="module")
def launcher():
    with launching() as launcher:
        yield launcher


@pytest.mark.parametrize(
    ("seed", "blow", "fault", "exit_codes"),
    [
        (0, ("orchestrator", SIGINT), None, [130]),
        (5, ("orchestrator", SIGTERM), "miscomputes", [143]),
        (7, ("orchestrator", SIGKILL), "fails", [-9]),
        (3, ("fork_server", SIGKILL), "fails", [0]),
        (4, ("keeper", SIGKILL), None, [0, 1]),
        (9, ("stage", SIGKILL), None, [0, 1]),
    ],
)
def test_a_blow_at_a_random_moment_leaves_nothing_behind_and_nothing_untrue(
    tmp_path, launcher, seed, blow, fault, exit_codes
):
    outcome = soak_once(tmp_path, launcher, seed, blow, fault)
    assert outcome.was_struck and outcome.exit_code in exit_codes
    assert outcome.quarantined == ([BAD_CARD] if fault else [])


def test_the_soak_would_see_a_held_lock_a_live_process_and_a_false_green(project):
    project.case("a", run=': > "$NOTES/began"; until [ -e "$NOTES/go" ]; do sleep 0.05; done')
    run = project.start()
    wait_until((project.notes / "began").exists)
    assert {path.parent.name for path in held_locks(project)} == {"card-locks", ".presmoke_locks"}
    assert len(project.survivors()) >= 4
    (project.notes / "go").touch()
    with pytest.raises(AssertionError, match="a case passed that did not run"):
        check_verdict(project, run.wait(), ["a"], run.code)
