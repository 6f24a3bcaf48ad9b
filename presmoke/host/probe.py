"""Run the probe on a leased card."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from presmoke.accel.ascend.codes import deciding_group
from presmoke.accel.ascend.probe import COPY_ONLY
from presmoke.accel.ascend.variables import device_variables
from presmoke.cards.desk import Lease
from presmoke.host.discover_host import Inspection
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job, Outcome
from presmoke.model.events import CardChecked, Warned
from presmoke.model.layout import probe_log
from presmoke.model.messages import Reply, RunProbe
from presmoke.model.outcome import CodeGroup, Status
from presmoke.settings.table import Settings


class ProbeResult(NamedTuple):
    event: CardChecked
    was_killed: bool
    was_busy: bool


class Probe:
    """For the gate and the pytest plugin alike."""

    def __init__(
        self,
        settings: Settings,
        found: Inspection,
        jobs: Jobs,
        run_dir: Path,
        deliver: Callable[[Reply], None],
    ) -> None:
        """`deliver` gets only warnings."""
        self._settings = settings
        self._found = found
        self._jobs = jobs
        self._run_dir = run_dir
        self._deliver = deliver
        self._has_warned = False

    async def run(self, order: RunProbe, lease: Lease) -> ProbeResult:
        """A probe that says nothing about the card, as when it was aborted or busy, is a SKIP."""
        log_file = probe_log(order.host, order.card, order.lease)
        try:
            outcome = await self._jobs.run(self._job(order, lease, log_file), lease.descriptors)
        except OSError as error:
            outcome = Outcome("interrupted", problem=f"it could not be started: {error}")
        was_busy = outcome.rc != 0 and deciding_group(outcome.codes) is CodeGroup.BUSY
        if outcome.ending == "interrupted" or was_busy:
            status = Status.SKIP
        elif outcome.ending == "exited" and outcome.rc == 0 and not outcome.stuck:
            status = Status.PASS
        else:
            status = Status.FAIL
        if status is Status.PASS and COPY_ONLY in outcome.last_line and not self._has_warned:
            self._has_warned = True
            self._deliver(Warned(message=f"the probe on {order.host}: {outcome.last_line}"))
        event = CardChecked(
            host=order.host,
            card=order.card,
            kind="probe",
            status=status,
            reason=self._reason(outcome),
            duration_s=round(outcome.duration_s, 6),
            log_file=log_file if (self._run_dir / log_file).exists() else "",
        )
        return ProbeResult(event, outcome.was_killed, was_busy)

    def _job(self, order: RunProbe, lease: Lease, log_file: str) -> Job:
        assert self._found.probe is not None
        cards = [card for card in self._found.pool.cards if card.id == order.card]
        log = self._run_dir / log_file
        log.parent.mkdir(parents=True, exist_ok=True)
        return Job(
            argv=self._found.probe,
            env={
                "PYTHONUNBUFFERED": "1",
                **lease.port_variables,
                **self._found.environ,
                **device_variables(cards),
                "PRESMOKE_HOST": order.host,
            },
            directory=str(self._settings.project_root),
            timeout=self._settings.probe_timeout,
            logs=[(str(log), f"probe={self._settings.probe}\ncard={order.card}\n\n")],
            closing="\n[PROBE] rc={rc} duration_s={duration:.3f}\n",
        )

    def _reason(self, outcome: Outcome) -> str:
        if outcome.ending == "timed_out":
            how = f"timeout after {self._settings.probe_timeout:g} s"
            return ": ".join(filter(None, (how, outcome.last_line)))
        if outcome.ending != "exited":
            return outcome.problem or outcome.ending
        return outcome.last_line or (f"exit code {outcome.rc}" if outcome.rc else "")
