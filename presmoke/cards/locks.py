"""A host-wide lock that several leases of one run can share, and that others can queue for."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from presmoke.cards.lock_dir import LockDir, read_note, write_note
from presmoke.keeper.orphans import Orphans, survivors
from presmoke.util.text import iso_time, one_line

# A waiter that was suspended must not keep a free card from everyone.
STALE_TURN_S = 3.0


class Holder(NamedTuple):
    """Who holds a lock, as the first line of its file says. Earlier releases wrote only `who`."""

    who: str
    purpose: str | None = None
    since: str | None = None
    """An ISO time."""

    def __str__(self) -> str:
        return f"{self.who} ({self.purpose}) since {self.since}" if self.since else self.who


class SharedLock:
    """Holds an flock on each of its files while it has users.

    A run that waits for it holds its *turn* file. Nobody takes the lock while another has the
    turn, so a run that takes it back at once after each release cannot starve the others.

    Nor is it taken while a stage that ran under it lives on after its keeper was killed.
    """

    def __init__(
        self, lock_dir: LockDir, names: Sequence[str], *, ends_orphans: bool = True
    ) -> None:
        self._lock_dir = lock_dir
        self._files = [f"{name}.lock" for name in names]
        self._turn_file = f"{names[0]}.turn"
        self._turn: int | None = None
        self._locks: list[int] = []
        self._claims: list[int] = []
        self._ends_orphans = ends_orphans
        self.orphans = Orphans()
        self.users = 0

    @property
    def descriptors(self) -> list[int]:
        """The lock is held for as long as any process has these open."""
        return [*self._locks, *self._claims]

    def check(self) -> None:
        """Raise now if the files cannot be used."""
        for name in (*self._files, self._turn_file):
            os.close(self._lock_dir.open(name))

    def take(self, *, in_turn: bool = True) -> bool:
        if in_turn and self._is_anothers_turn():
            return False
        try:
            if self.users or self._acquire():
                self.users += 1
        finally:
            if not self.users:
                self._close()
        return bool(self.users)

    def _acquire(self) -> bool:
        for name in self._files:
            if (descriptor := self._lock_dir.try_lock(name)) is None:
                return False
            self._locks.append(descriptor)
            if (claims := self._lock_dir.try_claim(name)) is None:
                return False
            self._claims += claims
        return not self._ends_orphans or self.orphans.clear(self._locks)

    def look_for_holder(self) -> Holder | None:
        """Who holds it now. It ends no orphans, provided the lock was made not to."""
        if not self.take(in_turn=False):
            return self.holder
        self.orphans.remaining = survivors(self._locks)
        self.give_back()
        return self.holder if self.orphans.remaining else None

    def give_back(self) -> None:
        self.users -= 1
        if not self.users:
            self._close()

    def sign(self, who: str, purpose: str) -> str:
        """Tell waiters who holds the lock. Returns who held it before."""
        before = read_note(self._locks[0])
        line = f"{who}\t{one_line(purpose)[:1000]}\t{iso_time(time.time())}"
        for descriptor in self._locks:
            with suppress(OSError):  # A file that we may only read locks just as well.
                write_note(descriptor, line)
        return before

    @property
    def holder(self) -> Holder:
        if left := self.orphans.remaining:
            return Holder(f"what a killed run left running: {', '.join(map(str, left))}")
        return Holder(*(self._lock_dir.read(self._files[0]) or "another run").split("\t")[:3])

    def queue(self) -> None:
        """Take the turn if it is free. Call it again and again while waiting."""
        if self._turn is None:
            self._turn = self._lock_dir.try_lock(self._turn_file)
        if self._turn is not None:
            with suppress(OSError):
                os.utime(self._turn)

    def leave_queue(self) -> None:
        if self._turn is not None:
            os.close(self._turn)
            self._turn = None

    def _is_anothers_turn(self) -> bool:
        if self._turn is not None:
            return False
        descriptor = self._lock_dir.try_lock(self._turn_file)
        if descriptor is not None:
            os.close(descriptor)
            return False
        try:
            waited_at = os.lstat(self._lock_dir.path / self._turn_file).st_mtime
        except FileNotFoundError:
            return False
        return time.time() - waited_at < STALE_TURN_S

    def _close(self) -> None:
        for descriptors in (self._claims, self._locks):
            while descriptors:
                os.close(descriptors.pop())
