"""Transfer files side by side, and count them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from presmoke.cloud.progress import OnProgress, Progress

T = TypeVar("T")


class TransferCounter:
    """Each step is reported at once: the supervisor takes silence for a stalled store."""

    def __init__(self, sizes: list[int], report: OnProgress) -> None:
        self._now = Progress(files_total=len(sizes), bytes_total=sum(sizes))
        self._report = report
        self.add()

    def add(self, *, files: int = 0, size: int = 0) -> None:
        self._now.files_done += files
        self._now.bytes_done += size
        self._report(self._now)


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[None]], at_once: int) -> None:
    """Act on several items at a time, and stop at the first failure."""
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await act(item)

    await asyncio.gather(*(work() for _ in range(at_once)))
