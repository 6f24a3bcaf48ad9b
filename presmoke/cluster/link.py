"""The orchestrator's end of one host."""

import asyncio
import pickle
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from presmoke.cluster.file_chunks import Chunk, write_chunk
from presmoke.cluster.identity import Identity, difference, identify
from presmoke.cluster.members import Member
from presmoke.cluster.outbox import Priority
from presmoke.cluster.remote_host import Drain, Membership, RemoteHost, answer, call_in_a_thread
from presmoke.host.host import RunContext
from presmoke.keeper.client import OVERDUE_S
from presmoke.model.card import HostInfo
from presmoke.model.case import Case
from presmoke.model.events import HostLost, RunStopped
from presmoke.model.messages import AbortStages, Order, Reply
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

T = TypeVar("T")
HURRY_S = 10
"""What a host gets to answer, and to drain, after an order to stop at once."""


class HostLink:
    """No call is made twice: a host that fails one is lost, and is not heard from again.

    It runs on Dask's event loop.
    """

    def __init__(self, member: Member, session: str) -> None:
        self._member = member
        process = member.process
        self._membership = Membership(
            member.name, session, bool(process and process.is_local), bool(process)
        )
        self._orders: list[Order] = []
        self._has_orders = asyncio.Event()
        self._is_hurried = asyncio.Event()
        self._is_draining = asyncio.Event()
        self._release_key: Callable[[], None] | None = None
        self._conversation: asyncio.Task[None] | None = None
        self._can_write = True

    async def check_identity(self, root: Path, ours: Identity) -> None:
        member = self._member
        try:
            theirs = await member.connection.call(member.address, identify, str(root))
        except Exception as error:
            if "ModuleNotFoundError" in str(error):  # Dask passes on only its text.
                raise PresmokeError(f"host {member.name} lacks this presmoke: {error}") from None
            raise self._named(error) from None
        if problem := difference(ours, theirs):
            raise PresmokeError(f"host {member.name} {problem}")

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on the host, which need not have joined."""
        try:
            return cast(T, await self._request(call_in_a_thread, function, arguments))
        except Exception as error:
            raise self._named(error) from None

    async def join(self, settings: Settings) -> None:
        member = self._member
        try:
            self._release_key = await member.connection.place(member.address, self._membership.key)
            await self._ask(RemoteHost.join, settings)
        except Exception as error:
            raise self._named(error) from None
        if member.process:
            member.process.note_fork_server()

    async def open(self, cases: Sequence[Case]) -> HostInfo:
        try:
            return await self._ask(RemoteHost.open, cases)
        except Exception as error:
            raise self._named(error) from None

    async def begin(
        self, context: RunContext, deliver: Callable[[Reply], None]
    ) -> list[RunStopped]:
        """Returns what stops the run already. Later replies go to `deliver`."""
        self._run_dir, self._deliver = context.run_dir, deliver
        try:
            stops = await self._ask(RemoteHost.begin, context)
        except Exception as error:
            await self._lose(_reason(error))
            return []
        self._conversation = asyncio.create_task(self._converse())
        return stops

    def send(self, order: Order) -> None:
        self._orders.append(order)
        self._has_orders.set()
        if isinstance(order, AbortStages) and order.at_once:
            self._is_hurried.set()

    async def drain(self, last_snapshot: bool) -> None:
        if self._conversation:
            self.send(Drain(self._member.name, last_snapshot))
            self._is_draining.set()
            await self._conversation

    async def close(self) -> None:
        if self._conversation and self._conversation.cancel():
            await asyncio.wait([self._conversation])
        if self._release_key:
            with suppress(Exception):
                await asyncio.wait_for(self._ask(RemoteHost.close), 2 * OVERDUE_S)
            self._release_key()
        if self._member.process:
            await self._member.process.end()

    async def _converse(self) -> None:
        """Until the host has drained, or is lost."""
        receivers = [asyncio.create_task(self._receive(priority)) for priority in Priority]
        others = [asyncio.create_task(work) for work in (self._send_orders(), self._time_out())]
        tasks = [*receivers, *others]
        try:
            # The others end only by failing.
            for _, finished in zip(receivers, asyncio.as_completed(tasks), strict=False):
                await finished
            return
        except Exception as error:
            reason = _reason(error)
        finally:
            for task in tasks:
                task.cancel()
        await self._lose(reason)

    async def _send_orders(self) -> None:
        """One call at a time keeps them in order."""
        while await self._has_orders.wait():
            orders, self._orders = self._orders, []
            self._has_orders.clear()
            await self._ask(RemoteHost.carry_out, orders)

    async def _receive(self, priority: Priority) -> None:
        while batch := await self._ask(RemoteHost.collect, priority):
            for item in batch:
                if isinstance(item, Chunk):
                    self._write(item)
                else:
                    self._deliver(item)

    async def _time_out(self) -> None:
        """In a hurry, we wait neither for a frozen host nor for the rest of a large profile."""
        await self._is_hurried.wait()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._ask(RemoteHost.carry_out, []), HURRY_S)
            await self._is_draining.wait()
            await asyncio.sleep(HURRY_S)
        raise PresmokeError(f"it was told to stop at once, and took over {HURRY_S} s")

    def _write(self, chunk: Chunk) -> None:
        try:
            write_chunk(self._run_dir, chunk)
        except OSError as error:
            if self._can_write:
                cause = f"{self._run_dir / chunk.path}: {error.strerror}"
                self._deliver(RunStopped(reason=f"the run cannot be recorded: {cause}"))
            self._can_write = False

    async def _lose(self, reason: str) -> None:
        """Where we can tell, its stages are gone before their cases start elsewhere."""
        if self._release_key:
            self._release_key()
            self._release_key = None
        if self._member.process:
            await self._member.process.end(patience=1)
        self._deliver(HostLost(host=self._member.name, reason=reason))

    async def _ask(self, method: Callable[..., Awaitable[T]], *arguments: object) -> T:
        return cast(T, await self._request(answer, method, arguments, self._membership))

    async def _request(
        self, handler: Callable[..., object], function: object, arguments: object, *first: object
    ) -> object:
        member, request = self._member, pickle.dumps((function, arguments))
        result = pickle.loads(
            await member.connection.call(member.address, handler, *first, request)
        )
        if isinstance(result, PresmokeError):
            raise result
        return result

    def _named(self, error: Exception) -> PresmokeError:
        return PresmokeError(f"host {self._member.name}: {_reason(error)}")


def _reason(error: Exception) -> str:
    if isinstance(error, PresmokeError):
        return str(error)
    if isinstance(error, OSError):  # Dask's words for it are about sockets.
        return "its Dask worker ended or cannot be reached"
    return f"{type(error).__name__}: {error}"
