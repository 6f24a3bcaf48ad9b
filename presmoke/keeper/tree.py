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

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none can slip away."""
    if _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def descendants(spared: Container[object] = ()) -> list[Process]:
    """All but the `spared` processes and what lies below them."""
    children: dict[int, list[Process]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(1024).decode(errors="replace").rpartition(") ")
            state, parent = tail.split()[:2]
            process = Process(int(pid), head.partition("(")[2], int(parent), state)
            children.setdefault(process.parent, []).append(process)
    found: list[Process] = []
    parents = [os.getpid()]
    while parents:
        below = [child for child in children.pop(parents.pop(), ()) if child.pid not in spared]
        found += below
        parents += (child.pid for child in below)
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
