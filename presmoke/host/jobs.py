"""Run keeper jobs from the event loop."""

import asyncio
import select
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from presmoke.host.pace import Pace
from presmoke.keeper.client import OVERDUE_S, Keeper, Keepers
from presmoke.keeper.protocol import Job, Outcome

WATCHDOG_INTERVAL_S = 1.0


class _Running(Struct):
    keeper: Keeper
    ended: asyncio.Future[Outcome]
    overdue_at: float


class Jobs:
    """One poll and one timer watch all keepers: those of asyncio cost as much as a short stage."""

    def __init__(self, keepers: Keepers, cpus: int) -> None:
        self._keepers = keepers
        self._pace = Pace(cpus)
        self._running: dict[int, _Running] = {}
        self._channels = select.epoll()
        self._watchdog: asyncio.TimerHandle
        self.aborted = False

    def abort(self, at_once: bool) -> None:
        """End the running jobs, and start no more."""
        self.aborted = True
        self._keepers.stop_all(at_once)

    async def run(self, job: Job, locks: Sequence[int] = ()) -> Outcome:
        """A job that holds a lock starts at once, since others may be waiting for that."""
        ended: asyncio.Future[Outcome] = asyncio.Future()
        schedule = self._pace.start_now if locks else self._pace.start_in_turn
        schedule(ended, partial(self._start, job, locks, ended))
        return await ended

    def _start(self, job: Job, locks: Sequence[int], ended: asyncio.Future[Outcome]) -> bool:
        if ended.cancelled():
            return False
        if self.aborted:
            ended.set_result(Outcome("interrupted"))
            return False
        try:
            keeper = self._keepers.start(job, locks)
        except Exception as error:  # It is this job's, whichever job made room for it.
            ended.set_exception(error)
            return False
        loop = ended.get_loop()
        if not self._running:
            loop.add_reader(self._channels, self._read)
            self._watchdog = loop.call_later(WATCHDOG_INTERVAL_S, self._kill_overdue)
        overdue_at = loop.time() + job.timeout + OVERDUE_S
        self._running[keeper.channel.fileno()] = _Running(keeper, ended, overdue_at)
        self._channels.register(keeper.channel, select.EPOLLIN)
        return True

    def _read(self) -> None:
        ended = []
        for descriptor, _ in self._channels.poll(0):
            running = self._running[descriptor]
            if (outcome := running.keeper.read()) is not None:
                self._channels.unregister(descriptor)
                del self._running[descriptor]
                self._keepers.finish(running.keeper, outcome)
                ended.append(running.ended)
                if not running.ended.cancelled():
                    running.ended.set_result(outcome)
        if not self._running:
            asyncio.get_running_loop().remove_reader(self._channels)
            self._watchdog.cancel()
        # Last, since a job that starts with none running sets up the reader and the watchdog.
        for job in ended:
            self._pace.note_end(job)

    def _kill_overdue(self) -> None:
        loop = asyncio.get_running_loop()
        for running in self._running.values():
            if loop.time() > running.overdue_at:
                running.keeper.kill()
        self._watchdog = loop.call_later(WATCHDOG_INTERVAL_S, self._kill_overdue)
