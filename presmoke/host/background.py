"""What a host has under way."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

Work = Coroutine[Any, Any, None]


class Background:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._awaited: set[asyncio.Future[Any]] = set()

    def spawn(self, work: Work) -> asyncio.Task[None]:
        """For work that may be cancelled."""
        task = asyncio.create_task(work)
        self._awaited.add(task)
        task.add_done_callback(self._reap)
        return task

    def run(self, work: Work) -> None:
        """Run `work` at once, up to the first future that it has to wait for.

        A task would cost as much as a short stage, and Python has eager ones only from 3.12.
        Without one, `work` can neither be cancelled nor use what cancels, such as `wait_for`.
        """
        try:
            future = work.send(None)
        except StopIteration:
            return
        except Exception as error:
            self._on_error(error)
            return
        self._awaited.add(future)
        future.add_done_callback(lambda _: self._resume(work, future))

    async def finish(self) -> None:
        while self._awaited:
            await asyncio.wait(self._awaited)

    def _resume(self, work: Work, future: asyncio.Future[Any]) -> None:
        self._awaited.discard(future)
        if not future.cancelled():  # Only a loop that is closing cancels it.
            self.run(work)

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._awaited.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_error(error)
