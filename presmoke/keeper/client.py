"""The caller's side of the keepers."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from presmoke.keeper import protocol, tree
from presmoke.keeper.orphans import JobRecord, Orphans
from presmoke.keeper.protocol import Job, Outcome

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_FORK_SERVER = (
    "sys.path += sys.argv[2:]; from presmoke.keeper.fork_server import main; main(int(sys.argv[1]))"
)
OVERDUE_S = protocol.GRACE_S + protocol.STUCK_AFTER_S + 5
"""A keeper that takes this much longer than its job may has itself been stopped, or is hung."""
LOST = Outcome("broken", problem="its keeper was killed", lost_keeper=True)


class Keeper:
    """One keeper, which runs one job at a time."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.pid: int | None = None
        self.outlasts_a_stop = False

    def read(self) -> Outcome | None:
        """Call when the channel is readable. None while the job is still going."""
        message, _ = protocol.receive(self.channel)
        if isinstance(message, int):
            self.pid = message
            return None
        return LOST if message is None else Outcome(*message)

    def stop(self, at_once: bool) -> None:
        with suppress(OSError):
            if self.pid is not None:
                os.kill(self.pid, signal.SIGCONT)  # Its command may have stopped it.
            protocol.send(self.channel, protocol.KILL if at_once else protocol.STOP)

    def kill(self) -> None:
        if self.pid is not None:
            with suppress(OSError):
                os.kill(self.pid, signal.SIGKILL)


class Keepers:
    """Hands jobs to idle keepers, and has more forked as needed. Safe across threads."""

    def __init__(self, by_fork: bool = False) -> None:
        """`by_fork` saves starting an interpreter. It suits a small, single-threaded caller."""
        self._lock = threading.RLock()
        self._idle: list[Keeper] = []
        self._busy: set[Keeper] = set()
        start = _fork_the_fork_server if by_fork else _start_fork_server
        self._fork_server: subprocess.Popen[bytes] | _Forked
        self._fork_server, self._fork_server_channel = start()
        self._lost_a_fork_server = False
        self._adopts_orphans = False
        self._record = JobRecord(())

    def __enter__(self) -> "Keepers":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def adopt_orphans(self) -> None:
        """Stand in for the fork server if that is killed. For a process without other children."""
        tree.adopt_orphans()
        self._adopts_orphans = True

    def take_over(self, records: Path) -> list[str]:
        """End the jobs of an earlier user of this file that outlived all their cleaners.

        Returns the names of their processes. Later jobs are marked, so that the next user can do
        the same, also for a job that holds no lock.
        """
        orphans = Orphans()
        with suppress(OSError), open(records, "a+b") as file:
            orphans.clear([file.fileno()])
            self._record = JobRecord([file.fileno()])
            self._record.begin({})
        return orphans.pop_ended()

    def start_spare_keepers(self, count: int) -> None:
        """Have keepers forked now, while the caller is busy with something else."""
        with self._lock:
            for _ in range(count - len(self._idle)):
                self._idle.insert(0, self._fork_keeper())

    def remove_at_exit(self, directory: Path) -> None:
        """Have it removed when all jobs have ended, even if the caller is killed."""
        with self._lock, suppress(OSError):
            protocol.send(self._fork_server_channel, (protocol.REMOVE, str(directory)))

    def dismiss_idle(self) -> None:
        """They end while the caller goes on, so that `close` need not wait for them."""
        with self._lock:
            while self._idle:
                self._idle.pop().channel.close()

    def start(self, job: Job, locks: Sequence[int] = ()) -> Keeper:
        """The keeper holds copies of the `locks` descriptors until the job's tree is gone."""
        job = job._replace(env=self._record.marked(job.env))
        with self._lock:
            while True:
                is_new = not self._idle
                keeper = self._fork_keeper() if is_new else self._idle.pop()
                try:
                    protocol.send(keeper.channel, tuple(job), locks)
                except OSError:
                    if not is_new:
                        keeper.channel.close()
                        continue
                keeper.outlasts_a_stop = job.outlasts_a_stop
                self._busy.add(keeper)
                return keeper

    def finish(self, keeper: Keeper, outcome: Outcome) -> None:
        with self._lock:
            self._busy.discard(keeper)
            if outcome is not LOST and not outcome.stuck:
                self._idle.append(keeper)
                return
            keeper.channel.close()
            if self._has_orphans():
                keepers = {other.pid for other in (*self._idle, *self._busy)}
                tree.kill_orphans(spared={self._fork_server.pid, *keepers})

    def capture(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        timeout: float,
        masks_secrets: bool = True,
    ) -> tuple[bytes, Outcome]:
        """Run a short command, wait for it, and return its output."""
        job = Job(argv, dict(environ), "/", timeout, grace=0, masks_secrets=masks_secrets)
        keeper = self.start(job)
        waiting = select.poll()
        waiting.register(keeper.channel, select.POLLIN)
        outcome = None
        while outcome is None:
            if not waiting.poll(min(timeout + OVERDUE_S, 86400) * 1000):
                keeper.kill()
            outcome = keeper.read()
        self.finish(keeper, outcome)
        return outcome.captured, outcome

    def stop_all(self, at_once: bool) -> None:
        with self._lock:
            for keeper in self._busy:
                if at_once or not keeper.outlasts_a_stop:
                    keeper.stop(at_once)

    def close(self) -> None:
        """Returns when the keepers, and all that they started, are gone."""
        with self._lock:
            for keeper in (*self._idle, *self._busy):
                keeper.channel.close()
            self._idle.clear()
            self._busy.clear()
            self._fork_server_channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._fork_server.wait(OVERDUE_S)
        if self._has_orphans():
            tree.kill_orphans(spared=())
        record, self._record = self._record, JobRecord(())
        record.close(is_over=self._fork_server.returncode is not None)

    def _has_orphans(self) -> bool:
        return self._adopts_orphans and (self._lost_a_fork_server or bool(self._fork_server.poll()))

    def _fork_keeper(self) -> Keeper:
        if self._fork_server.poll() is not None:
            self._lost_a_fork_server = True
            self._fork_server_channel.close()
            self._fork_server, self._fork_server_channel = _start_fork_server()
        ours, theirs = socket.socketpair()
        # If the fork server dies just now, the closed socket reports a lost keeper.
        with theirs, suppress(OSError):
            protocol.send(self._fork_server_channel, protocol.FORK, [theirs.fileno()])
        return Keeper(ours)


def python_command(code: str, *options: str) -> list[str]:
    """Run `code` with this presmoke. A checkout may hold another package of that name."""
    code = f"import sys; sys.path.append({_PACKAGE_PARENT!a}); {code}"
    return [sys.executable, "-I", "-X", f"utf8={sys.flags.utf8_mode}", *options, "-c", code]


def _site_dirs() -> list[str]:
    """Where `regex` is, since the fork server starts without site-packages."""
    spec = find_spec("regex")
    return [str(Path(spec.origin).parents[1])] if spec and spec.origin else []


def _start_fork_server() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """In a session of its own, so that a kill of our process group spares the cleaners."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [*python_command(_FORK_SERVER, "-S"), str(theirs.fileno()), *_site_dirs()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, ours


class _Forked:
    """As much of Popen as Keepers uses, for a child that was forked."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:
                self.returncode = 0
        return self.returncode

    def wait(self, timeout: float) -> None:
        give_up = time.monotonic() + timeout
        while self.poll() is None and time.monotonic() < give_up:
            time.sleep(0.001)


def _fork_the_fork_server() -> tuple[_Forked, socket.socket]:
    """The child gives up all that `_start_fork_server` would not have passed on."""
    ours, theirs = socket.socketpair()
    with theirs:
        if pid := os.fork():
            return _Forked(pid), ours
        try:
            os.setsid()
            ours.close()
            nothing = os.open(os.devnull, os.O_RDWR)
            for descriptor in range(3):
                os.dup2(nothing, descriptor)
            inherited = set(map(int, os.listdir("/proc/self/fd")))
            for descriptor in inherited - {0, 1, 2, theirs.fileno()}:
                with suppress(OSError):
                    os.close(descriptor)
            from presmoke.keeper.fork_server import main

            os.chdir("/")
            main(theirs.fileno())
        finally:
            os._exit(1)
