"""The child process: read one job, do it, and say how it ended."""

import asyncio
import os
import sys
import threading

import msgspec

from presmoke.cloud.progress import Progress
from presmoke.cloud.transfer.failure import explain
from presmoke.cloud.transfer.job import Ended, Job, Send
from presmoke.cloud.transfer.receive import receive
from presmoke.cloud.transfer.send import send
from presmoke.cloud.transfer.store import open_store


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    asyncio.run(_work(job))


async def _work(job: Job) -> None:
    secrets = set(job.access.secrets)
    directory = os.fsdecode(job.task.directory)
    try:
        store = open_store(job, secrets)
        if isinstance(job.task, Send):
            await send(store, directory, job.task.tags, _tell)
        else:
            await receive(store, directory, _tell)
    except Exception as error:
        _tell(Ended(explain(error, secrets)))
    else:
        _tell(Ended())
    os._exit(0)  # without waiting for requests that are still under way


def _tell(notice: Progress | Ended) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(notice) + b"\n")
    sys.stdout.buffer.flush()


def _end_with_supervisor() -> None:
    """Our input closes when the supervisor ends, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
