"""One try of a test on a worker, and what it shows."""

import time
from dataclasses import dataclass, field

import pytest

from presmoke.ascend.codes import deciding_group
from presmoke.faults.classify import sign_of_codes
from presmoke.faults.result import CaseInfo, Result
from presmoke.model.card import name_cards
from presmoke.model.outcome import CodeGroup, Reason, Sign, Status
from presmoke.pytest_plugin.reports import Location, location_of, make_report, reports_ending_in

_CUT_SHORT = {Reason.TIMEOUT: "timed out", Reason.NONZERO_RC: "crashed"}
_BY_CODES = {Sign.FAULT: "hit a device fault", Sign.BUSY: "found the device busy"}
_BY_STATUS = {Status.PASS: "passed", Status.FAIL: "failed", Status.SKIP: "skipped itself"}


@dataclass(eq=False)
class Attempt:
    test: CaseInfo
    cards: tuple[int, ...]
    time_limit: float | None = None
    """Only a control has one, on top of the test's own."""
    location: Location | None = None
    """Known once the worker has begun with it."""
    reports: list[pytest.TestReport] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    """The processes of earlier tests that were running when it began."""
    cut_short_by: Reason = Reason.NONE
    stuck: bool = False
    awaits_teardown: bool = False
    """Its worker has yet to tear down the fixtures that the next test has no use for."""
    began: float = field(default_factory=time.time)

    @property
    def is_control(self) -> bool:
        return self.time_limit is not None

    def begin_round(self, location: Location) -> None:
        """pytest-rerunfailures makes several. Each teardown would be a testcase in JUnit."""
        self.location = location
        reruns = (report for report in self.reports if str(report.outcome) == "rerun")
        self.reports = [report for report in reruns if report.when != "teardown"]

    def add(self, report: pytest.TestReport) -> None:
        if report.when in ("setup", "call", "teardown"):
            self.reports.append(report)
        else:  # pytest-forked's only report of a child that crashed.
            report.when, self.cut_short_by = "call", Reason.NONZERO_RC
            self.reports += reports_ending_in(report)

    def skip_with(self, module: pytest.CollectReport | None) -> None:
        """The worker lacks the test, since its module skipped itself at import."""
        report = make_report(self.test.label, location_of(self.test.label), "setup")
        report.outcome = "skipped"
        why = _skip_reason(module) if module else ""
        report.longrepr = report.location[0], 1, f"{why} (at the import of {report.location[0]})"
        self.reports = reports_ending_in(report)

    def cut_short(self, reason: Reason, message: str, sections: list[tuple[str, str]]) -> None:
        """The worker is gone, so it falls to us to report the phase that it was in."""
        assert self.location is not None
        self.cut_short_by = reason
        if earlier := [report for report in self.reports if report.failed]:
            message += f"\n\nBefore that, the test had failed:\n{earlier[0].longreprtext}"
        self.begin_round(self.location)
        now = time.time()
        times = {"start": self.began, "stop": now, "duration": now - self.began}
        nodeid, location = self.test.label, self.location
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
    def spoils_process(self) -> bool:
        """Whether a process that has seen these errors may be unable to use its card again."""
        return deciding_group(self.codes) not in (None, CodeGroup.CALLER)

    @property
    def sign_of_codes(self) -> Sign | None:
        return sign_of_codes({deciding_group(self.codes)}) if self.status is Status.FAIL else None

    @property
    def story(self) -> str:
        verb = _CUT_SHORT.get(self.cut_short_by, _BY_STATUS[self.status])
        if self.cut_short_by is not Reason.TIMEOUT and (sign := self.sign_of_codes):
            verb = _BY_CODES[sign]
        return f"{verb} on {name_cards(self.cards)}"

    def result(self, number: int, skip_is_expected: bool) -> Result:
        """A test that is known to use its card counts as verified: no other clears its failure."""
        kind, detail, uses_card = self.cut_short_by, "", self.test.uses_card
        if self.status is Status.PASS:
            sign = Sign.VERIFIED if uses_card else Sign.PASSED
        elif self.status is Status.SKIP:
            skips = [r for r in self.reports if r.skipped and not hasattr(r, "wasxfail")]
            kind, detail = Reason.SKIPPED, _skip_reason(skips[0]) if skips else ""
            sign = Sign.SKIPPED if skips and not skip_is_expected else Sign.NONE
        elif kind.cuts_short or any(hasattr(r, "npu_left_lease") for r in self.reports):
            sign = Sign.NONE
        elif kind is Reason.TIMEOUT or self.stuck:
            sign = self.sign_of_codes or Sign.FAULT
        else:
            sign = self.sign_of_codes or (Sign.WRONG if uses_card else Sign.FAILED)
        seconds = sum(report.duration for report in self.reports)
        return Result(self.status, kind, detail, sign, number, seconds, self.stuck)


def _skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    return report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
