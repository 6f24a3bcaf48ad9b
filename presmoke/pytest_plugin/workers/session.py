"""The event loop of a session. All that happens passes through one inbox."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from presmoke.ascend.codes import has_device_fault
from presmoke.gate.interrupts import Interrupted
from presmoke.host.discover_host import Inspection
from presmoke.keeper.client import Keepers
from presmoke.keeper.scan import find_codes
from presmoke.model.card import CardRef, name_cards
from presmoke.model.events import CardExcluded, RunStopped, Waiting, Warned
from presmoke.model.messages import Granted, Reply
from presmoke.model.outcome import Status
from presmoke.pytest_plugin.reports import Publisher, make_report
from presmoke.pytest_plugin.signals import redirecting_signals
from presmoke.pytest_plugin.workers.attempt import Attempt
from presmoke.pytest_plugin.workers.blame import Blame
from presmoke.pytest_plugin.workers.dispatcher import Dispatcher
from presmoke.pytest_plugin.workers.outcomes import HOST, Outcomes
from presmoke.pytest_plugin.workers.roster import Roster
from presmoke.pytest_plugin.workers.worker import State, Worker
from presmoke.pytest_plugin.workers.worker_pool import WorkerPool
from presmoke.settings.table import Settings

LATECOMERS_S = 10.0
"""How long the first worker waits for the others, so that a short suite sees every card."""


class Session:
    def __init__(
        self, session: pytest.Session, settings: Settings, found: Inspection, publisher: Publisher
    ) -> None:
        self._session = session
        self._settings = settings
        self._found = found
        self._publisher = publisher
        self._count: int = session.config.option.presmoke_cards_per_worker
        self._roster = Roster()
        self._roster.add_host(HOST, found.pool.cards, settings.retry_cards)
        self._blame = Blame(self._roster, settings.retry_limit)
        self._ledger = Outcomes(self._blame, self._count, publisher, self._quarantine)
        self._collect_errors: set[tuple[str, str]] = set()
        self._awaits_latecomers = True
        self._starvation: asyncio.TimerHandle | None = None
        self._obstacle = ""
        self._problem: str | None = None
        """Why the session cannot go on."""
        self._interruption: str | None = None

    async def run(self, keepers: Keepers, directory: Path, limit: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Callable[[], object]] = asyncio.Queue()
        config = self._session.config
        self._crew = WorkerPool(
            config, self._settings, self._found, keepers, directory, self._deliver
        )
        self._dispatcher = Dispatcher(self._ledger, self._crew.workers, limit, self._count)
        try:
            with redirecting_signals(lambda number: self.post(partial(self._interrupt, number))):
                self._step()
                while self._crew.workers or not self._is_stopping:
                    (await self._inbox.get())()
                    if self._inbox.empty():
                        self._step()
                self._conclude()
                await self._crew.cool_down()
        finally:
            self._crew.leases.close()

    def post(self, work: Callable[[], object]) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, work)

    def collected(self, worker: Worker, tests: Sequence[tuple[str, str | None]]) -> None:
        errors = "\n".join(
            report.longreprtext for report in worker.collect_reports if report.failed
        )
        if has_device_fault(find_codes(errors)):
            self.failed_to_start(worker, f"a device fault during the collection\n\n{errors}")
            worker.dismiss()
            return
        for report in worker.collect_reports:
            if (key := (report.nodeid, report.outcome)) not in self._collect_errors:
                self._collect_errors.add(key)
                self._session.config.hook.pytest_collectreport(report=report)
        if self._ledger.tests is None:
            self._ledger.open(tests)
            self._session.testscollected = len(tests)
            self._loop.call_later(LATECOMERS_S, self.post, self._begin_testing)
        elif tests != self._ledger.tests:
            self._fail(_difference(self._ledger.tests, tests, worker.name))

    def attempted(self, attempt: Attempt) -> None:
        self._ledger.finish(attempt)
        if attempt.status is Status.PASS:
            self._crew.leases.note_pass(attempt.cards)

    def untidy(self, last: Attempt, error: str) -> None:
        assert last.location is not None
        report = make_report(last.nodeid, last.location, "teardown", error)
        self._publisher.publish([report], last.cards)

    def failed_to_start(self, worker: Worker, problem: str) -> None:
        for card in worker.cards:
            self._blame.remove_card(CardRef(HOST, card))
        if len(self._roster.pool(HOST)) < self._count:
            self._fail(f"no worker can start: {problem}")
        else:
            headline = problem.partition("\n")[0]
            self._remark(
                f"{name_cards(worker.cards)} left out, as no worker starts there: {headline}"
            )

    def asked_to_stop(self, reason: str) -> None:
        self._interruption = self._interruption or reason

    def ended(self, worker: Worker, was_killed: bool, stuck: bool) -> None:
        if worker.attempt:
            self._ledger.abandon(worker.attempt)
        for card in worker.cards if stuck else ():
            if not self._roster[CardRef(HOST, card)].gone:
                self._blame.remove_card(CardRef(HOST, card))
                self._quarantine(card, f"a process of worker {worker.name} survived SIGKILL on it")
        self._crew.let_go(worker, was_killed)

    @property
    def _is_stopping(self) -> bool:
        asked = self._session.shouldfail or self._session.shouldstop
        return bool(asked or self._problem or self._interruption or self._ledger.is_complete)

    def _step(self) -> None:
        dispatcher, workers = self._dispatcher, self._crew.workers
        dispatcher.demands = self._ledger.review()
        if len(self._roster.pool(HOST)) < self._count and not self._is_stopping:
            self._fail(f"a worker needs {self._count} cards, and too few are left")
        if self._is_stopping:
            self._crew.ask_for({})
            for worker in workers:
                if worker.state in (State.STARTING, State.IDLE):
                    worker.dismiss()
            return
        if self._ledger.tests and all(worker.state is not State.STARTING for worker in workers):
            self._begin_testing()
        if not self._awaits_latecomers:
            dispatcher.feed()
        self._crew.ask_for(dispatcher.wishes())
        if not self._inbox.empty():
            return  # A lease was granted at once.
        is_quiet = all(worker.state is State.IDLE for worker in workers)
        is_stuck = is_quiet and not dispatcher.demands
        if is_stuck and (dispatcher.try_other_cards() or self._blame.relent()):
            self._step()
            return
        if not self._awaits_latecomers:
            dispatcher.send_home()
        self._watch_for_starvation()

    def _begin_testing(self) -> None:
        self._awaits_latecomers = False

    def _watch_for_starvation(self) -> None:
        if self._crew.workers and self._starvation:
            self._starvation.cancel()
            self._starvation = None
        elif not self._crew.workers and not self._starvation:
            limit = self._settings.card_wait_timeout
            self._starvation = self._loop.call_later(limit, self.post, self._give_up_waiting)

    def _give_up_waiting(self) -> None:
        limit = self._settings.card_wait_timeout
        self._fail(f"no card came free within the card_wait_timeout of {limit:g} s{self._obstacle}")

    def _deliver(self, reply: Reply) -> None:
        self._inbox.put_nowait(partial(self._handle, reply))

    def _handle(self, reply: Reply) -> None:
        match reply:
            case Granted():
                self._dispatcher.demands = self._ledger.review()
                self._crew.take_up(
                    reply, {} if self._is_stopping else self._dispatcher.wishes(), self
                )
            case Waiting():
                self._obstacle = f": {reply.resource} is held by {reply.holder}"
                self._publisher.say(f"waiting for {reply.resource}, held by {reply.holder}")
            case CardExcluded():
                self._blame.remove_card(CardRef(HOST, reply.card))
                self._remark(f"card {reply.card} left out: {reply.reason}")
            case Warned():
                self._remark(f"warning: {reply.message}")
            case RunStopped():
                self._fail(reply.reason)

    def _interrupt(self, number: int) -> None:
        for worker in self._crew.workers:
            worker.interrupt(at_once=self._interruption is not None)
        self.asked_to_stop(str(Interrupted(number)))

    def _quarantine(self, card: int, evidence: str) -> None:
        self._crew.leases.note_quarantine(card, evidence)
        self._remark(f"card {card} quarantined: {evidence}")

    def _remark(self, text: str) -> None:
        self._publisher.remarks.append(text)

    def _fail(self, problem: str) -> None:
        self._problem = self._problem or problem

    def _conclude(self) -> None:
        """Whatever kept a test from running, or spoils the verdict, shows as an error."""
        session, ledger = self._session, self._ledger
        ledger.close()
        if self._problem:
            ledger.give_up(self._problem.partition("\n")[0])
            self._publisher.fail_run(session, self._problem)
        elif self._interruption:
            left = f"{len(ledger.unreported)} of {len(ledger.tests or ())} tests did not run"
            self._publisher.fail_run(session, f"{self._interruption}; {left}")
            session.shouldstop = self._interruption
        elif ledger.flaky and self._settings.fail_on_flaky:
            flaky = f"fail_on_flaky is set, and {ledger.flaky} passed only on a later try"
            self._publisher.fail_run(session, flaky)


def _difference(
    first: Sequence[tuple[str, str | None]], later: Sequence[tuple[str, str | None]], name: str
) -> str:
    odd = sorted({nodeid for nodeid, _ in first} ^ {nodeid for nodeid, _ in later})
    how = f"not all have {odd[0]}" if odd else "their order differs"
    return f"worker {name} collected other tests than the first worker: {how}"
