"""The child process: take one job, send Progress, and at last send None or the error's text."""

import asyncio
import os
import sys
import threading
from multiprocessing.connection import Connection

from presmoke.cloud.transfer.failure import explain
from presmoke.cloud.transfer.receive import receive
from presmoke.cloud.transfer.send import send
from presmoke.cloud.transfer.store import open_store


def main() -> None:
    asyncio.run(_work(Connection(sys.stdin.fileno())))


async def _work(pipe: Connection) -> None:
    direction, directory, url, access, backoff = pipe.recv()
    # The pipe closes when the supervisor ends, even by SIGKILL.
    threading.Thread(target=lambda: (pipe.poll(None), os._exit(1)), daemon=True).start()
    secrets = set(access.secrets)
    try:
        store = open_store(url, access, backoff, secrets)
        await (send if direction == "uploading" else receive)(store, directory, pipe.send)
        pipe.send(None)
    except Exception as error:
        pipe.send(explain(error, secrets))
    os._exit(0)  # without waiting for requests that are still under way
