"""Start a Dask cluster or join one, and name the worker that stands for each host."""

import asyncio
import socket
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from presmoke.cluster.process import DaskWorker
from presmoke.cluster.target import Existing, Local, Ssh, Target
from presmoke.cluster.worker_main import LOOPBACK, WorkerConfig
from presmoke.util.errors import PresmokeError

if TYPE_CHECKING:
    from presmoke.cluster.nodes import Connection

T = TypeVar("T")


class Member(NamedTuple):
    name: str
    address: str
    connection: "Connection"
    process: DaskWorker | None = None
    """None in a cluster that we joined."""


async def gather_members(
    target: Target, environ: Mapping[str, str], exits: AsyncExitStack
) -> list[Member]:
    """`exits` undoes what this starts, even if it fails half way."""
    if isinstance(target, Existing):
        return await _join(target, exits)
    return await _start(target, environ, exits)


async def _start(
    target: Local | Ssh, environ: Mapping[str, str], exits: AsyncExitStack
) -> list[Member]:
    processes: list[DaskWorker] = []
    exits.push_async_callback(_end, processes)
    for name in target.names:
        processes.append(await DaskWorker.start(name, target, environ))

    # The workers do their slow imports meanwhile.
    from presmoke.cluster import nodes
    from presmoke.cluster.credentials import throw_away_credentials

    tls = throw_away_credentials()
    our_ips = await _together(map(_our_ip_for, processes))
    ips = list(dict.fromkeys([LOOPBACK, *our_ips]))
    listening = await exits.enter_async_context(nodes.scheduler(ips, tls))
    connection = await exits.enter_async_context(nodes.connection(listening[LOOPBACK], tls))
    addresses = await _together(
        process.invite(WorkerConfig(listening[ip], tls))
        for process, ip in zip(processes, our_ips, strict=True)
    )
    return [
        Member(process.name, address, connection, process)
        for process, address in zip(processes, addresses, strict=True)
    ]


async def _our_ip_for(process: DaskWorker) -> str:
    ip = await process.greeting()
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
            probe.bind((ip, 0))
    except OSError:
        raise PresmokeError(
            f"host {process.name} sees this machine as {ip}, which is not one of its addresses. "
            "A worker must reach it with no jump host or NAT between: start the run beside them"
        ) from None
    return ip


async def _end(processes: Iterable[DaskWorker]) -> None:
    await asyncio.gather(*(process.end() for process in processes))


async def _join(target: Existing, exits: AsyncExitStack) -> list[Member]:
    """One worker per machine is enough: a Host uses all the machine's cards and CPUs."""
    from presmoke.cluster import nodes

    connection = await exits.enter_async_context(nodes.connection(*target))
    try:
        workers = await connection.workers()
        names = await _together(map(connection.hostname, workers))
    except Exception as error:
        raise PresmokeError(f"the Dask cluster at {target.address} fails: {error}") from None
    if not workers:
        raise PresmokeError(f"the Dask cluster at {target.address} has no workers")
    by_name = dict(zip(names, workers, strict=True))
    return [Member(name, by_name[name], connection) for name in sorted(by_name)]


async def _together(works: Iterable[Awaitable[T]]) -> list[T]:
    """The first failure ends the others."""
    tasks = list(map(asyncio.ensure_future, works))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
