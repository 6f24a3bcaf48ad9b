"""The part of the card service that needs no event loop, so that `exec` starts quickly."""

import itertools
import random
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from presmoke.blame.card_pool import CardPool
from presmoke.cards.desk import POLL_INTERVAL_S, Lease, LeaseDesk
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.locks import Holder, SharedLock
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Inventory
from presmoke.cards.waiting import WaitLimit
from presmoke.model.card import Card, Slots
from presmoke.model.events import CardExcluded, Waiting, Warned
from presmoke.model.messages import Granted, Reply
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import count


class Leases:
    """Leases cards and paths, keeps to the cards' notes, and tells `deliver` who is in the way."""

    def __init__(self, host: str, settings: Settings, found: Inventory) -> None:
        self.deliver: Callable[[Reply], None] = lambda reply: None
        self._host = host
        self._settings = settings
        self._found = found
        self._backend = found.pool.backend
        self._cards = {card.id: card for card in found.pool.cards if not card.excluded}
        lock_dir, cards = LockDir(settings.card_lock_dir), list(self._cards.values())
        self._notes = Notes(lock_dir)
        self._desk = LeaseDesk(lock_dir, cards, settings.project_root, settings.npu_slots)
        self._suspects = {card.id for card in cards if card.suspect}
        self._disabled: set[int] = set()
        """The cards that someone has disabled since the pool was chosen."""
        self._own_ids = itertools.count(-1, -1)
        self._announced: set[tuple[str, str]] = set()
        self._wait = WaitLimit(settings.card_wait_timeout)

    def __getitem__(self, lease: int) -> Lease:
        return self._desk.leases[lease]

    def close(self) -> None:
        """End every lease. A keeper that has a lease's descriptors keeps its locks."""
        self._desk.close()

    def device_variables(self, lease: Lease) -> dict[str, str]:
        return self._backend.device_variables([self._cards[card] for card in lease.cards])

    def acquire(self, number: int, label: str) -> Lease:
        """Block until `number` cards are free that a first attempt could take."""
        request = self._desk.request_cards
        return self._block(lambda lease: request(lease, self._choices(number), label, True))

    def acquire_paths(self, paths: Sequence[str], label: str) -> Lease:
        """Block until all the paths are free."""
        return self._block(partial(self._desk.request_paths, paths=paths, label=label))

    def try_card(self, card: int, label: str) -> Lease | str:
        """A lease on the card if it is free now, and else who holds it."""
        return self._try(partial(self._desk.request_cards, choices=[[card]], label=label))

    def try_path(self, path: str, label: str) -> Lease | str:
        """A lease on the path if it is free now, and else who holds it."""
        return self._try(partial(self._desk.request_paths, paths=[path], label=label))

    def rest(self, lease: Lease) -> None:
        """Block until the lease's cards are fit for their next user."""
        if self._needs_rest(lease):
            import asyncio

            from presmoke.cards.monitor import Monitor

            asyncio.run(Monitor(self._host, self._found, self.deliver).rest(lease))

    def note_quarantine(self, card: int, evidence: str) -> None:
        self._suspects.discard(card)
        self._write_note(partial(self._notes.quarantine, self._cards[card], evidence))

    def note_pass(self, cards: Sequence[int]) -> None:
        for card in self._suspects.intersection(cards):
            self._suspects.remove(card)
            self._write_note(partial(self._notes.acquit, self._cards[card]))

    def _needs_rest(self, lease: Lease) -> bool:
        return lease.was_busy or (lease.was_killed and self._backend.frees_memory_late)

    def _write_note(self, write: Callable[[], None]) -> None:
        try:
            write()
        except PresmokeError as error:
            self.deliver(Warned(message=str(error)))

    def _choices(self, number: int) -> list[list[int]]:
        cards = tuple(card for card in self._cards.values() if card.id not in self._disabled)
        slots = Slots(jobs=1, builds=1, make_jobs=1, npu_slots=1, cpu_run_slots=1)
        info = replace(self._found.host_info(self._host, self._settings, slots), cards=cards)
        if sets := CardPool(info).for_first_attempts(number):
            return [[each.card.id for each in choice] for choice in sets]
        how = " in one aligned block" if number <= len(cards) else ""
        raise PresmokeError(
            f"cannot lease {count(number, 'card')}{how}: this host has "
            f"{count(len(cards), 'usable card')}. See `presmoke cards`"
        )

    def _block(self, request: Callable[[int], None]) -> Lease:
        lease, give_up = next(self._own_ids), time.monotonic() + self._wait.limit
        while lease not in self._desk.leases:
            if not self._desk.is_waiting:  # At first, and after a grant of a disabled card.
                request(lease)
            elif time.monotonic() > give_up:
                raise PresmokeError(self._wait.reason)
            else:
                self._announce_obstacles()
                time.sleep(poll_delay())
            self._grant_what_is_free()
        return self[lease]

    def _try(self, request: Callable[[int], None]) -> Lease | str:
        request(lease := next(self._own_ids))
        self._grant_what_is_free()
        if held := self._desk.leases.get(lease):
            return held
        holder = next((str(who) for _, who in self._desk.obstacles()), "another run")
        self._desk.release(lease)
        self._grant_what_is_free()
        return holder

    def _announce_obstacles(self) -> None:
        for resource, holder in self._desk.obstacles():
            if (run := (resource, holder.who.partition(" (")[0])) not in self._announced:
                self._announced.add(run)
                self._wait.obstacle = Waiting(
                    host=self._host, resource=resource, holder=str(holder)
                )
                self.deliver(self._wait.obstacle)

    def _grant_what_is_free(self) -> None:
        for lease in self._desk.poll():
            if lease.ended_orphans:
                ended = ", ".join(lease.ended_orphans)
                self.deliver(Warned(message=f"ended {ended}, which a killed run had left running"))
            if any(map(self._is_disabled, lease.cards)):
                self._desk.release(lease.id)
            elif lease.id > 0:
                self.deliver(Granted(lease.id, lease.cards))

    def _is_disabled(self, card: int) -> bool:
        if reason := self._notes.read(self._cards[card]).disabled:
            self._disabled.add(card)
            self.deliver(CardExcluded(host=self._host, card=card, reason=reason))
        return bool(reason)


def holder_of(card: Card, lock_dir: LockDir) -> Holder | None:
    """Who holds the card now. None if it is free, or if its lock cannot be opened."""
    try:
        return SharedLock(lock_dir, card.lock_names, ends_orphans=False).look_for_holder()
    except PresmokeError:
        return None


def poll_delay() -> float:
    """Runs that polled in step would always be served in the same order."""
    return POLL_INTERVAL_S * random.uniform(0.5, 1.5)
