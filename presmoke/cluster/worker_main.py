"""The program of a worker that we start. `process.py` is the other end of its pipes."""

import asyncio
import logging
import os
import signal
import sys
from typing import NamedTuple

import msgspec

from presmoke.bootstrap import extras
from presmoke.cluster.target import Tls
from presmoke.keeper.client import OVERDUE_S
from presmoke.util.errors import PresmokeError

LOOPBACK = "127.0.0.1"
MARK = "presmoke worker: "


class WorkerConfig(NamedTuple):
    scheduler: str
    tls: Tls


def main(over_ssh: bool) -> None:
    logging.disable()
    try:
        extras.require("cluster")
    except PresmokeError as error:
        sys.exit(str(error))
    their_ip = our_ip = LOOPBACK
    if over_ssh:
        their_ip, _, our_ip, _ = os.environ["SSH_CONNECTION"].split()
    print(MARK + their_ip, flush=True)
    asyncio.run(_serve(our_ip))


async def _serve(ip: str) -> None:
    from presmoke.cluster import nodes, remote_host

    if not (line := sys.stdin.buffer.readline()):
        return
    config = msgspec.json.decode(line, type=WorkerConfig)
    worker = nodes.worker(config.scheduler, ip, config.tls)

    async def work() -> None:
        await worker
        print(MARK + worker.address, flush=True)
        await worker.finished()  # type: ignore[no-untyped-call]

    working = asyncio.create_task(work())
    asyncio.get_running_loop().add_reader(sys.stdin, working.cancel)
    await asyncio.wait([working])
    asyncio.get_running_loop().remove_reader(sys.stdin)
    signal.alarm(2 * int(OVERDUE_S))  # Whatever hangs below, this process ends.
    await remote_host.close_all()
    await worker.close()
    if not working.cancelled() and (error := working.exception()):
        sys.exit(str(error.__cause__ or error))
