"""Lease, probe and rest the cards of one machine, for the gate, pytest, `doctor` and `exec`."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from presmoke.cards.desk import Lease
from presmoke.cards.leases import Leases, poll_delay
from presmoke.cards.monitor import Monitor
from presmoke.cards.pool import Inventory
from presmoke.cards.probe import Probe, ProbeResult
from presmoke.keeper.jobs import Jobs
from presmoke.model.events import RunStopped
from presmoke.model.messages import Reply, RequestCards, RunProbe
from presmoke.settings.table import Settings
from presmoke.util.background import Background
from presmoke.util.errors import PresmokeError


class CardService(Leases):
    """In an event loop: `begin`, requests and releases, then `drain`. Always `close` it.

    Grants, warnings and news of a wait go to `deliver`. The caller numbers its leases from 1.
    """

    def __init__(self, host: str, settings: Settings, found: Inventory, jobs: Jobs) -> None:
        super().__init__(host, settings, found)
        self.monitor = Monitor(host, found, lambda reply: self.deliver(reply))
        self._probe = Probe(settings, found, jobs, lambda reply: self.deliver(reply))
        self._background = Background(lambda error: self.deliver(RunStopped(reason=str(error))))
        self._resting: list[asyncio.Task[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, deliver: Callable[[Reply], None]) -> None:
        self.deliver = deliver
        self.monitor.report_survey()

    async def drain(self) -> None:
        """Let real cards finish their rest, since another run may be waiting for them."""
        if not self._found.survey.has_driver:
            self.cancel_rests()
        await self._background.finish()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        super().close()

    def request_cards(self, order: RequestCards) -> None:
        self._desk.request_cards(order.lease, order.choices, order.label, order.alone)
        self._poll()

    def request_paths(self, lease: int, paths: Sequence[str], label: str) -> None:
        self._desk.request_paths(lease, paths, label)
        self._poll()

    def release(self, lease: int) -> None:
        """End a lease once its cards are fit for the next stage, or withdraw the request for it."""
        held = self._desk.leases.get(lease)
        if held and self._needs_rest(held):
            self._resting.append(self._background.spawn(self._rest_and_release(held)))
        else:
            self._desk.release(lease)
            self._poll()

    def cancel_rests(self) -> None:
        """The resting leases then end with `close`."""
        while self._resting:
            self._resting.pop().cancel()

    async def probe(self, order: RunProbe, run_dir: Path | None) -> ProbeResult:
        """Run the probe on a leased card. Without `run_dir`, its output is captured unmasked."""
        lease = self[order.lease]
        return await self._probe.run(order, lease, self.device_variables(lease), run_dir)

    async def _rest_and_release(self, lease: Lease) -> None:
        await self.monitor.rest(lease)
        self._desk.release(lease.id)
        self._poll()

    def _poll(self) -> None:
        self._grant_what_is_free()
        if self._desk.is_waiting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(poll_delay(), self._poll_again)

    def _poll_again(self) -> None:
        self._timer = None
        try:
            self._poll()
        except (OSError, PresmokeError) as error:
            self.deliver(RunStopped(reason=str(error)))
        self._announce_obstacles()
