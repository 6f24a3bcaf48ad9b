"""Run keeper jobs from the event loop."""

from collections.abc import Sequence

from presmoke.keeper.client import OVERDUE_S, Keepers
from presmoke.keeper.protocol import Job, Outcome


class Jobs:
    def __init__(self, keepers: Keepers) -> None:
        self._keepers = keepers
        self.aborted = self._is_hurried = False

    def abort(self, at_once: bool) -> None:
        """End the running jobs, and start no more."""
        self.aborted = True
        self._is_hurried |= at_once
        self._keepers.stop_all(at_once)

    async def run(self, job: Job, locks: Sequence[int] = ()) -> Outcome:
        """The keeper holds the `locks` descriptors until the job's processes are gone."""
        import asyncio  # `presmoke exec` has a Jobs, but no event loop.

        if self._is_hurried or (self.aborted and not job.outlasts_a_stop):
            return Outcome("interrupted")
        loop = asyncio.get_running_loop()
        keeper = self._keepers.start(job, locks)
        channel = keeper.channel.fileno()
        ended: asyncio.Future[Outcome] = loop.create_future()
        deadline = loop.time() + job.timeout
        watchdog = loop.call_at(deadline + OVERDUE_S, keeper.kill)

        def read() -> None:
            nonlocal watchdog
            watchdog.cancel()
            if (outcome := keeper.read()) is None:
                watchdog = loop.call_at(max(deadline, loop.time()) + OVERDUE_S, keeper.kill)
                return
            loop.remove_reader(channel)
            self._keepers.finish(keeper, outcome)
            ended.set_result(outcome)

        loop.add_reader(channel, read)
        return await asyncio.shield(ended)
