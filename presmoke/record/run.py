"""A run as the reports see it."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct

from presmoke.blame.result import Result
from presmoke.model.card import Card, HostInfo
from presmoke.model.case import Stage
from presmoke.model.events import (
    CardChecked,
    Event,
    RunStarted,
    RunStopped,
    Sampled,
    SnapshotTaken,
    StageFinished,
)
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.layout import AttemptFiles
from presmoke.model.outcome import Blame, InnerTests, Origin, Purpose, Reason, Sign, Status
from presmoke.model.plan import PlannedCase
from presmoke.model.profile import ProfileSummary


class Step(Struct):
    """One stage of one attempt."""

    stage: Stage
    command: str
    started: float
    cards: tuple[int, ...]
    end: StageFinished | None = None
    """None if the run was killed meanwhile."""
    rc: int | None = None
    duration_s: float = 0.0
    wait_s: float = 0.0

    def finish(self, end: StageFinished) -> None:
        self.end, self.rc, self.duration_s, self.wait_s = end, end.rc, end.duration_s, end.wait_s


class Attempt(Struct, eq=False):
    number: int
    host: str
    purpose: Purpose
    files: AttemptFiles
    cards: tuple[int, ...] = ()
    steps: list[Step] = []
    status: Status | None = None
    """In a RunRecord, it is always set."""
    reason: str = ""
    kind: Reason = Reason.NONE
    sign: Sign = Sign.NONE
    had_neighbours: bool = False
    is_alone: bool = False
    ended: float = 0.0
    has_profile: bool = False
    has_runtime_logs: bool = False
    analysis: ProfileSummary | None = None

    @property
    def duration_s(self) -> float:
        """Its stages, and its wait for a card."""
        return sum([step.duration_s + step.wait_s for step in self.steps])

    @property
    def result(self) -> Result:
        assert self.status is not None
        detail = self.kind.detail_of(self.reason)
        return Result(self.status, self.kind, detail or "", self.sign, self.number)

    @property
    def went_wrong(self) -> bool:
        """It ran to an end of its own, and did not pass."""
        return self.status is not Status.PASS and not self.kind.cuts_short

    @property
    def has_failed(self) -> bool:
        """It went wrong, and did not skip itself."""
        return self.went_wrong and self.status is Status.FAIL

    @property
    def failing_step(self) -> Step | None:
        return self.steps[-1] if self.status is Status.FAIL else None

    @property
    def rc(self) -> int | None:
        return self.steps[-1].rc

    @property
    def codes(self) -> list[str]:
        ends = (step.end for step in self.steps if step.end)
        return list(dict.fromkeys(code for end in ends for code in end.codes))

    @property
    def tests(self) -> InnerTests | None:
        end = self.steps[-1].end
        return end.tests if end else None


class CaseResult(Struct, eq=False):
    case: PlannedCase
    attempts: list[Attempt] = []
    is_final: bool = False
    """Otherwise the run ended early, the status is derived, and a resume runs the case."""
    status: Status = Status.SKIP
    reason: str = ""
    kind: Reason = Reason.NONE
    deciding: Attempt | None = None
    blame: Blame = None
    evidence: str = ""
    origin: Origin | None = None
    needed_alone: bool = False
    """It passed once it had a card to itself, and not before, though the card was sound."""

    @property
    def flaky(self) -> bool:
        return self.status is Status.PASS and any(a.went_wrong for a in self.attempts)

    @property
    def duration_s(self) -> float:
        return sum(attempt.duration_s for attempt in self.attempts)


class CardRecord(Struct, eq=False):
    host: str
    card: Card
    state: Literal["ok", "quarantined", "excluded"] = "ok"
    evidence: str = ""
    """Why it is in quarantine or excluded."""
    quarantined_at: float | None = None
    checks: list[CardChecked] = []
    victims: list[CaseResult] = []
    """The cases whose failure on it has the blame `card`."""
    busy_s: float = 0.0
    passed: int = 0
    failed: int = 0


class RunRecord(Struct, eq=False, dict=True):
    directory: Path
    start: RunStarted
    events: list[Event]
    results: list[CaseResult]
    fingerprint: Fingerprint
    hosts: dict[str, HostInfo] = {}
    cards: dict[tuple[str, int], CardRecord] = {}
    snapshots: list[SnapshotTaken] = []
    samples: list[Sampled] = []
    warnings: list[str] = []
    stops: list[RunStopped] = []
    has_finished: bool = False
    tried_commit: str | None = None
    """Where its failed cases ran again, for `--against`."""
    is_virtual: bool = False
    """Whether any card of any of its parts was."""
    elapsed_s: float = 0.0
    """Without the pauses before resumes."""

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for result in self.results for attempt in result.attempts]

    @cached_property
    def counts(self) -> dict[str, int]:
        tally = Counter(result.status for result in self.results)
        return {status.value: tally[status] for status in Status}

    @cached_property
    def failures(self) -> list[CaseResult]:
        return [result for result in self.results if result.status is Status.FAIL]

    @cached_property
    def flaky(self) -> list[CaseResult]:
        return [result for result in self.results if result.flaky]

    @cached_property
    def problems(self) -> list[str]:
        """Why the run is red, besides its failures."""
        problems = list(dict.fromkeys(stop.reason for stop in self.stops))
        if not self.has_finished:
            problems.append("the run was killed, or is still going")
        if self.is_partial:
            missing = sum(not result.is_final for result in self.results)
            problems.append(
                f"the run is partial: {missing} of {len(self.results)} cases did not end"
            )
        for host in self.hosts_without_a_driver:
            cause = f"npu-smi: {host.npu_smi_error}" if host.npu_smi_error else "CANN is missing"
            problems.append(f"every case that took a card skipped itself, and {cause}")
        if self.untested and not (problems or self.failures):
            problems.append(_nothing_passed(self.untested))
        if self.start.options.fail_on_flaky and self.flaky:
            problems.append(f"--fail-on-flaky, and {len(self.flaky)} passed only on a later try")
        return problems

    @cached_property
    def untested(self) -> list[CaseResult]:
        """The cases whose pass a green run needs, if none of them passed.

        Those are the ones that take cards, or in a run without any such, all that were asked for.
        """
        work = [result for result in self.results if result.case.tests_cards]
        work = work or [result for result in self.results if result.case.is_work]
        has_passed = any(result.status is Status.PASS for result in work)
        return [] if has_passed or self.start.options.dry_run else work

    @property
    def hosts_without_a_driver(self) -> list[HostInfo]:
        """The hosts that cannot reach their cards, on which every case skipped itself."""
        hosts = []
        for name, host in self.hosts.items():
            if host.npu_smi_error or host.lacks_runtime:
                statuses = {a.status for a in self.attempts if a.host == name and a.cards}
                if statuses == {Status.SKIP}:
                    hosts.append(host)
        return hosts

    @property
    def is_partial(self) -> bool:
        return not all(result.is_final for result in self.results)

    @property
    def verdict(self) -> Status:
        """The one place that decides it."""
        return Status.FAIL if self.failures or self.problems else Status.PASS

    @property
    def exit_signal(self) -> int | None:
        return next((stop.signal for stop in self.stops if stop.signal), None)

    @property
    def exit_code(self) -> int:
        if given := [stop.exit_code for stop in self.stops if stop.exit_code]:
            return given[-1]
        return 128 + self.exit_signal if self.exit_signal else int(self.verdict is Status.FAIL)

    @property
    def nothing_ran(self) -> bool:
        return all(
            r.status is Status.SKIP and r.kind is not Reason.KNOWN_FAILURE for r in self.results
        )

    @property
    def ended(self) -> float:
        return self.events[-1].time


def _nothing_passed(skipped: list[CaseResult]) -> str:
    reason, count = Counter(result.reason for result in skipped).most_common(1)[0]
    where = " on a card" if skipped[0].case.tests_cards else ""
    return (
        f'no case passed{where}: {count} of {len(skipped)} skipped with "{reason}". '
        "Give the cases what they need, or declare their skip with `skip`"
    )
