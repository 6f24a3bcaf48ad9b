# mypy: allow-untyped-calls
"""Dask's scheduler, worker and client, set up to listen only where they are told to.

This is the one module that imports Dask. Every address is explicit: without one, Dask listens on
all interfaces, and looks for its own address by a route to a public server.
"""

import asyncio
import socket
import ssl
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import dask.config
import distributed
from distributed.comm.addressing import unparse_host_port

from presmoke.cluster.target import Tls
from presmoke.util.errors import PresmokeError

CONNECT_TIME_LIMIT_S = 15
CLOSE_TIME_LIMIT_S = 5
# Where the user's Dask configuration says nothing else.
_DEFAULTS = {
    "distributed": {
        "scheduler": {"worker-ttl": "60s"},
        "worker": {"profile": {"enabled": False}},
    }
}
_NO_ROUTES = {f"distributed.{node}.http.routes": () for node in ("scheduler", "worker")}


class _WithoutHttp:
    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """Dask serves its metrics and logs to anyone, even with the dashboard turned off."""


class _Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class _Worker(_WithoutHttp, distributed.Worker):
    pass


@asynccontextmanager
async def scheduler(ips: Sequence[str], tls: Tls) -> AsyncIterator[dict[str, str]]:
    """Gives the scheduler's address on each of the `ips`."""
    _configure()
    hosts: Any = [_any_port(ip) for ip in ips]  # A list is allowed, whatever Dask's types say.
    node = _Scheduler(host=hosts, dashboard=False, security=_security(tls))
    await node
    try:
        yield {ip: each.contact_address for ip, each in zip(ips, node.listeners, strict=True)}
    finally:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(node.close(), CLOSE_TIME_LIMIT_S)


def worker(scheduler_address: str, ip: str, tls: Tls) -> distributed.Worker:
    """It gets no tasks, so it needs no limit on memory and nowhere to spill."""
    _configure()
    return _Worker(
        scheduler_address,
        host=_any_port(ip),
        security=_security(tls),
        dashboard=False,
        nthreads=1,
        memory_limit=0,
        death_timeout=2 * CONNECT_TIME_LIMIT_S,
    )


class Connection:
    """What presmoke asks of a Dask client."""

    def __init__(self, client: distributed.Client) -> None:
        self._client = client

    async def workers(self) -> list[str]:
        assert self._client.scheduler is not None
        return sorted((await self._client.scheduler.identity())["workers"])

    async def hostname(self, worker: str) -> str:
        return str(await self.call(worker, socket.gethostname))

    async def call(self, worker: str, function: Callable[..., Any], *arguments: object) -> Any:
        return (await self._client.run(function, *arguments, workers=[worker]))[worker]

    async def place(self, worker: str, key: str) -> Callable[[], None]:
        """Put `key` in the worker's memory, until the result is called or this client is gone."""
        futures = await self._client.scatter({key: True}, workers=[worker], direct=False)
        release: Callable[[], None] = futures[key].release
        return release


@asynccontextmanager
async def connection(address: str, tls: Tls | None) -> AsyncIterator[Connection]:
    # Only plain calls cross, so the versions of numpy and the like do not matter.
    warnings.filterwarnings("ignore", module="distributed")
    try:
        client = distributed.Client(
            address,
            security=_security(tls),
            asynchronous=True,
            set_as_default=False,
            name="presmoke",
            timeout=CONNECT_TIME_LIMIT_S,
        )
    except ssl.SSLError as error:
        raise PresmokeError(f"cannot use --tls-ca, --tls-cert and --tls-key: {error}") from None
    try:
        try:
            await client
        except Exception as error:
            cause = error.__cause__ or error
            raise PresmokeError(f"cannot join the Dask cluster at {address}: {cause}") from None
        yield Connection(client)
    finally:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(client.close(), CLOSE_TIME_LIMIT_S)


def _configure() -> None:
    dask.config.update_defaults(_DEFAULTS)
    dask.config.set(_NO_ROUTES)


def _any_port(ip: str) -> str:
    return f"tls://{unparse_host_port(ip)}:0"


def _security(tls: Tls | None) -> distributed.Security:
    if tls is None:
        return distributed.Security(require_encryption=False)
    roles = ("client", "scheduler", "worker")
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=tls.authority,
        **{f"tls_{role}_cert": tls.certificate for role in roles},
        **{f"tls_{role}_key": tls.key for role in roles},
    )
