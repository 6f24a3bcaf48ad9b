"""Tell the judge and the journal of each attempt, and report each test once it is decided."""

from collections.abc import Collection, Container, Sequence

import pytest

from presmoke.blame.judge import Demand, Judge, Review
from presmoke.blame.result import CaseInfo, Result
from presmoke.model.card import HostInfo
from presmoke.model.outcome import Purpose, Reason, Sign, Status
from presmoke.pytest_plugin.reports import Publisher, location_of, not_run
from presmoke.pytest_plugin.workers.attempt import WorkerAttempt
from presmoke.pytest_plugin.workers.backlog import Backlog
from presmoke.pytest_plugin.workers.catalog import SKIPPED_MODULES, Catalog
from presmoke.pytest_plugin.workers.run_log import RunLog


class WorkerOutcomes:
    """A test is in the backlog, or is `undecided` from its first attempt on, or has its outcome."""

    def __init__(
        self, host: HostInfo, retries: int, catalog: Catalog, publisher: Publisher, log: RunLog
    ) -> None:
        self.host = host.name
        self.judge = Judge([host], self, retries)
        self.catalog = catalog
        self.backlog = Backlog()
        self.undecided: dict[CaseInfo, list[WorkerAttempt]] = {}
        self._log = log
        self._publisher = publisher
        self._longest_pass_s = 0.0
        self._held_back: set[WorkerAttempt] = set()
        """Deciding attempts that a teardown may yet add an error to."""
        self._late_errors: dict[WorkerAttempt, list[str]] = {}

    # What the judge asks.

    def has_new_work(self, host: str) -> bool:
        return self.catalog.is_empty or bool(self.backlog.card_counts)

    def hosts_for(self, case: CaseInfo) -> Sequence[str]:
        return [self.host]

    def is_blocked(self, case: CaseInfo, host: str) -> bool:
        return False

    # Attempts.

    @property
    def is_complete(self) -> bool:
        return not self.has_new_work(self.host) and not self.undecided

    def add(self, tests: Sequence[tuple[CaseInfo, str | None]], alone: Container[CaseInfo]) -> None:
        """Take on newly collected tests, each with the name of its group."""
        self.backlog.add(tests, alone)
        self.judge.expect(test for test, _ in tests)

    def begin(self, test: CaseInfo, cards: tuple[int, ...], demand: Demand | None) -> WorkerAttempt:
        self.judge.begin(test, self.host, cards, demand.checks if demand else None)
        collected = self.catalog.collected.get(test)
        attempt = WorkerAttempt(test, cards, collected is not None and collected.provokes_error)
        if demand and demand.time_limit is not None:
            # A fresh worker must also set up what some earlier test once paid for.
            attempt.time_limit = demand.time_limit + 2 * self._longest_pass_s
            attempt.checks = demand.checks
        else:
            self.undecided.setdefault(test, [])
        self._log.begin(attempt, demand.purpose if demand else Purpose.FIRST)
        return attempt

    def abandon(self, attempt: WorkerAttempt) -> None:
        """Its worker ended before it began, or through no fault of the test."""
        self.judge.abandon(attempt.test)
        if attempt.is_control:
            return
        self._log.finish(attempt, Result(Status.FAIL, Reason.INTERRUPTED))
        if not self.undecided[attempt.test]:
            del self.undecided[attempt.test]
            self.backlog.put_back(attempt.test)

    def finish(self, attempt: WorkerAttempt) -> None:
        test, skip_is_expected = attempt.test, self.catalog.expects_skip(attempt.test)
        if attempt.is_control:
            result = attempt.result(0, skip_is_expected)
            if attempt.is_tentative and result.status is not Status.PASS:
                why = "it did not pass in a worker that had run other tests"
                self._log.finish(attempt, Result(Status.SKIP, Reason.SKIPPED, why))
                self.judge.abandon(test)
            else:
                self._log.finish(attempt, result)
                self.judge.finish_control(test, result)
            return
        self.undecided[test].append(attempt)
        result = attempt.result(len(self.undecided[test]), skip_is_expected)
        self._log.finish(attempt, result)
        self.judge.finish(test, result)
        if result.status is Status.PASS:
            self._longest_pass_s = max(self._longest_pass_s, result.seconds)

    def fail_control(self, test: CaseInfo, cards: tuple[int, ...], demand: Demand) -> None:
        """The worker that was to run it did not start."""
        result = Result(Status.FAIL, Reason.BROKEN, "its worker did not start", Sign.FAILED)
        self._log.finish(self.begin(test, cards, demand), result)
        self.judge.finish_control(test, result)

    def torn_down(self, attempt: WorkerAttempt, error: str | None) -> None:
        """Its worker has gone on or has ended, perhaps with an error."""
        attempt.awaits_teardown = False
        if error and not attempt.is_control:
            self._late_errors.setdefault(attempt, []).append(error)
        if attempt in self._held_back:
            self._held_back.remove(attempt)
            self._publish(attempt)

    def review(self) -> Review:
        """Report what is decided. Returns what the judge wants next, and all of its events."""
        review = self.judge.review()
        while review.outcomes:
            for test, result in review.outcomes.items():
                self._decide(test, result)
            events, review = review.events, self.judge.review()
            review.events[:0] = events
        return review

    def fail_misfits(self) -> bool:
        """Fail the tests for which too few cards are left. Returns whether there were any."""
        counts = [n for n in self.backlog.card_counts if not self.judge.fits(self.host, n)]
        for count in counts:
            self.give_up(self.backlog.take_all(count), Reason.NEEDS_CARDS, str(count))
        return bool(counts)

    # The end of the session.

    def close(self) -> list[CaseInfo]:
        """What has been seen stands. Returns the tests that did not run."""
        while self.judge.escalate():
            pass
        self.review()
        for test, attempts in list(self.undecided.items()):
            last = Result(attempts[-1].status, attempt=len(attempts))
            self._decide(test, self.judge.standing_failure(test) or last)
        left = (test for count in self.backlog.card_counts for test in self.backlog.take_all(count))
        return [test for test in left if test.key != SKIPPED_MODULES]

    def give_up(self, tests: Sequence[CaseInfo], kind: Reason, detail: str) -> None:
        result = Result(Status.FAIL, kind, detail)
        for test in tests:
            self.judge.conclude(test)
            self._log.conclude(test, result)
            self._publisher.publish(not_run(test.label, location_of(test.label), result.reason))

    def unreported_errors(self, quarantined: Collection[int]) -> list[str]:
        """What went wrong in a worker after a test, and is in no test's report."""
        return [
            f"after {attempt.test.label}: {error}"
            for attempt, errors in self._late_errors.items()
            if not any(card in quarantined for card in attempt.cards)
            for error in errors
        ]

    def _decide(self, test: CaseInfo, result: Result) -> None:
        self.judge.conclude(test)
        attempts = self.undecided.pop(test)
        if test.key == SKIPPED_MODULES:
            return
        assert result.attempt is not None
        deciding = attempts[result.attempt - 1]
        if result.kind is Reason.NEEDS_CARDS:
            self.give_up([test], result.kind, result.detail)
        elif not deciding.reports:
            self.give_up([test], Reason.BROKEN, "it left no report")
        elif deciding.awaits_teardown and deciding.status is not Status.FAIL:
            self._held_back.add(deciding)
        else:
            self._publish(deciding)

    def _publish(self, deciding: WorkerAttempt) -> None:
        test, log = deciding.test, self._log
        recorded = log.result(test)
        attempt = recorded.attempts[deciding.number - 1]
        result = attempt.result
        if result.kind is Reason.NEIGHBOURS:  # The session ended before it could run alone.
            result = Result(Status.FAIL, Reason.INTERRUPTED, attempt=deciding.number)
        # JUnit would give a failed test a second testcase for the error.
        if result.status is not Status.FAIL and deciding in self._late_errors:
            teardown, errors = deciding.reports[-1], "\n\n".join(self._late_errors.pop(deciding))
            teardown.outcome, teardown.longrepr = "failed", errors
            result = Result(Status.FAIL, Reason.BROKEN, _gist(errors), attempt=deciding.number)
        log.conclude(test, result)
        for report in deciding.reports:
            if report.failed:
                from presmoke.report.summaries import remarks_on

                notes = "\n".join([log.story(test), *remarks_on(attempt, log.record)])
                report.sections = [*report.sections, ("presmoke", notes)]
                _name_leftovers(report, deciding.leftovers)
        others = (each.status for each in recorded.attempts)
        is_worth_telling = len(recorded.attempts) > 1 and set(others) != {Status.SKIP}
        story = log.story(test) if is_worth_telling else ""
        if result.status is not Status.FAIL:  # pytest shows the output of a failure.
            self._publisher.show_output(deciding.reports[-1])
        self._publisher.publish(deciding.reports, deciding.cards, story, recorded.flaky)


def _gist(error: str) -> str:
    """One line for an error that came after its test: the exception, else how the text begins."""
    lines = error.splitlines()
    raised = (line[1:].strip() for line in lines if line.startswith("E  "))
    return f"at teardown: {next(raised, lines[0])}"


def _name_leftovers(report: pytest.TestReport, leftovers: Sequence[str]) -> None:
    """In the failure's own text, since JUnit leaves sections out."""
    if leftovers:
        title, text = "processes that earlier tests left running", "\n".join(leftovers)
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section(title, text)
        else:
            report.longrepr = f"{report.longrepr}\n\n{title}:\n{text}"
