"""Tell the judge of each attempt, and report each test once, when the judge has decided."""

from collections.abc import Collection, Sequence

import pytest

from presmoke.ascend.codes import RUNTIME_CODES
from presmoke.faults.judge import Demand, Judge, Review
from presmoke.faults.result import CaseInfo, Result
from presmoke.model.card import HostInfo
from presmoke.model.outcome import Reason, Sign, Status
from presmoke.pytest_plugin.reports import Publisher, location_of, not_run
from presmoke.pytest_plugin.workers.attempt import Attempt
from presmoke.pytest_plugin.workers.backlog import Backlog
from presmoke.pytest_plugin.workers.catalog import SKIPPED_MODULES, Catalog


class Outcomes:
    """A test is in the backlog, or is `undecided` from its first attempt on, or has its outcome."""

    def __init__(
        self, host: HostInfo, retries: int, catalog: Catalog, publisher: Publisher
    ) -> None:
        self.host = host.name
        self.judge = Judge([host], self, retries)
        self.catalog = catalog
        self.backlog = Backlog()
        self.undecided: dict[CaseInfo, list[Attempt]] = {}
        self.statuses: set[Status] = set()
        """Of the tests that have been reported."""
        self.flaky = 0
        self._publisher = publisher
        self._longest_pass_s = 0.0
        self._held_back: dict[Attempt, list[Attempt]] = {}
        """Deciding attempts that a teardown may yet add an error to, with all of their test's."""
        self._late_errors: dict[Attempt, list[str]] = {}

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

    def begin(self, test: CaseInfo, cards: tuple[int, ...], demand: Demand | None) -> Attempt:
        self.judge.begin(test, self.host, cards, demand.checks if demand else None)
        if demand and demand.time_limit is not None:
            # A fresh worker must also set up what some earlier test once paid for.
            return Attempt(test, cards, demand.time_limit + 2 * self._longest_pass_s)
        self.undecided.setdefault(test, [])
        return Attempt(test, cards)

    def abandon(self, attempt: Attempt) -> None:
        self.judge.abandon(attempt.test)
        if not attempt.is_control and not self.undecided[attempt.test]:
            del self.undecided[attempt.test]
            self.backlog.put_back(attempt.test)

    def finish(self, attempt: Attempt) -> None:
        test, skip_is_expected = attempt.test, self.catalog.expects_skip(attempt.test)
        if attempt.is_control:
            self.judge.finish_control(test, attempt.result(0, skip_is_expected))
            return
        self.undecided[test].append(attempt)
        result = attempt.result(len(self.undecided[test]), skip_is_expected)
        self.judge.finish(test, result)
        if result.status is Status.PASS:
            self._longest_pass_s = max(self._longest_pass_s, result.seconds)

    def fail_control(self, test: CaseInfo, cards: tuple[int, ...], demand: Demand) -> None:
        """The worker that was to run it did not start."""
        self.judge.begin(test, self.host, cards, demand.checks)
        self.judge.finish_control(test, Result(Status.FAIL, Reason.BROKEN, sign=Sign.FAILED))

    def torn_down(self, attempt: Attempt, error: str | None) -> None:
        """Its worker has gone on or has ended, perhaps with an error."""
        attempt.awaits_teardown = False
        if error and not attempt.is_control:
            self._late_errors.setdefault(attempt, []).append(error)
        if attempt in self._held_back:
            self._publish(attempt, self._held_back.pop(attempt))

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
            self.give_up(self.backlog.take_all(count), Reason.NEEDS_CARDS.text(count))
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

    def give_up(self, tests: Sequence[CaseInfo], reason: str) -> None:
        for test in tests:
            self.statuses.add(Status.FAIL)
            self._publisher.publish(not_run(test.label, location_of(test.label), reason))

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
            self.give_up([test], result.reason)
        elif not deciding.reports:
            self.give_up([test], "it left no report")
        elif deciding.awaits_teardown and deciding.status is not Status.FAIL:
            self._held_back[deciding] = attempts
        else:
            self._publish(deciding, attempts)

    def _publish(self, deciding: Attempt, attempts: Sequence[Attempt]) -> None:
        statuses = {attempt.status for attempt in attempts}
        is_worth_telling = len(attempts) > 1 and statuses != {Status.SKIP}
        story = ", then ".join(attempt.story for attempt in attempts) if is_worth_telling else ""
        flaky = deciding.status is Status.PASS and len(statuses) > 1
        self.flaky += flaky
        self.statuses.add(deciding.status)
        notes = [
            story or deciding.story,
            *(f"runtime error {code}: {RUNTIME_CODES[code].meaning}" for code in deciding.codes),
        ]
        # JUnit would give a failed test a second testcase for the error.
        if deciding.status is not Status.FAIL and deciding in self._late_errors:
            teardown = deciding.reports[-1]
            teardown.outcome = "failed"
            teardown.longrepr = "\n\n".join(self._late_errors.pop(deciding))
        for report in deciding.reports:
            if report.failed:
                report.sections = [*report.sections, ("presmoke", "\n".join(dict.fromkeys(notes)))]
                _name_leftovers(report, deciding.leftovers)
        self._publisher.publish(deciding.reports, deciding.cards, story, flaky)


def _name_leftovers(report: pytest.TestReport, leftovers: Sequence[str]) -> None:
    """In the failure's own text, since JUnit leaves sections out."""
    if leftovers:
        title, text = "processes that earlier tests left running", "\n".join(leftovers)
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section(title, text)
        else:
            report.longrepr = f"{report.longrepr}\n\n{title}:\n{text}"
