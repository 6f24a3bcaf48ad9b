"""The event loop of a run. It puts all that happens in one order, and decides nothing."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence

from presmoke.cards.waiting import WaitLimit
from presmoke.host.fleet import Fleet
from presmoke.host.host import RunContext
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import (
    AttemptFinished,
    Event,
    RunStopped,
    StageFinished,
    StageStarted,
    Waiting,
)
from presmoke.model.messages import AbortStages, Action, FileAttempt, Order, Reply, RunStage
from presmoke.model.outcome import Purpose
from presmoke.record.recorder import Recorder
from presmoke.schedule.scheduler import ResumePoint, Scheduler
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupted, Interrupts


class EventLoop:
    def __init__(
        self,
        settings: Settings,
        cases: Sequence[Case],
        scheduler: Scheduler,
        fleet: Fleet,
        recorder: Recorder,
        interrupts: Interrupts,
    ) -> None:
        self._settings = settings
        self._cases = {case.key: case for case in cases}
        self._scheduler = scheduler
        self._fleet = fleet
        self._recorder = recorder
        self._interrupts = interrupts
        self._inbox: list[Reply] = []
        self._has_mail = asyncio.Event()
        self._signals_handled = 0
        self._wait = WaitLimit(settings.card_wait_timeout)
        self._is_recording = True

    async def run(
        self, context: RunContext, earlier: Mapping[CaseKey, ResumePoint], began: float
    ) -> None:
        """`began` is the monotonic time from which the deadline counts."""
        self._loop = loop = asyncio.get_running_loop()
        self._interrupts.listener = lambda: loop.call_soon_threadsafe(self._handle_signals)
        try:
            self._begin(context, began)
            # What went wrong so far must stop the run before anything starts.
            self._handle_mail()
            self._carry_out(self._scheduler.start(earlier))
            while not self._scheduler.is_done:
                await self._has_mail.wait()
                self._handle_mail()
                self._carry_out(self._scheduler.dispatch())
            await self._drain()
        finally:
            self._interrupts.listener = lambda: None

    def _begin(self, context: RunContext, began: float) -> None:
        try:
            self._fleet.begin(context, self._post)
        except (OSError, PresmokeError) as error:
            self._stop(f"the run cannot begin: {error}")
        self._handle_signals()
        if (deadline := self._settings.deadline) is not None:
            self._loop.call_later(
                began + deadline - time.monotonic(), self._pass_deadline, deadline
            )

    async def _drain(self) -> None:
        """Hosts still file attempts, analyse profiles and take their last snapshots."""
        draining = asyncio.create_task(self._fleet.drain(not self._interrupts.received))
        draining.add_done_callback(lambda _: self._has_mail.set())
        while not draining.done() or self._inbox:
            await self._has_mail.wait()
            for reply in self._take_mail():
                self._record(reply)
        draining.result()

    def _post(self, reply: Reply) -> None:
        self._inbox.append(reply)
        self._has_mail.set()

    def _take_mail(self) -> list[Reply]:
        replies, self._inbox = self._inbox, []
        self._has_mail.clear()
        return replies

    def _handle_mail(self) -> None:
        for reply in self._take_mail():
            self._record(reply)
            if actions := self._scheduler.handle(reply):
                self._carry_out(actions)

    def _record(self, reply: Reply) -> None:
        if isinstance(reply, Event) and not (isinstance(reply, StageFinished) and reply.is_control):
            self._recorder.note(reply)
        if isinstance(reply, Waiting):
            self._wait.obstacle = reply

    def _carry_out(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, RunStage):
                if action.purpose is not Purpose.CONTROL:
                    self._recorder.note(self._stage_started(action))
                self._send(action)
            elif isinstance(action, AttemptFinished):
                event = self._recorder.with_directory(action)
                self._recorder.note(event)
                where = event.status, event.cards, event.directory
                self._send(FileAttempt(event.host, event.key, event.attempt, *where))
            elif isinstance(action, Event):
                self._recorder.note(action)
            else:
                self._send(action)
        if self._is_recording and (error := self._recorder.journal.error):
            self._is_recording = False
            self._stop(f"the run cannot be recorded: {error}")
        self._wait.watch(
            self._loop, self._scheduler.is_starved, lambda: self._stop(self._wait.reason)
        )

    def _send(self, order: Order) -> None:
        try:
            self._fleet.send(order)
        except (OSError, PresmokeError) as error:
            self._stop(str(error))

    def _stage_started(self, order: RunStage) -> StageStarted:
        command = self._cases[order.key].commands.get(order.stage)
        return StageStarted(
            host=order.host,
            case=order.key.id,
            mode=order.key.mode,
            attempt=order.attempt,
            stage=order.stage,
            cards=order.cards,
            purpose=order.purpose,
            command=command.text if command else "",
        )

    def _pass_deadline(self, deadline: float) -> None:
        if self._scheduler.is_done:
            self._abort_stages(at_once=True)  # Only analyses are left, and they decide nothing.
        else:
            self._stop(f"the --deadline of {deadline:g} s has passed")

    def _handle_signals(self) -> None:
        for number in self._interrupts.received[self._signals_handled :]:
            if not self._signals_handled:
                self._post(RunStopped(reason=str(Interrupted(number)), signal=number))
            self._abort_stages(at_once=self._signals_handled > 0)
            self._signals_handled += 1

    def _abort_stages(self, at_once: bool) -> None:
        for host in self._recorder.builder.record.hosts:
            self._send(AbortStages(host, at_once))

    def _stop(self, reason: str) -> None:
        self._post(RunStopped(reason=reason))
