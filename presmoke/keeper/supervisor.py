"""Wait for one command, and see its whole process tree to the end."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable

from presmoke.keeper import protocol, tree
from presmoke.keeper.orphans import JobRecord
from presmoke.keeper.protocol import Job
from presmoke.keeper.shared_memory import LOOK_INTERVAL_S, Segments

MAX_LEFTOVERS_NAMED = 20
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def catch_signals() -> None:
    """Make the signals that a keeper acts on reach `signal_pipe`. A forked process inherits it."""
    for number in (signal.SIGCHLD, *ENDING_SIGNALS):
        signal.signal(number, lambda *_: None)


def signal_pipe() -> int:
    """A descriptor from which the numbers of caught signals can be read."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    if (inherited := signal.set_wakeup_fd(writable, warn_on_full_buffer=False)) >= 0:
        os.close(inherited)
    return readable


class Supervisor:
    """What every keeper does once its command has started. A subclass starts the command."""

    def __init__(self, job: Job, channel: socket.socket, signals: int, record: JobRecord) -> None:
        self._job = job
        self._record = record
        self._segments = Segments()
        self._channel = channel
        self._signals = signals
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], object]] = {}
        self._watch(channel.fileno(), self._read_order)
        self._watch(signals, self._read_signals)
        self._pid = 0
        self._rc: int | None = None
        self._has_children = True
        self._cpu_s = 0.0
        self._peak_memory_kb = 0
        self._stop: str | None = None
        self._killed_by: str | None = None

    def _watch(self, descriptor: int, read: Callable[[], object]) -> None:
        self._readers[descriptor] = read
        self._poll.register(descriptor, select.POLLIN)

    def _wait_for_command(self) -> tuple[str, str | None]:
        """How the command itself ended, and what broke if anything did."""

        def is_over() -> bool:
            return self._rc is not None or self._stop is not None

        deadline = time.monotonic() + self._job.timeout
        while True:
            self._wait(min(deadline - time.monotonic(), LOOK_INTERVAL_S), is_over)
            if is_over() or time.monotonic() >= deadline:
                break
            self._segments.look_if_changed()
        if self._rc is not None:
            return "exited", None
        if self._killed_by:
            return "broken", f"its keeper got {self._killed_by}"
        return "interrupted" if self._stop else "timed_out", None

    def _end_tree(self, ending: str) -> tuple[str, ...]:
        """Returns the processes that had to be ended after the command exited by itself."""
        has_exited = ending == "exited"
        if has_exited:
            self._wait(protocol.LINGER_S, self._is_over_or_hurried)
        had_to_end = self._has_children
        ended = self._end_processes(ending) if had_to_end else []
        self._record.close(is_over=not self._has_children)
        died_of_signal = has_exited and (self._rc or 0) > 128
        if died_of_signal or had_to_end:
            self._segments.clean_up(names_unseen=died_of_signal)
        return tuple(map(str, ended[:MAX_LEFTOVERS_NAMED])) if has_exited else ()

    def _end_processes(self, ending: str) -> list[tree.Process]:
        alive = [process for process in tree.descendants() if not process.is_zombie]
        self._segments.look(alive)
        # A stopped process sees SIGTERM only once it is continued.
        others = [process for process in alive if process.name != self._job.dump_program]
        tree.signal_all(others, signal.SIGTERM, signal.SIGCONT)
        self._give_grace(ending)
        give_up = time.monotonic() + protocol.STUCK_AFTER_S
        while self._has_children and time.monotonic() < give_up:
            tree.signal_all(tree.descendants(), signal.SIGKILL)
            self._wait(0.05, lambda: not self._has_children)
        return alive

    def _give_grace(self, ending: str) -> None:
        """Wait between SIGTERM and SIGKILL."""
        self._wait(self._job.grace, self._is_over_or_hurried)

    def _is_over_or_hurried(self) -> bool:
        return not self._has_children or self._stop == protocol.KILL

    def _wait(self, seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not is_over():
            left = deadline - time.monotonic()
            for descriptor, _ in self._poll.poll(min(max(left, 0), 3600) * 1000):
                self._readers[descriptor]()
            if left <= 0:
                return

    def _read_order(self) -> None:
        order, _ = protocol.receive(self._channel)
        if order is None:
            self._poll.unregister(self._channel)
        if self._stop != protocol.KILL:
            self._stop = order or protocol.STOP

    def _read_signals(self) -> None:
        for number in os.read(self._signals, 4096):
            if number in ENDING_SIGNALS:
                self._killed_by = signal.Signals(number).name
                self._stop = self._stop or protocol.STOP
        try:
            while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = reaped
                self._cpu_s += usage.ru_utime + usage.ru_stime
                self._peak_memory_kb = max(self._peak_memory_kb, usage.ru_maxrss)
                if pid == self._pid:
                    code = os.waitstatus_to_exitcode(status)
                    self._rc = code if code >= 0 else 128 - code
        except ChildProcessError:
            self._has_children = False
