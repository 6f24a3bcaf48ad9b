"""The controller's view of one worker: its state, its clock and its messages."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import execnet
import pytest

from presmoke.accel.backends import HARDWARE
from presmoke.accel.codes import find_codes, reported_error
from presmoke.keeper.client import Keepers
from presmoke.keeper.protocol import GRACE_S, Outcome
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.model.card import name_cards
from presmoke.model.outcome import Reason, Sign, Status
from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.workers.arguments import worker_arguments
from presmoke.pytest_plugin.workers.attempt import WorkerAttempt, runtime_error
from presmoke.pytest_plugin.workers.backlog import GroupOfTests
from presmoke.pytest_plugin.workers.catalog import CollectedTest, WorkerCollection
from presmoke.pytest_plugin.workers.crash_output import Captures, exit_text, output_tail
from presmoke.pytest_plugin.workers.process import WorkerProcess
from presmoke.pytest_plugin.workers.remote import DUMP_SIGNAL
from presmoke.pytest_plugin.workers.runtime_logs import RuntimeLogs

EXIT_S = 10.0
"""To tear down after a device error or a signal, and to exit."""
_PROGRESS = ("npu_timer", "logstart", "testreport", "logfinish")


class Interim(partial[None]):
    """A message from the middle of a test, after which the session has nothing new to decide."""


class WorkerPhase(Enum):
    STARTING = auto()
    IDLE = auto()
    BUSY = auto()
    LEAVING = auto()


class Owner(Protocol):
    """What a worker tells its session."""

    def post(self, work: Callable[[], object]) -> None: ...
    def connected(self) -> None: ...
    def collected(self, worker: "Worker", collection: WorkerCollection) -> None: ...
    def attempted(self, worker: "Worker", attempt: WorkerAttempt) -> None: ...
    def torn_down(self, last: WorkerAttempt, error: str | None) -> None: ...
    def failed_to_start(self, worker: "Worker", problem: str) -> None: ...
    def asked_to_stop(self, reason: str) -> None: ...
    def forgives_lost_keeper(self, worker: "Worker") -> bool: ...
    def ended(self, worker: "Worker", was_killed: bool, outcome: Outcome) -> None: ...


class Worker:
    def __init__(self, name: str, cards: tuple[int, ...], owner: Owner, manager: Any) -> None:
        self.name = name
        self.cards = cards
        self.state = WorkerPhase.STARTING
        self.attempt: WorkerAttempt | None = None
        self.unjudged: WorkerAttempt | None = None
        """A failure that waits for a look at the card's memory, once this process has ended."""
        self.had_neighbours = False
        self.may_take_control = True
        """It has run only controls that passed and second tries, which are apt to need one."""
        self.group: GroupOfTests | None = None
        """The group of tests that it is working through."""
        self._collect_reports: list[pytest.CollectReport] = []
        self._owner = owner
        self._manager = manager
        self._config: pytest.Config = manager.config
        self._node: Any = None
        self._last: WorkerAttempt | None = None
        self._captures = Captures()
        self._timer: asyncio.TimerHandle | None = None
        self._timers_set = 0
        self._overdue_after: float | None = None
        self._is_ending = False
        """Its time is fixed, and what goes wrong from now on is nobody's failure."""
        self._remote_error = ""
        self._was_interrupted = False
        self._has_finished = False
        self._must_exit_cleanly = False
        self._has_ended = False

    def start(
        self,
        keepers: Keepers,
        directory: Path,
        environ: Mapping[str, str],
        locks: Sequence[int],
        limit: float,
    ) -> None:
        self._runtime_logs = RuntimeLogs(Path(environ[HARDWARE.variables.log_path]))
        self._secrets = secrets_in(environ)
        self._process = WorkerProcess(
            keepers,
            self.name,
            directory,
            environ,
            locks,
            on_connected=lambda gateway: self._owner.post(partial(self._connected, gateway)),
            on_ended=lambda outcome: self._owner.post(partial(self._ended, outcome)),
        )
        self._set_timer(limit)

    @property
    def is_connected(self) -> bool:
        return self._node is not None

    @property
    def is_fresh(self) -> bool:
        """Whether no test has run in its process."""
        return self._last is None and self.attempt is None

    @property
    def found_cards_busy(self) -> bool:
        return self._last is not None and self._last.sign_of_codes is Sign.BUSY

    def run(self, attempt: WorkerAttempt) -> None:
        index = self._collection.indexes.get(attempt.test.key)
        if index is None:
            self.may_take_control = self.may_take_control and not attempt.is_tentative
            attempt.skip_with(self._collection.skip_around(attempt.test.label))
            self._owner.attempted(self, attempt)
            return
        self.state, self.attempt = WorkerPhase.BUSY, attempt
        if (limit := attempt.time_limit) is not None:
            self._later(limit, lambda: self._time_out(limit) if self.attempt is attempt else None)
        with suppress(OSError, ValueError):  # It has died, and its keeper will say so.
            self._node.send_runtest_some([index])

    def dismiss(self) -> None:
        """For a worker that has no test."""
        was_starting, self.state = self.state is WorkerPhase.STARTING, WorkerPhase.LEAVING
        if was_starting:
            self._is_ending, self._node = True, None
            self._process.end(at_once=False)
        else:
            self._node.shutdown()

    def interrupt(self, at_once: bool) -> None:
        """pytest tears fixtures down on SIGINT."""
        self._was_interrupted = True
        if at_once:
            self._process.end(at_once=True)
        elif self.state is WorkerPhase.BUSY:
            self._process.send_signal(signal.SIGINT)
        self._set_final_timer(2 * GRACE_S)

    def _connected(self, gateway: execnet.Gateway) -> None:
        if self.state is WorkerPhase.STARTING and not self._has_ended:
            self._config.hook.pytest_xdist_newgateway(gateway=gateway)
            self._node = internals.Node(self._manager, gateway, self._config, self._put)
            with suppress(OSError, ValueError):
                self._node.set_up_with(worker_arguments(self._config))
            self._owner.connected()

    def _put(self, event: tuple[str, dict[str, Any]]) -> None:
        kind = Interim if event[0] in _PROGRESS else partial
        self._owner.post(kind(self._handle, *event))

    def _handle(self, name: str, data: dict[str, Any]) -> None:
        if self._node is None or self._overdue_after is not None or self._has_ended:
            return
        match name:
            case "workerready":
                self._node.workerinfo = data["workerinfo"]
                self._node.workerinfo.update(id=self.name, spec=self._node.gateway.spec)
                self._config.hook.pytest_testnodeready(node=self._node)
            case "collectreport":
                self._collect_reports.append(data["rep"])
            case "npu_refused":
                raise pytest.UsageError(*data["messages"])
            case "npu_collected":
                self._collected(data["tests"], data["captures"])
            case "npu_timer" if not self._is_ending:
                self._set_timer(data["limit"], data["since"])
            case "logstart" if self.attempt:
                self.attempt.begin_round(data["location"])
            case "testreport" if self.attempt:
                self.attempt.add(data["rep"])
            case "npu_done":
                self._done(data["stop"])
            case "npu_torn_down" if self._last:
                error = data["error"] or self._late_runtime_error(find_codes(data["output"]))
                self._owner.torn_down(self._last, None if self._is_ending else error)
                if self.attempt:
                    self.attempt.leftovers = data["leftovers"]
            case "warning_recorded":
                warning = data["warning_message"]
                if (text := self._mask(str(warning.message))) != str(warning.message):
                    warning.message = text
                self._config.hook.pytest_warning_recorded.call_historic(kwargs=data)
            case "workerfinished":
                self._finished(self._node.workeroutput)
            case "internal_error":
                raise RuntimeError(self._mask(f"in worker {self.name}:\n{data['formatted_error']}"))
            case "errordown":
                self._remote_error = (
                    "" if isinstance(data["error"], str) else self._mask(str(data["error"]))
                )
                self._process.hang_up()
                self._end_soon()

    def _collected(self, fields: list[Any], captures: dict[str, int]) -> None:
        self._captures.open(self._process.pid, captures)
        self.state = WorkerPhase.IDLE
        self._set_timer(None)
        tests = [CollectedTest(*each) for each in fields]
        self._collection = WorkerCollection(self.cards, tests, self._collect_reports)
        ids = [test.nodeid for test in tests]
        self._config.hook.pytest_xdist_node_collection_finished(node=self._node, ids=ids)
        self._owner.collected(self, self._collection)

    def _done(self, stop: str) -> None:
        attempt, self.attempt, self.state = self.attempt, None, WorkerPhase.IDLE
        assert attempt is not None
        attempt.awaits_teardown = True
        self._finish_attempt(attempt)
        if stop:
            self._owner.asked_to_stop(stop)
        if attempt.spoils_process:
            self._set_final_timer(EXIT_S)
        if attempt.spoils_process or self.unjudged:
            self.dismiss()

    def _mask(self, text: str) -> str:
        return mask_text(text, self._secrets)

    def _late_runtime_error(self, codes: Sequence[str]) -> str | None:
        """The failure that these codes make, which came after the last test had its reports."""
        if not codes or self._last is None or self._last.spoils_process:
            return None
        code = reported_error(codes, (), self._last.provokes_error)
        return code and runtime_error(code)

    def _finish_attempt(self, attempt: WorkerAttempt) -> None:
        if in_logs := self._runtime_logs.codes():
            attempt.add_codes(in_logs)
            attempt.runtime_logs = self._runtime_logs.directory
        attempt.weigh_codes()
        for report in attempt.reports:
            report.node = self._node  # type: ignore[attr-defined]
        if attempt.is_control and attempt.status is not Status.PASS:
            self.may_take_control = False
        self._last = attempt
        self._owner.attempted(self, attempt)

    def _finished(self, output: dict[str, Any]) -> None:
        self._has_finished = True
        if messages := output.get("usage_error"):
            raise pytest.UsageError(*messages)
        if self.state is not WorkerPhase.LEAVING and not self._was_interrupted:
            self._was_interrupted = True
            where = f" in {self.attempt.test.label}" if self.attempt else ""
            self._owner.asked_to_stop(f"worker {self.name} ended its session{where}")
        self.state, self._must_exit_cleanly = WorkerPhase.LEAVING, not self._is_ending
        self._set_final_timer(EXIT_S)
        self._process.hang_up()

    def _end_soon(self) -> None:
        """For a worker that should now be dying by itself."""
        if self.state is WorkerPhase.IDLE:
            self.state = WorkerPhase.LEAVING
        self._later(GRACE_S, partial(self._process.end, at_once=False))

    def _set_final_timer(self, limit: float) -> None:
        self._is_ending = True
        self._set_timer(limit)

    def _set_timer(self, limit: float | None, since: float | None = None) -> None:
        self._timers_set += 1
        if self._timer:
            self._timer.cancel()
        if limit is not None:
            delay = limit - (time.monotonic() - since if since else 0)
            self._timer = self._later(delay, partial(self._expire, self._timers_set, limit))

    def _later(self, delay: float, work: Callable[[], object]) -> asyncio.TimerHandle:
        """In turn with the worker's messages, so that one which came in time is heard first."""
        return asyncio.get_running_loop().call_later(
            delay, self._owner.post, lambda: self._has_ended or work()
        )

    def _expire(self, timer: int, limit: float) -> None:
        if timer == self._timers_set:
            self._time_out(limit)

    def _time_out(self, limit: float) -> None:
        self._overdue_after = limit
        self._process.send_signal(DUMP_SIGNAL)
        self._end_soon()

    def _ended(self, outcome: Outcome) -> None:
        self._has_ended = True
        self._set_timer(None)
        self._process.release_keeper(outcome)
        sections = self._captures.read(self._secrets)
        reason, headline = self._why_it_ended(outcome)
        said = output_tail(outcome.captured)
        message = "\n\n".join(filter(None, [headline, self._remote_error, said]))
        if self._node is not None and hasattr(self._node, "workerinfo"):
            error = None if self._has_finished else headline
            self._config.hook.pytest_testnodedown(node=self._node, error=error)

        attempt, late_error = self.attempt, None
        if outcome.lost_keeper and self._owner.forgives_lost_keeper(self):
            pass  # Its attempt runs again.
        elif attempt and attempt.location:
            attempt.stuck, attempt.crash_rc = outcome.stuck, outcome.rc
            attempt.cut_short(reason, message, sections)
            attempt.add_codes(find_codes("\n".join([said, *(text for _, text in sections)])))
            self._finish_attempt(attempt)
            self.attempt = None
        elif self._must_exit_cleanly and outcome.rc and reason is Reason.NONZERO_RC:
            late_error = f"as it exited, {message}"
        elif self._is_ending:
            if self._has_finished:  # Under xdist, a worker's stderr reaches the terminal.
                sys.stderr.write(outcome.captured.decode(errors="replace"))
            if self._must_exit_cleanly:
                late_error = self._late_runtime_error([*outcome.codes, *self._runtime_logs.codes()])
        elif self._last:
            late_error = f"once the test was over, {message}"
        else:
            self._owner.failed_to_start(self, message)
        if self._last:
            self._owner.torn_down(self._last, late_error)
        was_killed = not self._has_finished or self._overdue_after or outcome.leftovers
        self._owner.ended(self, bool(was_killed), outcome)

    def _why_it_ended(self, outcome: Outcome) -> tuple[Reason, str]:
        who = f"worker {self.name} on {name_cards(self.cards)}"
        if self._was_interrupted:
            return Reason.INTERRUPTED, f"{who} was interrupted"
        if self._overdue_after is not None:
            return Reason.TIMEOUT, f"Timeout (>{self._overdue_after:g}s): {who} was ended"
        last_line = self._remote_error.strip().rpartition("\n")[2]
        how = outcome.problem or last_line or exit_text(outcome.rc)
        return Reason.NONZERO_RC, f"{who} crashed: {how}"
