"""One try of a test on a worker, and what it shows."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

import pytest

from presmoke.ascend.codes import RUNTIME_CODES, has_device_fault
from presmoke.model.card import name_cards
from presmoke.model.outcome import Status
from presmoke.pytest_plugin.reports import Location, make_report
from presmoke.pytest_plugin.workers.result import INTERRUPTED, TIMEOUT, Result, Sign

CRASHED = "crashed"
DEVICE_FAULT = "device fault"
_VERBS = {TIMEOUT: "timed out", CRASHED: "crashed", DEVICE_FAULT: "hit a device fault"}


@dataclass(eq=False)
class Attempt:
    index: int
    nodeid: str
    cards: tuple[int, ...]
    location: Location | None = None
    """Known once the worker has begun with it."""
    reports: list[pytest.TestReport] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    cut_short_by: str = ""
    stuck: bool = False
    began: float = field(default_factory=time.time)

    def begin_round(self, location: Location) -> None:
        """pytest-rerunfailures makes several. Each teardown would be a testcase in JUnit."""
        self.location = location
        reruns = (report for report in self.reports if str(report.outcome) == "rerun")
        self.reports = [report for report in reruns if report.when != "teardown"]

    def cut_short(self, reason: str, message: str, sections: list[tuple[str, str]]) -> None:
        """The worker is gone, so it falls to us to report the phase that it was in."""
        assert self.location is not None
        self.cut_short_by = reason
        if earlier := [report for report in self.reports if report.failed]:
            message += f"\n\nBefore that, the test had failed:\n{earlier[0].longreprtext}"
        self.begin_round(self.location)
        now = time.time()
        times = {"start": self.began, "stop": now, "duration": now - self.began}
        nodeid, location = self.nodeid, self.location
        self.reports += [
            make_report(nodeid, location, "call", message, sections=sections, **times),
            make_report(nodeid, location, "teardown", sections=sections),
        ]

    @property
    def status(self) -> Status:
        if any(report.failed for report in self.reports):
            return Status.FAIL
        has_passed = any(report.passed and report.when == "call" for report in self.reports)
        return Status.PASS if has_passed else Status.SKIP

    @property
    def reason(self) -> str:
        if self.status is Status.FAIL and self.cut_short_by != TIMEOUT:
            return DEVICE_FAULT if has_device_fault(self.codes) else self.cut_short_by
        return self.cut_short_by

    @property
    def story(self) -> str:
        plain = {Status.PASS: "passed", Status.FAIL: "failed", Status.SKIP: "skipped itself"}
        return f"{_VERBS.get(self.reason) or plain[self.status]} on {name_cards(self.cards)}"

    def result(self, number: int, cards_have_passed: bool) -> Result:
        """Skips are common in pytest, so they count only against cards that passed nothing."""
        if self.reason in (TIMEOUT, DEVICE_FAULT) or self.stuck:
            sign = Sign.FAULT
        elif self.reason == INTERRUPTED:
            sign = Sign.NONE
        elif self.status is Status.SKIP:
            is_marked = any("skip" in report.keywords for report in self.reports)
            sign = Sign.NONE if cards_have_passed or is_marked else Sign.SKIPPED
        else:
            sign = Sign.PASSED if self.status is Status.PASS else Sign.FAILED
        return Result(self.status, self.reason, sign, number, self.stuck)


def poisons(codes: Collection[str]) -> bool:
    """Whether a process that has seen these errors may be unable to use its card again."""
    return any(RUNTIME_CODES[code].group != "caller" for code in codes)
