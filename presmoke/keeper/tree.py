"""Find and end the descendants of this process."""

import ctypes
import os
import signal
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from presmoke.keeper.protocol import STUCK_AFTER_S

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    state: str
    session: int
    started: int
    """In clock ticks since boot. With the pid, it tells a process from any later one."""

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none can slip away."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def read_process(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(1024).decode(errors="replace").rpartition(") ")
        state, parent, _, session, *rest = tail.split()
        name = head.partition("(")[2]
        return Process(pid, name, int(parent), state, int(session), int(rest[15]))
    except (OSError, ValueError):
        return None


def all_processes() -> list[Process]:
    pids = map(int, filter(str.isdecimal, os.listdir("/proc")))
    return list(filter(None, map(read_process, pids)))


def descendants(spared: Container[object] = ()) -> list[Process]:
    """All but the `spared` processes and what lies below them."""
    return below([os.getpid()], (each for each in all_processes() if each.pid not in spared))


def below(pids: Iterable[int], processes: Iterable[Process]) -> list[Process]:
    """Those of the `processes` that descend from one of the `pids`."""
    children: dict[int, list[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    found: list[Process] = []
    parents = list(pids)
    while parents:
        next_level = children.pop(parents.pop(), [])
        found += next_level
        parents += (child.pid for child in next_level)
    return found


def signal_all(processes: Iterable[Process], *signals: signal.Signals) -> None:
    for process in processes:
        for number in signals:
            with suppress(OSError):
                os.kill(process.pid, number)


def kill_orphans(spared: Container[object]) -> None:
    """Kill and reap what a dead keeper left to this process."""
    give_up = time.monotonic() + STUCK_AFTER_S
    while (orphans := descendants(spared)) and time.monotonic() < give_up:
        signal_all(orphans, signal.SIGKILL)
        time.sleep(0.01)
        for orphan in orphans:
            with suppress(ChildProcessError):
                os.waitpid(orphan.pid, os.WNOHANG)
