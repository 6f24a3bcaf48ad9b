"""This machine and a remote host, given their orders by hand in place of a scheduler."""

import asyncio
import logging
import os
import socket
import time
from contextlib import ExitStack
from unittest import mock

import pytest

from presmoke.cards import ports
from presmoke.cards.lock_dir import LockDir
from presmoke.cluster.fleet import Cluster
from presmoke.host.fleet import ThisMachine
from presmoke.host.host import Briefing
from presmoke.host.rests import VIRTUAL_BUSY_REST_S
from presmoke.keeper.client import Keepers
from presmoke.model.case import CaseKey, Stage
from presmoke.model.events import AttemptKept, CardChecked, StageFinished
from presmoke.model.messages import (
    AbortStages,
    FileAttempt,
    Granted,
    NoteQuarantine,
    Release,
    RequestCards,
    RunProbe,
    RunStage,
)
from presmoke.model.outcome import CodeGroup, Ending, Purpose, Status
from tests.settings.helpers import selection, settings_of

A = CaseKey("a", "npu")


class Driver:
    def __init__(self, fleet, info, run_dir):
        self.fleet, self.info, self.run_dir = fleet, info, run_dir
        self.replies, self.inbox = [], asyncio.Queue()

    def deliver(self, reply):
        self.replies.append(reply)
        self.inbox.put_nowait(reply)

    def send(self, order, *arguments, **fields):
        self.fleet.send(order(self.info.name, *arguments, **fields))

    async def next(self, kind):
        while not isinstance(reply := await asyncio.wait_for(self.inbox.get(), 60), kind):
            pass
        return reply

    async def lease(self, lease, card):
        self.send(RequestCards, lease, ((card,),))
        await self.next(Granted)

    async def stage(self, attempt, stage, **fields):
        self.send(RunStage, A, attempt, stage, **fields)
        return await self.next(StageFinished)

    async def probe(self, card):
        await self.lease(card + 1, card)
        self.send(RunProbe, card, card + 1)
        return await self.next(CardChecked)


def drive(project, story, **options):
    """Open a fleet of one host, await `story` with its Driver, and drain it."""
    options = {"cards": "virtual:3", **options}
    settings, run_dir = settings_of(project, env=project.env, **options), project.host / "run"
    run_dir.mkdir()

    async def run(driver):
        driver.fleet.begin(Briefing(run_dir, "run", "not asked for"), driver.deliver)
        await story(driver)
        await driver.fleet.drain(False)

    with ExitStack() as exits:
        exits.enter_context(mock.patch.dict(os.environ, project.env, clear=True))
        exits.callback(logging.disable, logging.NOTSET)
        if settings.hosts:
            fleet = Cluster(settings, project.env)
        else:
            keepers = exits.enter_context(Keepers())
            keepers.adopt_orphans = lambda: None  # Or pytest would inherit other tests' orphans.
            fleet = ThisMachine(settings, project.env, keepers)
        exits.callback(fleet.close)
        (info,) = fleet.open(selection(project, **options).cases)
        asyncio.run(run(driver := Driver(fleet, info, run_dir)))
    return driver


@pytest.mark.parametrize("hosts", [None, "local:1"])
def test_a_control_and_a_probe_leave_only_their_logs(project, hosts):
    run = """[ "$(cat "$BUILD_DIR/x")" = built ]; echo spoilt > "$BUILD_DIR/x"
        for it in "$PRESMOKE_ARTIFACT_DIR" "$ASCEND_PROCESS_LOG_PATH"; do
            touch "$it/on-$ASCEND_RT_VISIBLE_DEVICES"
        done
        echo "ran on $ASCEND_RT_VISIBLE_DEVICES"; [ $ASCEND_RT_VISIBLE_DEVICES != 2 ] || sleep 300
    """
    project.runner("a", build='echo built > "$BUILD_DIR/x"', run=run, clean="echo cleaned")
    project.write("cases/a/case.toml", "")

    async def story(host):
        assert host.info.has_probe
        checks = [await host.probe(card) for card in range(3)]
        assert [check.status for check in checks] == [Status.PASS, Status.FAIL, Status.SKIP]
        assert checks[1].reason == "saw 1"
        assert "\nsaw 1\n" in (host.run_dir / checks[1].log_file).read_text()

        await host.stage(1, Stage.BUILD, fresh=True)
        await host.stage(1, Stage.RUN, cards=(0,), leases=(1,))
        host.send(FileAttempt, A, 1, Status.PASS, (0,), "first")
        for card, limit, rc in ((1, None, 0), (2, 0.5, 124)):
            control = {"purpose": Purpose.CONTROL, "cards": (card,), "leases": (card + 1,)}
            event = await host.stage(1, Stage.RUN, time_limit=limit, **control)
            assert event.is_control and event.rc == rc
            host.send(FileAttempt, A, 1, Status.FAIL, (card,), f"control{card}", is_control=True)
        assert (await host.stage(1, Stage.CLEANUP)).rc == 0

    probe = 'card=$ASCEND_RT_VISIBLE_DEVICES; [ $card != 2 ] || echo "EL0005: occupied"'
    host = drive(project, story, hosts=hosts, probe=f'{probe}; echo "saw $card"; exit $card')
    assert not any(isinstance(reply, AttemptKept) for reply in host.replies)
    assert [path.name for path in host.run_dir.rglob("on-*")] == ["on-0"]
    assert "cleaned" in (host.run_dir / "first/results/logs/a__npu.log").read_text()
    log = (host.run_dir / "control1/results/logs/a__npu.log").read_text()
    assert "\nran on 1\n" in log and "cleaned" not in log


def test_a_probe_that_hangs_fails_and_one_that_is_aborted_does_not(project):
    project.case("a")

    async def story(host):
        check = await host.probe(0)
        assert (check.status, check.reason) == (Status.FAIL, "timeout after 0.5 s")
        host.send(AbortStages)
        assert (await host.probe(1)).status is Status.SKIP

    drive(project, story, probe="sleep 300", probe_timeout=0.5)


def test_a_build_sees_no_card_that_is_in_quarantine_and_must_be_there_for_a_retry(project):
    project.case("a", build='echo $ASCEND_RT_VISIBLE_DEVICES >> "$NOTES/cards"')

    async def story(host):
        event = await host.stage(1, Stage.RUN)
        assert event.ending is Ending.BROKEN and "not built here" in event.problem
        for card in range(3):
            host.send(NoteQuarantine, card, "it hangs")
            await host.stage(1, Stage.BUILD)

    drive(project, story)
    assert project.noted("cards") == ["1", "2", "2"]


def test_a_card_that_was_busy_rests(project):
    project.case("a", run="echo 'EJ0001: the previous job is still running'; false")

    async def story(host):
        await host.lease(1, 0)
        event = await host.stage(1, Stage.RUN, cards=(0,), leases=(1,))
        assert event.code_group is CodeGroup.BUSY
        released = time.monotonic()
        host.send(Release, 1)
        await host.lease(2, 0)
        assert time.monotonic() - released >= VIRTUAL_BUSY_REST_S

    drive(project, story)


@pytest.mark.parametrize("offset", [None, 31])
def test_ports_that_another_program_holds_are_not_handed_out(tmp_path, monkeypatch, offset):
    monkeypatch.setattr(ports.random, "randrange", lambda _: 0)
    lock, first = ports.take_ports(LockDir(tmp_path))
    lock.give_back()
    port = first.master if offset is None else first.hccl_base + offset
    with socket.create_server(("127.0.0.1", port)):
        lock, second = ports.take_ports(LockDir(tmp_path))
    lock.give_back()
    assert second != first
