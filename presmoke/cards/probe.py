"""Run the probe on a leased card."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from presmoke.accel.codes import deciding_group
from presmoke.cards.desk import Lease
from presmoke.cards.pool import Inventory
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job, Outcome
from presmoke.model.events import CardChecked, Warned
from presmoke.model.layout import probe_log
from presmoke.model.messages import Reply, RunProbe
from presmoke.model.outcome import CodeGroup, Status
from presmoke.settings.table import Settings


class ProbeResult(NamedTuple):
    event: CardChecked
    outcome: Outcome
    is_partial: bool
    """It passed, but could test only a part of the card."""


class Probe:
    def __init__(
        self, settings: Settings, found: Inventory, jobs: Jobs, warn: Callable[[Reply], None]
    ) -> None:
        self._settings = settings
        self._found = found
        self._jobs = jobs
        self._warn = warn
        self._has_warned = False

    async def run(
        self, order: RunProbe, lease: Lease, devices: Mapping[str, str], run_dir: Path | None
    ) -> ProbeResult:
        """A probe that says nothing about the card, as when it was aborted or busy, is a SKIP."""
        log_file = probe_log(order.host, order.card, order.lease)
        log = run_dir / log_file if run_dir else None
        try:
            outcome = await self._jobs.run(self._job(order, lease, devices, log), lease.descriptors)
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
        mark = self._found.pool.backend.partial_probe
        is_partial = status is Status.PASS and mark in outcome.last_line
        if is_partial and not self._has_warned:
            self._has_warned = True
            self._warn(Warned(message=f"the probe on {order.host}: {outcome.last_line}"))
        event = CardChecked(
            host=order.host,
            card=order.card,
            kind="probe",
            status=status,
            reason=self._reason(outcome),
            duration_s=round(outcome.duration_s, 6),
            log_file=log_file if log and log.exists() else "",
        )
        return ProbeResult(event, outcome, is_partial)

    def _job(
        self, order: RunProbe, lease: Lease, devices: Mapping[str, str], log: Path | None
    ) -> Job:
        assert self._found.probe is not None
        env = {"PYTHONUNBUFFERED": "1", **lease.port_variables, **self._found.environ, **devices}
        env["PRESMOKE_HOST"] = order.host
        settings = self._settings
        job = Job(self._found.probe, env, str(settings.project_root), settings.probe_timeout)
        if log is None:
            return job._replace(grace=0, masks_secrets=False)
        log.parent.mkdir(parents=True, exist_ok=True)
        return job._replace(
            logs=[(str(log), f"probe={settings.probe}\ncard={order.card}\n\n")],
            closing="\n[PROBE] rc={rc} duration_s={duration:.3f}\n",
        )

    def _reason(self, outcome: Outcome) -> str:
        if outcome.ending == "timed_out":
            how = f"timeout after {self._settings.probe_timeout:g} s"
            return ": ".join(filter(None, (how, outcome.last_line)))
        if outcome.ending != "exited":
            return outcome.problem or outcome.ending
        return outcome.last_line or (f"exit code {outcome.rc}" if outcome.rc else "")
