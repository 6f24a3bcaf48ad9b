"""The Host of one run inside a Dask worker, on that worker's event loop."""

import asyncio
import copy
import pickle
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from presmoke.cluster.outbox import Item, Outbox, Priority
from presmoke.cluster.run_lock import shared_run_lock
from presmoke.cluster.work_dir import clear_work_dir, work_dir
from presmoke.host.environment import callers_environment
from presmoke.host.host import Host, RunContext
from presmoke.keeper.client import OVERDUE_S, Keepers
from presmoke.model.card import HostInfo
from presmoke.model.case import Case
from presmoke.model.events import RunStopped
from presmoke.model.messages import AbortStages, FileAttempt, Order, Reply, RunStage
from presmoke.record.in_use import using
from presmoke.record.run_times import RunTimes
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.files import hide_from_git

if TYPE_CHECKING:
    from distributed import Worker

WATCH_INTERVAL_S = 0.25
_remote_hosts: dict[str, "RemoteHost"] = {}


class Drain(Order, frozen=True):
    """The last order, but for AbortStages. The outbox is sealed when it has been carried out."""

    last_snapshot: bool


class Membership(NamedTuple):
    """What a worker is in one run."""

    name: str
    session: str
    is_local: bool
    """One of several hosts that a single machine plays."""
    owns_the_process: bool

    @property
    def key(self) -> str:
        """Dask holds this key in the worker's memory for as long as the orchestrator wants it."""
        return f"presmoke-{self.session}-{self.name}"


class RemoteHost:
    """The orchestrator calls the public methods, through `answer`."""

    def __init__(self, membership: Membership, worker: "Worker") -> None:
        self._membership = membership
        self._exits = ExitStack()
        self._host: Host | None = None
        self._opening: asyncio.Task[HostInfo] | None = None
        self._outbox: Outbox | None = None
        self._was_stopped = False
        self._must_leave = asyncio.Event()
        self._stay = asyncio.create_task(self._stay_while_wanted(worker))

    async def join(self, settings: Settings) -> None:
        membership = self._membership
        if membership.is_local and settings.state_dir is not None:
            settings = copy.copy(settings)
            vars(settings)["state_dir"] /= membership.name
        self._root, self._own_dir = settings.project_root, settings.own_dir
        # The run lock goes last, when no process of the run is left.
        self._exits.enter_context(shared_run_lock(settings.run_lock_path, membership.session))
        self._run_time = self._exits.enter_context(ExitStack())
        keepers = self._exits.enter_context(Keepers())
        if membership.owns_the_process:
            keepers.adopt_orphans()
        namespace = f"-{membership.name}" if membership.is_local else ""
        self._host = Host(membership.name, settings, callers_environment(), keepers, namespace)

    async def open(self, cases: Sequence[Case]) -> HostInfo:
        assert self._host
        self._cases = cases
        self._opening = asyncio.create_task(asyncio.to_thread(self._host.open, cases))
        return await asyncio.shield(self._opening)

    async def begin(self, context: RunContext) -> list[RunStopped]:
        """Returns what stops the run already."""
        assert self._host
        self._work_dir = work_dir(self._root, context.run_id, self._membership.name)
        self._outbox = outbox = Outbox(self._membership.name, self._work_dir, self._cases)
        stops: list[RunStopped] = []
        has_begun = False

        def deliver(reply: Reply) -> None:
            if isinstance(reply, RunStopped) and not has_begun:
                stops.append(reply)
            else:
                outbox.post(reply)

        try:
            self._work_dir.mkdir(parents=True, exist_ok=True)
            self._run_time.enter_context(using(self._work_dir))
            if not self._membership.is_local:  # Or its cases' outputs would pass for edits.
                hide_from_git(self._own_dir)
                self._run_time.enter_context(
                    RunTimes(self._own_dir).running(self._work_dir, self._cases)
                )
            self._host.begin(context._replace(run_dir=self._work_dir), deliver)
        except (OSError, PresmokeError) as error:
            stops.append(
                RunStopped(reason=f"the run cannot begin on {self._membership.name}: {error}")
            )
        has_begun = True
        return stops

    async def carry_out(self, orders: Sequence[Order]) -> None:
        assert self._host and self._outbox
        for order in orders:
            self._was_stopped |= isinstance(order, AbortStages)
            if isinstance(order, RunStage):
                self._outbox.note_started(order)
            if isinstance(order, FileAttempt):
                self._outbox.note_filed(order)
            if isinstance(order, Drain):
                self._draining = asyncio.create_task(self._drain(order.last_snapshot))
                continue
            try:
                self._host.send(order)
            except (OSError, PresmokeError) as error:
                self._stop_the_run(error)

    async def collect(self, priority: Priority) -> list[Item]:
        assert self._outbox
        batch = await self._outbox.collect(priority)
        if self._must_leave.is_set():
            raise PresmokeError("it has left the run")
        return batch

    async def close(self) -> None:
        """Returns when no process, lease or lock of the run is left here."""
        self._must_leave.set()
        await asyncio.shield(self._stay)

    async def _drain(self, last_snapshot: bool) -> None:
        assert self._host and self._outbox
        try:
            await self._host.drain(last_snapshot)
        except Exception as error:
            self._stop_the_run(error)
        self._outbox.seal()

    def _stop_the_run(self, error: Exception) -> None:
        assert self._outbox
        self._outbox.post(RunStopped(reason=f"{self._membership.name} cannot go on: {error}"))

    async def _stay_while_wanted(self, worker: "Worker") -> None:
        try:
            while not self._must_leave.is_set() and self._membership.key in worker.data:
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._must_leave.wait(), WATCH_INTERVAL_S)
                if self._outbox:
                    self._outbox.add_output_so_far()
            self._must_leave.set()
            await self._leave()
        finally:
            self._exits.close()
            del _remote_hosts[self._membership.key]

    async def _leave(self) -> None:
        if self._host is None:
            return
        self._host.send(AbortStages(self._membership.name))
        if self._opening:
            await asyncio.wait([self._opening])
        if self._outbox:
            if self._outbox.is_all_collected:
                await asyncio.to_thread(clear_work_dir, self._work_dir, self._was_stopped)
            self._outbox.seal()
            await asyncio.wait([asyncio.create_task(self._host.drain(False))], timeout=OVERDUE_S)
        self._host.close()
        await asyncio.to_thread(self._exits.close)


async def answer(membership: Membership, request: bytes, dask_worker: "Worker") -> bytes:
    """Call a method of the RemoteHost. A refusal is returned, or Dask would log the call."""
    method, arguments = pickle.loads(request)
    if method is RemoteHost.join:
        _remote_hosts[membership.key] = RemoteHost(membership, dask_worker)
    try:
        if membership.key not in _remote_hosts:
            raise PresmokeError("it has left the run")
        result = await method(_remote_hosts[membership.key], *arguments)
    except (OSError, PresmokeError) as error:
        result = PresmokeError(str(error))
    return pickle.dumps(result)


async def call_in_a_thread(request: bytes) -> bytes:
    """Call any function, while the worker goes on sending heartbeats."""
    function, arguments = pickle.loads(request)
    try:
        result = await asyncio.to_thread(function, *arguments)
    except (OSError, PresmokeError) as error:
        result = PresmokeError(str(error))
    return pickle.dumps(result)


async def close_all() -> None:
    for host in list(_remote_hosts.values()):
        await host.close()
