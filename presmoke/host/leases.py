"""Answer the scheduler's requests for cards and for group locks."""

import asyncio
import os
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from string import Template

from presmoke.cards.desk import POLL_INTERVAL_S, Lease, LeaseDesk
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.host import vendors
from presmoke.model.card import Card
from presmoke.model.events import CardExcluded, RunStopped, VendorsCleaning, Waiting, Warned
from presmoke.model.messages import Granted, Reply, RequestCards, RequestPaths
from presmoke.settings.load import has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

_CLEANING = 0
"""The scheduler numbers its leases from 1."""


def resolve_group_lock(text: str, environ: Mapping[str, str], root: Path) -> str:
    variables = {**environ, "ASCEND_OPP_PATH": str(vendors.opp_path(environ))}
    try:
        return os.path.realpath(root / Template(text).substitute(variables))
    except KeyError as error:
        raise PresmokeError(f'group_lock "{text}": the variable {error} is not set') from None
    except ValueError:
        raise PresmokeError(f'group_lock "{text}": write a dollar sign as $$') from None


class Leases:
    def __init__(
        self, host: str, settings: Settings, cards: Sequence[Card], environ: Mapping[str, str]
    ) -> None:
        self._host = host
        self._settings = settings
        self._environ = environ
        self._cards = {card.id: card for card in cards}
        lock_dir = LockDir(settings.card_lock_dir)
        self._notes = Notes(lock_dir)
        self._desk = LeaseDesk(lock_dir, cards, settings.project_root, settings.npu_slots)
        self._suspects = {card.id for card in cards if card.suspect}
        self._timer: asyncio.TimerHandle | None = None
        self._announced: set[tuple[str, str]] = set()
        self._vendors = vendors.opp_path(environ) / "vendors"
        self._opp = os.path.realpath(self._vendors.parent)
        self._cleans_vendors = False
        self._for_opp: set[int] = set()
        self._precious = [settings.project_root, Path(os.path.expanduser("~"))]
        self.deliver: Callable[[Reply], None] = lambda reply: None

    def __getitem__(self, lease: int) -> Lease:
        return self._desk.leases[lease]

    def request_cards(self, order: RequestCards) -> None:
        self._desk.request_cards(order.lease, order.choices, order.label, order.alone)
        self._poll()

    def request_paths(self, order: RequestPaths) -> None:
        root = self._settings.project_root
        paths = [resolve_group_lock(text, self._environ, root) for text in order.paths]
        if self._opp in paths:
            self._for_opp.add(order.lease)
        self._desk.request_paths(order.lease, paths, "a group of cases")
        self._poll()

    def release(self, lease: int) -> None:
        self._desk.release(lease)
        self._poll()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._desk.close()

    def note_quarantine(self, card: int, evidence: str) -> None:
        self._suspects.discard(card)
        self._write_note(partial(self._notes.quarantine, self._cards[card], evidence))

    def note_pass(self, cards: Sequence[int]) -> None:
        for card in self._suspects.intersection(cards):
            self._suspects.remove(card)
            self._write_note(partial(self._notes.acquit, self._cards[card]))

    def clean_vendors(self, run_dir: Path) -> None:
        """Now, unless another run's group is using it: then when our group gets its turn."""
        self._cleans_vendors = True
        self._precious.append(run_dir)
        self._desk.request_paths(_CLEANING, [self._opp], "cleaning vendors")
        if self._desk.poll():
            self._remove_packages()
        else:
            holder = next((who for _, who in self._desk.obstacles()), "another run")
            self._report_vendors("skip", f"in use by {holder}")
        self.release(_CLEANING)

    def _remove_packages(self) -> None:
        if reason := vendors.why_not_clean(self._vendors, self._precious):
            self._report_vendors("skip", reason)
            if os.path.lexists(self._vendors):
                self.deliver(Warned(message=f"{self._vendors} is not cleaned: {reason}"))
            return
        self._report_vendors("begin")
        try:
            root = self._settings.project_root
            # Only asc-devkit's preset cleans unasked.
            if has_asc_devkit_layout(root) and not self._settings.came_from_flag("clean_vendors"):
                vendors.remove_sample_packages(self._vendors, root)
            else:
                vendors.empty_directory(self._vendors)
        except OSError as error:
            # Packages that are left could pass for the ones that this run should build.
            reason = f"cannot empty {self._vendors} ({error}); --no-clean-vendors leaves it alone"
            self.deliver(RunStopped(reason=reason))
        else:
            self._report_vendors("done")

    def _report_vendors(self, phase: str, reason: str = "") -> None:
        directory = str(self._vendors)
        self.deliver(
            VendorsCleaning(host=self._host, phase=phase, directory=directory, reason=reason)
        )

    def _poll(self) -> None:
        for lease in self._desk.poll():
            self._grant(lease)
        if self._desk.is_waiting and self._timer is None:
            # Runs that polled in step would always be served in the same order.
            delay = POLL_INTERVAL_S * random.uniform(0.5, 1.5)
            self._timer = asyncio.get_running_loop().call_later(delay, self._poll_again)

    def _poll_again(self) -> None:
        self._timer = None
        try:
            self._poll()
        except (OSError, PresmokeError) as error:
            self.deliver(RunStopped(reason=str(error)))
        for resource, holder in self._desk.obstacles():
            run = resource, holder.partition(" (")[0]
            if run not in self._announced:
                self._announced.add(run)
                self.deliver(Waiting(host=self._host, resource=resource, holder=holder))

    def _grant(self, lease: int) -> None:
        held = self[lease]
        if held.ended_orphans:
            ended = ", ".join(held.ended_orphans)
            self.deliver(Warned(message=f"ended {ended}, which a killed run had left running"))
        for card in held.cards:
            if reason := self._notes.read(self._cards[card]).disabled:
                self._desk.release(lease)
                self.deliver(CardExcluded(host=self._host, card=card, reason=reason))
                return
        if self._cleans_vendors and lease in self._for_opp and held.follows_another_run:
            self._remove_packages()
        self.deliver(Granted(lease, held.cards))

    def _write_note(self, write: Callable[[], None]) -> None:
        try:
            write()
        except PresmokeError as error:
            self.deliver(Warned(message=str(error)))
