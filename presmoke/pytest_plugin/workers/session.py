"""The event loop of a session. All that happens passes through one inbox."""

import asyncio
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import pytest

from presmoke.accel.codes import deciding_group, find_codes
from presmoke.blame.classify import sign_of_codes
from presmoke.blame.result import CaseInfo
from presmoke.cards.waiting import WaitLimit
from presmoke.keeper.protocol import Outcome
from presmoke.keeper.shared_memory import describe_kept
from presmoke.model.card import CardRef
from presmoke.model.events import (
    CardChecked,
    CardExcluded,
    CardQuarantined,
    Event,
    RunStopped,
    Waiting,
    Warned,
)
from presmoke.model.messages import Granted, Reply
from presmoke.model.outcome import CodeGroup, Reason, Sign, Status
from presmoke.pytest_plugin.reports import Publisher
from presmoke.pytest_plugin.signals import redirecting_signals
from presmoke.pytest_plugin.workers.attempt import WorkerAttempt
from presmoke.pytest_plugin.workers.catalog import Catalog, WorkerCollection
from presmoke.pytest_plugin.workers.dispatcher import Dispatcher, DispatchLimits
from presmoke.pytest_plugin.workers.judging import WorkerOutcomes
from presmoke.pytest_plugin.workers.machine import Machine
from presmoke.pytest_plugin.workers.run_log import RunLog
from presmoke.pytest_plugin.workers.symptoms import says_out_of_memory
from presmoke.pytest_plugin.workers.worker_pool import WorkerPool
from presmoke.pytest_plugin.workers.worker_state import Interim, Worker, WorkerPhase
from presmoke.util.background import Background
from presmoke.util.interrupts import Interrupted
from presmoke.util.text import count

LATECOMERS_S = 10.0
"""How long the first worker waits for the others, so that a short suite sees every card."""
LAST_CHECKS_S = 15.0
"""How long a session whose tests all have their outcome waits for a card that it would check."""


class Session:
    def __init__(
        self,
        session: pytest.Session,
        machine: Machine,
        limits: DispatchLimits,
        publisher: Publisher,
        log: RunLog,
    ) -> None:
        self._session = session
        self._machine = machine
        self._limits = limits
        self._publisher = publisher
        self._log = log
        self._host = machine.info.name
        self._catalog = Catalog(limits.cards_per_worker, len(machine.info.pool))
        retries = machine.settings.retry_limit
        self._outcomes = WorkerOutcomes(machine.info, retries, self._catalog, publisher, log)
        self._judge = self._outcomes.judge
        self._collect_errors: set[str] = set()
        self._quarantined: set[int] = set()
        self._lost_keepers: set[object] = set()
        """The tests, and the cards of workers without one, whose keeper has been killed."""
        self._awaits_latecomers = True
        self._wait = WaitLimit(machine.settings.card_wait_timeout, "card_wait_timeout")
        self._background = Background(lambda error: self._fail(str(error)))
        self._is_done = False
        self._problem: str | None = None
        """Why the session cannot go on."""
        self._interruption: str | None = None
        self._signal: int | None = None

    async def run(self, while_workers_start: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._inbox: asyncio.Queue[Callable[[], object]] = asyncio.Queue()
        self._idle_work = [while_workers_start]
        config, record = self._session.config, self._log.record
        self._pool = WorkerPool(config, self._machine, record, self._deliver)
        self._dispatcher = Dispatcher(self._outcomes, self._pool.workers, self._limits)
        try:
            with redirecting_signals(lambda number: self.post(partial(self._interrupt, number))):
                self._step()
                has_news = False
                while self._pool.workers or not self._is_stopping:
                    work = await self._inbox.get()
                    work()
                    has_news |= not isinstance(work, Interim)
                    if has_news and self._inbox.empty():
                        has_news = False
                        self._step()
                self._conclude()
                await self._pool.drain()
        finally:
            self._pool.leases.close()

    # What workers tell.

    def post(self, work: Callable[[], object]) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._inbox.put_nowait, work)

    def connected(self) -> None:
        """Once the workers have begun to load pytest, this process has time for other work."""
        while self._idle_work and all(worker.is_connected for worker in self._pool.workers):
            self._idle_work.pop()()

    def collected(self, worker: Worker, collection: WorkerCollection) -> None:
        errors = "\n".join(report.longreprtext for report in collection.errors)
        group = deciding_group(find_codes(errors))
        is_crowded = worker.had_neighbours and (
            group is CodeGroup.MEMORY or (errors and says_out_of_memory(errors))
        )
        if is_crowded or sign_of_codes({group}):
            self.failed_to_start(worker, f"a device error during the collection\n\n{errors}")
            worker.dismiss()
            return
        for report in collection.errors:
            if report.nodeid not in self._collect_errors:
                self._collect_errors.add(report.nodeid)
                self._report_collector(report)
        if odd := self._catalog.odd_test(collection):
            other = f"worker {worker.name} collected other tests than the first worker"
            self._fail(f"{other}: not all have {odd}")
            return
        if self._catalog.is_empty:
            self._loop.call_later(LATECOMERS_S, self.post, self._begin_testing)
        added, collected = self._catalog.add(collection), self._catalog.collected
        self._log.add_tests((test, collected[test]) for test, _ in added if test in collected)
        self._outcomes.add(added, self._must_be_alone([t for t, _ in added if t in collected]))
        self._session.testscollected = len(self._catalog.tests)

    def attempted(self, worker: Worker, attempt: WorkerAttempt) -> None:
        may_be_full = (
            attempt.has_failed
            and not attempt.had_neighbours
            and attempt.result(0, False).sign in (Sign.FAILED, Sign.WRONG, Sign.FAULT)
            and self._pool.memory.may_explain(attempt.cards, attempt.lacked_memory)
        )
        if may_be_full:
            worker.unjudged = attempt
        else:
            self._judge_attempt(attempt)

    def torn_down(self, last: WorkerAttempt, error: str | None) -> None:
        self._outcomes.torn_down(last, error)

    def failed_to_start(self, worker: Worker, problem: str) -> None:
        headline = problem.partition("\n")[0]
        if worker.had_neighbours:
            room = self._dispatcher.occupancy.lower_capacity(card := worker.cards[0])
            fewer = f"card {card} gets at most {count(room, 'worker')}"
            self._log.note(Warned(message=f"{fewer}, as one more did not start: {headline}"))
            return
        self._review()
        for test in self._dispatcher.demands_for(worker):
            if (demand := self._dispatcher.demands[test]).checks is not None:
                self._outcomes.fail_control(test, worker.cards, demand)
                return
        for card in worker.cards:
            reason = f"no worker starts there: {headline}"
            self._handle(CardExcluded(host=self._host, card=card, reason=reason))
        if not self._judge.fits(self._host, self._limits.cards_per_worker):
            self._fail(f"no worker can start: {problem}")

    def forgives_lost_keeper(self, worker: Worker) -> bool:
        """Only once, since the test itself may be what kills it."""
        subject = worker.attempt.test if worker.attempt else worker.cards
        is_first = subject not in self._lost_keepers
        self._lost_keepers.add(subject)
        return is_first

    def asked_to_stop(self, reason: str) -> None:
        self._interruption = self._interruption or reason

    def ended(self, worker: Worker, was_killed: bool, outcome: Outcome) -> None:
        if kept := outcome.kept_segments:
            self._log.note(Warned(message=f"worker {worker.name}: {describe_kept(kept)}"))
        if worker.attempt:
            self._outcomes.abandon(worker.attempt)
        for card in worker.cards if outcome.stuck else ():
            self._judge.remove_cards(self._host, [card])
            self._quarantine(card, f"a process of worker {worker.name} survived SIGKILL on it")
        if worker.unjudged and not self._is_stopping:
            look = self._look_at_memory(worker.unjudged)
            self._background.spawn(look).add_done_callback(
                lambda _: self.post(partial(self._let_go, worker, was_killed))
            )
        else:
            self._let_go(worker, was_killed)

    async def _look_at_memory(self, attempt: WorkerAttempt) -> None:
        """A failure on a card that others have filled is evidence against neither side."""
        filled = await self._pool.memory.look(attempt.test, attempt.cards, attempt.lacked_memory)
        if filled:
            attempt.full_card = Sign.BUSY if filled.came_free else Sign.FULL
            attempt.hints = filled.hints

    def _let_go(self, worker: Worker, was_killed: bool) -> None:
        if worker.unjudged:
            self._judge_attempt(worker.unjudged)
        self._pool.let_go(worker, was_killed)

    def _judge_attempt(self, attempt: WorkerAttempt) -> None:
        self._outcomes.finish(attempt)
        self._pool.memory.note_use(attempt.test, attempt.cards)
        if attempt.status is Status.PASS:
            self._pool.leases.note_pass(attempt.cards)

    def _must_be_alone(self, tests: list[CaseInfo]) -> set[CaseInfo]:
        """The tests that their marks or the history keep from sharing a card."""
        if self._limits.workers_per_card == 1 or not tests:
            return set()
        from presmoke.run.ordering import needed_alone

        known = needed_alone(self._machine.settings, self._log.record.is_virtual)
        collected, key_of = self._catalog.collected, self._log.key_of
        return {t for t in tests if t.cards == 1 and (collected[t].exclusive or key_of(t) in known)}

    # What to do next.

    @property
    def _is_stopping(self) -> bool:
        asked = self._session.shouldfail or self._session.shouldstop
        return bool(asked or self._problem or self._interruption or self._is_done)

    def _step(self) -> None:
        dispatcher, workers = self._dispatcher, self._pool.workers
        if self._log.error:
            self._fail(f"the run cannot be recorded: {self._log.error}")
        if not self._catalog.is_empty and all(w.state is not WorkerPhase.STARTING for w in workers):
            self._begin_testing()
        self._review()
        while not self._is_stopping and self._advance():
            self._review()
        if self._is_stopping:
            self._pool.ask_for({})
            for worker in workers:
                if worker.state in (WorkerPhase.STARTING, WorkerPhase.IDLE):
                    worker.dismiss()
            return
        self._pool.ask_for(dispatcher.needs())
        if not self._inbox.empty():
            return  # A lease was granted at once.
        if not self._awaits_latecomers:
            dispatcher.dismiss_unneeded()
        self._watch_for_starvation()

    def _review(self) -> None:
        review = self._outcomes.review()
        for event in review.events:
            self._handle(event)
        failures_left = (
            self._session.config.option.maxfail or math.inf
        ) - self._session.testsfailed
        self._dispatcher.follow(review, self._pool.probing, failures_left)

    def _advance(self) -> bool:
        """Returns whether anything changed on which the judge may have more to say."""
        dispatcher, outcomes, size = self._dispatcher, self._outcomes, self._limits.cards_per_worker
        if not outcomes.is_complete and not self._judge.fits(self._host, size):
            self._fail(f"a worker needs {size} cards, and too few are left")
            return False
        if outcomes.fail_misfits():
            return True
        while not self._awaits_latecomers and dispatcher.feed():
            if not dispatcher.is_routine:
                return True
        is_at_work = self._pool.probing or any(w.attempt or w.unjudged for w in self._pool.workers)
        if is_at_work or dispatcher.has_work:
            return False
        self._is_done = outcomes.is_complete
        return self._judge.escalate()

    def _begin_testing(self) -> None:
        self._awaits_latecomers = False

    def _watch_for_starvation(self) -> None:
        is_starved = not self._pool.workers and not self._pool.probing
        if self._outcomes.is_complete:
            self._wait.limit = LAST_CHECKS_S
        self._wait.watch(self._loop, is_starved, partial(self.post, self._give_up_waiting))

    def _give_up_waiting(self) -> None:
        self._is_done = self._outcomes.is_complete
        if not self._is_done:
            self._fail(self._wait.reason)

    # What the host and the judge tell.

    def _deliver(self, reply: Reply) -> None:
        self._inbox.put_nowait(partial(self._handle, reply))

    def _handle(self, reply: Reply | Event) -> None:
        if isinstance(reply, Event) and not isinstance(reply, CardQuarantined | RunStopped):
            self._log.note(reply)
        match reply:
            case Granted():
                self._review()
                needs = {} if self._is_stopping else self._dispatcher.needs()
                self._pool.take_up(reply, needs, self)
                self._dispatcher.occupancy.note_neighbours()
            case CardChecked():
                self._pool.probing.remove(reply.card)
                self._judge.finish_probe(
                    CardRef(reply.host, reply.card), reply.status, reply.reason
                )
            case CardQuarantined():
                self._quarantine(reply.card, reply.evidence)
            case Waiting():
                self._wait.obstacle = reply
                self._publisher.say(f"waiting for {reply.resource}, held by {reply.holder}")
            case CardExcluded():
                self._judge.remove_cards(self._host, [reply.card])
                self._publisher.remarks.append(f"card {reply.card} left out: {reply.reason}")
            case RunStopped():
                self._fail(reply.reason)

    def _interrupt(self, number: int) -> None:
        for worker in self._pool.workers:
            worker.interrupt(at_once=self._interruption is not None)
        self._signal = self._signal or number
        self.asked_to_stop(str(Interrupted(number)))

    def _quarantine(self, card: int, evidence: str) -> None:
        if card not in self._quarantined:
            self._quarantined.add(card)
            self._pool.leases.note_quarantine(card, evidence)
            self._log.note(CardQuarantined(host=self._host, card=card, evidence=evidence))

    def _report_collector(self, report: pytest.CollectReport) -> None:
        config = self._session.config
        path, *rest = report.nodeid.partition("::")
        path = os.path.relpath(config.rootpath / path, config.invocation_params.dir)
        self._log.add_collector(report, path + "".join(rest))
        config.hook.pytest_collectreport(report=report)

    def _fail(self, problem: str) -> None:
        self._problem = self._problem or problem

    def _conclude(self) -> None:
        """Record whatever kept a test from running, or went wrong outside of one."""
        outcomes, log = self._outcomes, self._log
        left = outcomes.close()
        for report in self._catalog.skipped.values():
            self._report_collector(report)
        for error in outcomes.unreported_errors(self._quarantined):
            log.stop(error)
        if self._problem:
            outcomes.give_up(left, Reason.BROKEN, self._problem.partition("\n")[0])
            log.stop(self._problem)
        elif self._interruption:
            total = len(self._catalog.tests)
            reason = f"{self._interruption}; {len(left)} of {total} tests did not run"
            log.stop(reason, self._signal, int(pytest.ExitCode.INTERRUPTED))
            self._session.shouldstop = self._interruption
