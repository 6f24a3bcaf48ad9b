"""Lease, probe and rest the cards of one machine, for the gate, pytest, `doctor` and `exec`."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from presmoke.accel.codes import deciding_group
from presmoke.cards.desk import Lease
from presmoke.cards.leases import Leases, poll_delay
from presmoke.cards.monitor import Monitor
from presmoke.cards.pool import Inventory
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job, Outcome
from presmoke.model.events import CardChecked, RunStopped, Warned
from presmoke.model.layout import probe_log
from presmoke.model.messages import Reply, RequestCards, RunProbe
from presmoke.model.outcome import CodeGroup, Status
from presmoke.settings.table import Settings
from presmoke.util.background import Background
from presmoke.util.errors import PresmokeError


class ProbeResult(NamedTuple):
    event: CardChecked
    outcome: Outcome
    is_partial: bool
    """It passed, but could test only a part of the card."""


class CardService(Leases):
    """In an event loop: `begin`, requests and releases, then `drain`. Always `close` it.

    Grants, warnings and news of a wait go to `deliver`. The caller numbers its leases from 1.
    """

    def __init__(self, host: str, settings: Settings, found: Inventory, jobs: Jobs) -> None:
        super().__init__(host, settings, found)
        self.monitor = Monitor(host, found, lambda reply: self.deliver(reply))
        self._jobs = jobs
        self._has_warned_of_probe = False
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

    def start_probe(self, order: RunProbe, run_dir: Path, ends_lease: bool = False) -> None:
        """Run the probe in the background, and deliver its CardChecked."""

        async def probe() -> None:
            result = await self.probe(order, run_dir)
            if ends_lease:
                self.release(order.lease)
            self.deliver(result.event)

        self._background.spawn(probe())

    async def probe(self, order: RunProbe, run_dir: Path | None) -> ProbeResult:
        """Run the probe on a leased card. Without `run_dir`, its output is captured unmasked.

        A probe that says nothing about the card, as when it was aborted or busy, is a SKIP.
        """
        lease = self[order.lease]
        log_file = probe_log(order.host, order.card, order.lease)
        log = run_dir / log_file if run_dir else None
        try:
            outcome = await self._jobs.run(self._probe_job(lease, log), lease.descriptors)
        except OSError as error:
            outcome = Outcome("interrupted", problem=f"it could not be started: {error}")
        was_busy = outcome.rc != 0 and deciding_group(outcome.codes) is CodeGroup.BUSY
        if not self._jobs.aborted:
            lease.note_ending(outcome.was_killed, was_busy)
        if outcome.ending == "interrupted" or was_busy:
            status = Status.SKIP
        elif outcome.ending == "exited" and outcome.rc == 0 and not outcome.stuck:
            status = Status.PASS
        else:
            status = Status.FAIL
        mark = self._backend.partial_probe
        is_partial = status is Status.PASS and mark in outcome.last_line
        if is_partial and not self._has_warned_of_probe:
            self._has_warned_of_probe = True
            self.deliver(Warned(message=f"the probe on {order.host}: {outcome.last_line}"))
        event = CardChecked(
            host=order.host,
            card=order.card,
            kind="probe",
            status=status,
            reason=_probe_reason(outcome, self._settings.probe_timeout),
            duration_s=round(outcome.duration_s, 6),
            log_file=log_file if log and log.exists() else "",
        )
        return ProbeResult(event, outcome, is_partial)

    def _probe_job(self, lease: Lease, log: Path | None) -> Job:
        assert self._found.probe is not None
        devices = self.device_variables(lease)
        env = {"PYTHONUNBUFFERED": "1", **lease.port_variables, **self._found.environ, **devices}
        env["PRESMOKE_HOST"] = self._host
        settings = self._settings
        job = Job(self._found.probe, env, str(settings.project_root), settings.probe_timeout)
        if log is None:
            return job._replace(grace=0, masks_secrets=False)
        log.parent.mkdir(parents=True, exist_ok=True)
        return job._replace(
            logs=[(str(log), f"probe={settings.probe}\ncard={lease.cards[0]}\n\n")],
            closing="\n[PROBE] rc={rc} duration_s={duration:.3f}\n",
        )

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


def _probe_reason(outcome: Outcome, timeout: float) -> str:
    if outcome.ending == "timed_out":
        how = f"timeout after {timeout:g} s"
        return ": ".join(filter(None, (how, outcome.last_line)))
    if outcome.ending != "exited":
        return outcome.problem or outcome.ending
    return outcome.last_line or (f"exit code {outcome.rc}" if outcome.rc else "")
