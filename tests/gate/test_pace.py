"""A host starts only a few jobs at a time, and that holds up nothing for long."""

import asyncio
import os

import pytest

from presmoke.host import pace
from presmoke.host.jobs import Jobs
from presmoke.keeper.client import Keepers
from presmoke.keeper.protocol import Job

LIMIT = pace.STARTS_PER_CPU
AWAIT_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def jobs():
    with Keepers() as keepers:
        yield Jobs(keepers, cpus=1)


@pytest.fixture
def starts_never_end(monkeypatch):
    monkeypatch.setattr(pace, "START_S", 3600)
    monkeypatch.setattr(pace, "LULL_S", 3600)


@pytest.fixture
def shell(tmp_path):
    return lambda script: Job(["/bin/bash", "-c", script], dict(os.environ), str(tmp_path), 60)


def run_together(*work):
    async def main():
        return await asyncio.gather(*work, return_exceptions=True)

    return asyncio.run(main())


def test_long_jobs_all_run_at_once_as_soon_as_none_ends(jobs, shell, monkeypatch):
    monkeypatch.setattr(pace, "START_S", 3600)
    count = 5 * LIMIT
    meet = shell(f"touch $$; until [ $(ls | wc -l) = {count} ]; do sleep 0.05; done")
    outcomes = run_together(*(jobs.run(meet) for _ in range(count)))
    assert [outcome.rc for outcome in outcomes] == [0] * count


def test_jobs_that_are_past_their_start_hold_up_no_other(jobs, shell, monkeypatch):
    monkeypatch.setattr(pace, "LULL_S", 3600)

    async def come_later():
        await asyncio.sleep(2 * pace.START_S)
        return await jobs.run(shell("touch go"))

    outcomes = run_together(*(jobs.run(shell(AWAIT_GO)) for _ in range(LIMIT)), come_later())
    assert {outcome.rc for outcome in outcomes} == {0}


def test_short_jobs_take_turns_on_a_few_keepers(jobs, shell, starts_never_end):
    outcomes = run_together(*(jobs.run(shell("echo $PPID")) for _ in range(10 * LIMIT)))
    assert {outcome.rc for outcome in outcomes} == {0}
    assert len({outcome.captured for outcome in outcomes}) == LIMIT


def test_a_job_that_holds_a_lock_does_not_queue(jobs, shell, starts_never_end):
    waiting = [jobs.run(shell(AWAIT_GO)) for _ in range(2 * LIMIT)]
    with open(os.devnull) as lock:
        outcomes = run_together(*waiting, jobs.run(shell("touch go"), [lock.fileno()]))
    assert {outcome.rc for outcome in outcomes} == {0}


def test_an_abort_starts_none_of_the_queue(jobs, shell, starts_never_end, tmp_path):
    async def abort():
        jobs.abort(at_once=False)

    running = [jobs.run(shell("sleep 60")) for _ in range(LIMIT)]
    queued = [jobs.run(shell("touch started")) for _ in range(3 * LIMIT)]
    *outcomes, _ = run_together(*running, *queued, abort())
    assert {outcome.ending for outcome in outcomes} == {"interrupted"}
    assert not (tmp_path / "started").exists()


def test_a_queued_job_that_cannot_start_fails_alone(jobs, shell, starts_never_end):
    unsendable = shell("true")._replace(env={"NAME": object()})
    before, after = ([jobs.run(shell("true")) for _ in range(LIMIT)] for _ in range(2))
    outcomes = run_together(*before, jobs.run(unsendable), *after)
    assert isinstance(outcomes.pop(LIMIT), ValueError)
    assert {outcome.rc for outcome in outcomes} == {0}
