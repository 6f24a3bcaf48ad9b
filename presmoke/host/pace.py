"""Start processes no faster than the CPUs can take them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable

STARTS_PER_CPU = 3
START_S = 0.05
"""A job that lasts longer is past its start, and holds up no other."""
LULL_S = 0.008
"""If no job ends for this long, none of them is a short one that is worth waiting for."""

Start = Callable[[], bool]
"""Returns whether the job is now running."""


class Pace:
    """Dozens of short jobs at once evict each other from the caches, and all end later."""

    def __init__(self, cpus: int) -> None:
        self._limit = STARTS_PER_CPU * cpus
        self._starting: dict[Hashable, float] = {}
        """The time at which each stops counting, earliest first."""
        self._waiting: deque[tuple[Hashable, Start]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._is_lull = False

    def start_now(self, job: Hashable, start: Start) -> None:
        if start():
            self._starting[job] = time.monotonic() + START_S

    def start_in_turn(self, job: Hashable, start: Start) -> None:
        self._waiting.append((job, start))
        self._start_waiting()

    def note_end(self, job: Hashable) -> None:
        self._is_lull = False
        self._starting.pop(job, None)
        self._start_waiting()

    def _start_waiting(self) -> None:
        while self._waiting and self._has_room():
            self.start_now(*self._waiting.popleft())
        if self._waiting and self._timer is None:
            self._is_lull = True
            self._timer = asyncio.get_running_loop().call_later(LULL_S, self._look_again)

    def _has_room(self) -> bool:
        while len(self._starting) >= self._limit:
            oldest = next(iter(self._starting))
            if time.monotonic() < self._starting[oldest]:
                return False
            del self._starting[oldest]
        return True

    def _look_again(self) -> None:
        self._timer = None
        if self._is_lull:
            self._starting.clear()
        self._start_waiting()
