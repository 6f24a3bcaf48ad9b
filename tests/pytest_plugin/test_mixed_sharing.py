"""`pytest --npu` with shared cards, groups, collectives and failures, all in one session."""

import pytest

from tests.pytest_plugin.test_fair_trial import SHARING, rows

TESTS = """
@pytest.mark.xdist_group("steps")
@pytest.mark.parametrize("n", range(4))
def test_step(n):
    if n == 1 and neighbours():
        raise MemoryError("no memory on the device")
    note("steps", n)

@pytest.mark.xdist_group("timed")
@pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.npu(exclusive=True))])
def test_timed(n):
    assert not neighbours()

@pytest.mark.npu(cards=2)
def test_collective():
    assert not neighbours()

def test_wrong():
    assert 1 == 2

@pytest.mark.parametrize("n", range(8))
def test_small(n):
    time.sleep(0.05)
"""


@pytest.mark.parametrize("workers", ["1", "3"])
def test_every_kind_of_test_gets_what_it_needs(suite, project, workers):
    suite.write(SHARING + TESTS)
    options = "-n", workers, "--npu-workers-per-card=2", "--dist", "loadgroup"
    session = suite.npu(*options).expect(1, passed=15, failed=1)
    assert project.noted("steps") == ["0", "1", "2", "3"]
    assert rows(session)["test_wrong"]["blame"] == "case"
    assert not any(row["flaky"] for row in rows(session).values())
