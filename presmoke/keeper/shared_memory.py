"""Remove the segments of /dev/shm that a killed job made, and had no chance to remove."""

import fcntl
import os
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress

from presmoke.keeper import tree

DIRECTORY = "/dev/shm"
LOOK_INTERVAL_S = 0.25
LOOK_PATIENCE_S = 2.0
MAX_NAMED = 20


class Segments:
    """A segment is the job's if it is new, the job had it mapped, and nobody has it any more."""

    def __init__(self) -> None:
        self._before = self._latest = _inodes()
        self._looks_due = 0
        self._mapped: set[int] = set()
        """The inodes of the segments that a process of the job was seen to map."""
        self._reader: threading.Thread | None = None
        self.removed: list[str] = []
        self.kept: list[str] = []

    def look_if_changed(self) -> None:
        """Call it while the job runs: a process that someone else kills shows nothing later."""
        inodes = _inodes()
        if inodes - self._latest:
            self._looks_due = 2  # A segment is made before it is mapped.
        self._latest = inodes
        if self._looks_due:
            self._looks_due -= 1
            self.look(tree.descendants())

    def look(self, processes: Sequence[tree.Process]) -> None:
        """A thread reads, since the maps of a process that is stuck in a driver can block."""
        if _inodes() and not (self._reader and self._reader.is_alive()):
            self._reader = threading.Thread(target=self._read_maps, args=[processes], daemon=True)
            self._reader.start()
            self._reader.join(LOOK_PATIENCE_S)

    def clean_up(self, names_unseen: bool) -> None:
        """Once the job's processes are gone. With `names_unseen`, some died before a look."""
        for entry in (each for each in _entries() if each.is_file(follow_symlinks=False)):
            inode, path = entry.inode(), entry.path
            is_new = inode not in self._before
            if inode in self._mapped:
                is_gone = is_new and _is_unused(path) and _remove(path)
                (self.removed if is_gone else self.kept).append(path)
            elif names_unseen and is_new and _is_unused(path):
                self.kept.append(path)

    def describe(self) -> str:
        """For the log."""
        removed = f"removed {_names(self.removed)}, which it had made. " if self.removed else ""
        return (removed + (describe_kept(self.kept) if self.kept else "")).strip()

    def _read_maps(self, processes: Sequence[tree.Process]) -> None:
        for process in processes:
            with suppress(OSError), open(f"/proc/{process.pid}/maps", "rb") as maps:
                lines = [line for line in maps if f" {DIRECTORY}/".encode() in line]
                self._mapped.update(int(line.split()[4]) for line in lines)


def describe_kept(paths: Sequence[str]) -> str:
    return f"it was killed, and may have left {_names(paths)}; that stays, as it may be another's"


def _names(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    return os.fsencode(", ".join(sorted(paths)[:MAX_NAMED])).decode(errors="replace") + more


def _entries() -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(DIRECTORY))
    except OSError:
        return []


def _inodes() -> set[int]:
    return set(map(os.DirEntry.inode, _entries()))


def _is_unused(path: str) -> bool:
    """Whether it is this user's, and no process of any user or container has it open or mapped."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # The kernel grants a write lease only then. Breaking it must not send a fatal signal.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        return os.fstat(descriptor).st_uid == os.geteuid()
    except OSError:
        return False
    finally:
        os.close(descriptor)


def _remove(path: str) -> bool:
    with suppress(OSError):
        os.unlink(path)
    return not os.path.lexists(path)
