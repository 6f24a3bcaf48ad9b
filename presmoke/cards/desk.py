"""Grant cards to the leases of one run, in fair competition with every other run on the host."""

import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from presmoke.cards.lock_dir import LockDir, user_name
from presmoke.cards.locks import Holder, SharedLock
from presmoke.cards.ports import Ports, take_ports
from presmoke.model.card import Card
from presmoke.util.files import name_for
from presmoke.util.text import one_line

POLL_INTERVAL_S = 0.02


class _Request(Struct):
    choices: Sequence[Sequence[SharedLock]]
    label: str
    is_alone: bool = False
    seen_free: set[SharedLock] = set()

    @property
    def awaited(self) -> set[SharedLock]:
        return {lock for choice in self.choices for lock in choice} - self.seen_free


class Lease(Struct):
    id: int
    locks: list[SharedLock]
    cards: tuple[int, ...]
    ports: Ports | None = None
    follows_another_run: bool = False
    """Someone else held one of its locks since this run last did."""
    ended_orphans: tuple[str, ...] = ()
    """The processes of a killed run that had to be ended first."""
    was_killed: bool = False
    was_busy: bool = False

    def note_ending(self, was_killed: bool, was_busy: bool) -> None:
        """Say how a process on the cards ended, which decides whether they rest on release."""
        self.was_killed |= was_killed
        self.was_busy |= was_busy

    @property
    def port_variables(self) -> dict[str, str]:
        return self.ports.variables if self.ports else {}

    @property
    def descriptors(self) -> list[int]:
        return [descriptor for lock in self.locks for descriptor in lock.descriptors]


class LeaseDesk:
    """Requests wait here until `poll` can grant them, all or nothing, in order of arrival.

    A request for several cards lets others pass while it could not start anyway. Once each card
    of one of its choices has come free at some time, it keeps that choice from everyone else
    until it has it whole. Only one run does that at a time, so two cannot block each other.
    """

    def __init__(
        self, lock_dir: LockDir, cards: Sequence[Card], project: Path, slots_per_card: int = 1
    ) -> None:
        self._lock_dir = lock_dir
        self._slots_per_card = slots_per_card
        where = f"on {socket.gethostname()} in {project}"
        self._who = one_line(f"pid {os.getpid()} of {user_name()} {where}")
        self._cards = {card.id: SharedLock(lock_dir, card.lock_names) for card in cards}
        self._card_of = {lock: card_id for card_id, lock in self._cards.items()}
        self._paths: dict[str, SharedLock] = {}
        self._gathering = SharedLock(lock_dir, ["gathering"], ends_orphans=False)
        self._requests: dict[int, _Request] = {}
        self._queued: set[SharedLock] = set()
        self._unshared: set[SharedLock] = set()
        self.leases: dict[int, Lease] = {}
        for lock in self._cards.values():
            lock.check()

    def request_cards(
        self, lease: int, choices: Sequence[Sequence[int]], label: str, is_alone: bool = False
    ) -> None:
        """Ask for one of the choices. With `is_alone`, no other lease of this run shares it."""
        locks = [[self._cards[card] for card in choice] for choice in choices]
        self._requests[lease] = _Request(locks, label, is_alone)

    def request_paths(self, lease: int, paths: Sequence[str], label: str) -> None:
        for path in set(paths) - self._paths.keys():
            self._paths[path] = SharedLock(self._lock_dir, [f"path-{name_for(path)}"])
        locks = [self._paths[path] for path in sorted(set(paths))]
        self._requests[lease] = _Request([locks], label)

    def release(self, lease: int) -> None:
        """End a lease or withdraw a request."""
        self._requests.pop(lease, None)
        if held := self.leases.pop(lease, None):
            self._unshared.difference_update(held.locks)
            for lock in held.locks:
                lock.give_back()

    def close(self) -> None:
        for lease in [*self._requests, *self.leases]:
            self.release(lease)
        self.poll()

    @property
    def is_waiting(self) -> bool:
        """Whether a request is open. Poll soon then: nothing tells us when another run lets go."""
        return bool(self._requests)

    def poll(self) -> list[Lease]:
        """Grant what can be granted. Returns the new leases."""
        granted = []
        reserved: set[SharedLock] = set()
        queued: set[SharedLock] = set()
        for lease, request in list(self._requests.items()):
            choice, taken = self._take_one_of(request, reserved)
            for lock in taken.difference(choice):
                lock.give_back()
            if choice:
                self.leases[lease] = self._grant(lease, list(choice))
                granted.append(self.leases[lease])
                continue
            request.seen_free.update(taken)
            in_reach = [each for each in request.choices if request.seen_free.issuperset(each)]
            if not in_reach:
                queued |= {lock for lock in request.awaited if not lock.users}
            elif not reserved and (self._gathering.users or self._gathering.take()):
                reserved.update(max(in_reach, key=lambda each: len(taken.intersection(each))))
        if self._gathering.users and not reserved:
            self._gathering.give_back()
        self._stand_in_queues(queued | reserved)
        return granted

    def obstacles(self) -> Iterator[tuple[str, Holder]]:
        """What the waiting requests want that other runs hold, and who those are."""
        names = {lock: f"card {card_id}" for card_id, lock in self._cards.items()}
        names.update({lock: path for path, lock in self._paths.items()})
        wanted = {lock for request in self._requests.values() for lock in request.awaited}
        for lock, name in names.items():
            if lock in wanted and not lock.users and (holder := lock.holder).who != self._who:
                yield name, holder

    def _take_one_of(
        self, request: _Request, reserved: set[SharedLock]
    ) -> tuple[Sequence[SharedLock], set[SharedLock]]:
        """The first choice that is free, if any, and all locks that were taken in finding it."""
        taken, refused = set[SharedLock](), set(reserved)
        for choice in request.choices:
            for lock in choice:
                if lock not in taken and lock not in refused:
                    (taken if self._take(lock, request.is_alone) else refused).add(lock)
            if taken.issuperset(choice):
                return choice, taken
        return (), taken

    def _take(self, lock: SharedLock, is_alone: bool) -> bool:
        if lock not in self._card_of:
            # One of our groups may wait for another, so it must not queue behind a third party.
            return lock.take(in_turn=not lock.users)
        slots = 1 if is_alone or lock in self._unshared else self._slots_per_card
        return lock.users < slots and lock.take()

    def _grant(self, number: int, locks: list[SharedLock]) -> Lease:
        request = self._requests.pop(number)
        before = [lock.sign(self._who, request.label) for lock in locks]
        cards = tuple(sorted(self._card_of[lock] for lock in locks if lock in self._card_of))
        lease = Lease(number, locks, cards)
        self._unshared.update(locks if request.is_alone else ())
        lease.follows_another_run = not all(who.startswith(self._who) for who in before)
        lease.ended_orphans = tuple(name for lock in locks for name in lock.orphans.pop_ended())
        if cards and (taken := take_ports(self._lock_dir, for_hccl=len(cards) > 1)):
            lock, lease.ports = taken
            lease.locks.append(lock)
        return lease

    def _stand_in_queues(self, locks: set[SharedLock]) -> None:
        for lock in self._queued - locks:
            lock.leave_queue()
        for lock in locks:
            lock.queue()
        self._queued = locks
