"""Spread the reading of a large job over the CPUs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from presmoke.errors import PresmokeError

MAX_WORKERS = 4
ITEMS_PER_WORKER = 16
"""Fewer are read faster than a pool starts."""

T = TypeVar("T")
R = TypeVar("R")


def map_in_workers(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The results in the order of the items."""
    workers = min(MAX_WORKERS, len(os.sched_getaffinity(0)), len(items) // ITEMS_PER_WORKER)
    # A fork copies the locks that other threads hold.
    if workers < 2 or threading.active_count() > 1:
        yield from map(function, items)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(workers, get_context("fork"), initializer=_follow_parent)
    try:
        yield from pool.map(function, items, chunksize=4)
    except BrokenProcessPool:
        raise PresmokeError("a process of the analysis was killed; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
