"""Start processes no faster than the CPUs can take them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable

STARTS_PER_CPU = 3
START_S = 0.05
"""A job that lasts longer is past its start, and holds up no other."""

Start = Callable[[], bool]
"""Returns whether the job is now running."""


class Pace:
    """Dozens of jobs that start together evict each other from the caches, and all end later."""

    def __init__(self, cpus: int) -> None:
        self._limit = STARTS_PER_CPU * cpus
        self._starting: dict[Hashable, float] = {}
        """The time at which each stops counting, earliest first."""
        self._waiting: deque[tuple[Hashable, Start]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def start_now(self, job: Hashable, start: Start) -> None:
        if start():
            self._starting[job] = time.monotonic() + START_S

    def start_in_turn(self, job: Hashable, start: Start) -> None:
        self._waiting.append((job, start))
        self._start_waiting()

    def note_end(self, job: Hashable) -> None:
        self._starting.pop(job, None)
        self._start_waiting()

    def _start_waiting(self) -> None:
        while self._waiting:
            if len(self._starting) < self._limit:
                self.start_now(*self._waiting.popleft())
                continue
            oldest = next(iter(self._starting))
            if (left := self._starting[oldest] - time.monotonic()) > 0:
                self._timer = self._timer or asyncio.get_running_loop().call_later(left, self._wake)
                return
            del self._starting[oldest]

    def _wake(self) -> None:
        self._timer = None
        self._start_waiting()
