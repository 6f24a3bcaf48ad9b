"""Spread the work on a large job over the CPUs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from presmoke.util.errors import PresmokeError

MAX_WORKERS = 4
RANKS_PER_WORKER = 16
"""Fewer are dealt with before a pool has started."""

R = TypeVar("R")

_tasks: Sequence[Callable[[], Any]] = ()
"""In a worker, which inherits them by the fork. Only results are pickled."""


@contextmanager
def running(tasks: Sequence[Callable[[], R]], ranks: int) -> Iterator[Iterator[R]]:
    """The tasks' results in order. In a large job, the caller may do other work meanwhile."""
    workers = min(MAX_WORKERS, len(os.sched_getaffinity(0)), ranks // RANKS_PER_WORKER)
    # A fork copies the locks that other threads hold.
    if workers < 2 or threading.active_count() > 1:
        yield (task() for task in tasks)
        return
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(min(workers, len(tasks)), get_context("fork"), _set_up, (tasks,))
    try:
        yield pool.map(_run, range(len(tasks)), chunksize=4)
    except BrokenProcessPool:
        raise PresmokeError("a process of the analysis was killed; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _set_up(tasks: Sequence[Callable[[], Any]]) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    global _tasks
    _tasks = tasks
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _run(index: int) -> Any:
    return _tasks[index]()
