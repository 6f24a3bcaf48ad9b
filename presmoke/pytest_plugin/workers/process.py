"""A worker's process. A keeper starts it and not execnet, so that nothing of it can stay behind."""

import math
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import execnet

from presmoke.keeper.client import Keepers
from presmoke.keeper.protocol import GRACE_S, Job, Outcome
from presmoke.pytest_plugin import internals

# A keeper gives its command no pipes, so execnet talks through two FIFOs.
_OPEN_FIFOS = """
import os, sys
for number, flags in ((1, os.O_WRONLY), (0, os.O_RDONLY)):
    descriptor = os.open(sys.argv.pop(), flags)
    os.dup2(descriptor, number)
    os.close(descriptor)
"""


class WorkerProcess:
    """Calls `on_connected` if it comes up, and `on_ended` once its whole tree is gone.

    Both are called from other threads, and `on_ended` after the last message has been delivered.
    """

    def __init__(
        self,
        keepers: Keepers,
        name: str,
        directory: Path,
        environ: Mapping[str, str],
        locks: Sequence[int],
        on_connected: Callable[[execnet.Gateway], object],
        on_ended: Callable[[Outcome], object],
    ) -> None:
        self._keepers = keepers
        self._gateway: execnet.Gateway | None = None
        self.pid: int | None = None
        orders, events = directory / "orders", directory / "events"
        os.mkfifo(orders, 0o600)
        os.mkfifo(events, 0o600)
        # They stand in for the worker's ends until it has opened those, or never will.
        self._stand_ins = [os.open(orders, os.O_RDONLY | os.O_NONBLOCK), os.open(events, os.O_RDWR)]
        self._pipes = internals.Pipes(orders.open("wb"), events.open("rb"))

        argv = [sys.executable, "-u", "-c", _OPEN_FIFOS + internals.BOOTSTRAP_LINE]
        job = Job([*argv, str(orders), str(events)], dict(environ), os.getcwd(), math.inf)
        self._keeper = keepers.start(job, locks)
        self._connecting = _in_background(lambda: self._connect(name, on_connected))
        _in_background(lambda: on_ended(self._wait()))

    def send_signal(self, number: int) -> None:
        if self.pid is not None:
            with suppress(OSError):
                os.kill(self.pid, number)

    def hang_up(self) -> None:
        """An idle worker exits on this."""
        with suppress(OSError):
            self._pipes.close_write()

    def end(self, at_once: bool) -> None:
        self._keeper.stop(at_once)

    def _connect(self, name: str, on_connected: Callable[[execnet.Gateway], object]) -> None:
        with suppress(EOFError, OSError):  # Its keeper tells why.
            self._gateway = gateway = self._pipes.connect(name)
            self._close_stand_ins()
            self.pid = internals.remote_pid(gateway)
            on_connected(gateway)

    def _wait(self) -> Outcome:
        while (outcome := self._keeper.read()) is None:
            pass
        self.pid = None
        self._close_stand_ins()
        self._connecting.join(GRACE_S)
        if self._gateway is not None:
            self._gateway.join(GRACE_S if outcome.stuck else None)
        self.hang_up()
        if not outcome.stuck:
            self._pipes.close_read()
        return outcome

    def release_keeper(self, outcome: Outcome) -> None:
        """From now on, `end` would hit the keeper's next job."""
        self._keepers.finish(self._keeper, outcome)

    def _close_stand_ins(self) -> None:
        with suppress(IndexError):
            while True:
                os.close(self._stand_ins.pop())


def _in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
