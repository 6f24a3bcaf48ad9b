"""Give each test one outcome. Attempts are held back until the gate's Blame has decided."""

from collections.abc import Callable, Sequence

import pytest

from presmoke.ascend.codes import RUNTIME_CODES
from presmoke.model.card import CardRef
from presmoke.model.outcome import Purpose, Status
from presmoke.pytest_plugin.reports import Publisher, not_run
from presmoke.pytest_plugin.workers.attempt import Attempt
from presmoke.pytest_plugin.workers.backlog import Backlog
from presmoke.pytest_plugin.workers.blame import Blame
from presmoke.pytest_plugin.workers.result import Result, Subject
from presmoke.pytest_plugin.workers.roster import Demand

HOST = "local"


class Outcomes:
    """A test is in the backlog, or has attempts that are `undecided`, or has been published."""

    def __init__(
        self,
        blame: Blame,
        cards_per_test: int,
        publisher: Publisher,
        on_quarantine: Callable[[int, str], None],
    ) -> None:
        self.blame = blame
        self._count = cards_per_test
        self._publisher = publisher
        self._on_quarantine = on_quarantine
        self.tests: Sequence[tuple[str, str | None]] | None = None
        """The id and the group of each, once a worker has collected them."""
        self.backlog = Backlog()
        self.undecided: dict[int, list[Attempt]] = {}
        self.unreported: dict[int, Subject] = {}
        self.flaky = 0

    def open(self, tests: Sequence[tuple[str, str | None]]) -> None:
        self.tests = tests
        self.backlog = Backlog([group for _, group in tests])
        # Each is a kin of its own, or a card could hang on every parameter of one function.
        self.unreported = {
            index: Subject(index, nodeid, index, self._count, (HOST,))
            for index, (nodeid, _) in enumerate(tests)
        }

    @property
    def is_complete(self) -> bool:
        return self.tests is not None and not self.unreported

    def begin(self, index: int, purpose: Purpose, cards: tuple[int, ...]) -> Attempt:
        subject = self.unreported[index]
        self.blame.begin(subject, purpose, [CardRef(HOST, card) for card in cards])
        return Attempt(index, subject.label, cards)

    def abandon(self, attempt: Attempt) -> None:
        self.blame.abandon(self.unreported[attempt.index])
        if attempt.index not in self.undecided:
            self.backlog.put_back(attempt.index)

    def finish(self, attempt: Attempt) -> None:
        attempts = self.undecided.setdefault(attempt.index, [])
        attempts.append(attempt)
        proven = all(self.blame.roster[CardRef(HOST, card)].has_passed for card in attempt.cards)
        self.blame.finish(self.unreported[attempt.index], attempt.result(len(attempts), proven))

    def review(self) -> dict[int, Demand]:
        """Publish what is decided. Returns the further attempts that are wanted."""
        review = self.blame.review()
        for card, evidence in review.quarantines:
            self._on_quarantine(card.id, evidence)
        for subject, result in review.outcomes:
            self._decide(_index(subject), result)
        return {_index(subject): demand for subject, demand in review.demands.items()}

    def close(self) -> None:
        """The session ends early, so what has been seen stands."""
        while self.blame.relent():
            pass
        self.review()
        for index, attempts in list(self.undecided.items()):
            self._publish(index, attempts[-1])

    def give_up(self, reason: str) -> None:
        for subject in self.unreported.values():
            self._publisher.publish(_not_run(subject.label, reason))
        self.unreported.clear()

    def _decide(self, index: int, result: Result) -> None:
        deciding = self.undecided[index][result.attempt - 1]
        if result.status is deciding.status:
            self._publish(index, deciding)
        else:  # It should run again, but too few cards are left.
            self._publish(index, deciding, _not_run(deciding.nodeid, result.reason))

    def _publish(
        self, index: int, deciding: Attempt, instead: Sequence[pytest.TestReport] = ()
    ) -> None:
        reports = instead or deciding.reports or _not_run(deciding.nodeid, "it left no report")
        attempts = self.undecided.pop(index)
        del self.unreported[index]
        statuses = {attempt.status for attempt in attempts}
        is_worth_telling = len(attempts) > 1 and statuses != {Status.SKIP}
        story = ", then ".join(attempt.story for attempt in attempts) if is_worth_telling else ""
        flaky = deciding.status is Status.PASS and len(statuses) > 1
        self.flaky += flaky
        notes = [f"runtime error {c}: {RUNTIME_CODES[c].meaning}" for c in deciding.codes]
        for report in reports:
            if report.failed:
                about = "\n".join([story or deciding.story, *dict.fromkeys(notes)])
                report.sections = [*report.sections, ("presmoke", about)]
        self._publisher.publish(reports, deciding.cards, story, flaky)


def _index(subject: Subject) -> int:
    assert isinstance(subject.key, int)
    return subject.key


def _not_run(nodeid: str, reason: str) -> list[pytest.TestReport]:
    path, _, name = nodeid.partition("::")
    return not_run(nodeid, (path, None, name), reason)
