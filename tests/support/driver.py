"""Give a host its orders by hand, in place of a scheduler."""

import asyncio
import logging
import os
from contextlib import ExitStack
from unittest import mock

from presmoke.cluster.fleet import Cluster
from presmoke.host.fleet import ThisMachine
from presmoke.host.host import RunContext
from presmoke.keeper.client import Keepers
from presmoke.model.case import CaseKey
from presmoke.model.events import CardChecked, StageFinished
from presmoke.model.messages import (
    Granted,
    RequestCards,
    RunProbe,
    RunStage,
)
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
        driver.fleet.begin(RunContext(run_dir, "run", "not asked for"), driver.deliver)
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
