"""One try of a test on a worker, and what it shows."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from presmoke.accel.codes import deciding_group, find_codes, meanings_of, reported_error
from presmoke.blame.classify import beside_neighbours, sign_of_codes
from presmoke.blame.result import CaseInfo, Result
from presmoke.keeper.protocol import TIMEOUT_RC
from presmoke.model.outcome import CodeGroup, Reason, Sign, Status
from presmoke.pytest_plugin.reports import Location, location_of, make_report, reports_ending_in
from presmoke.pytest_plugin.workers.symptoms import says_out_of_memory


@dataclass(eq=False)
class WorkerAttempt:
    test: CaseInfo
    cards: tuple[int, ...]
    provokes_error: bool = False
    is_alone: bool = False
    """Workers share cards in this session, and no other may be on this one meanwhile."""
    had_neighbours: bool = False
    checks: int | None = None
    """For a control, the card in doubt."""
    is_tentative: bool = False
    """A control in a process that other tests have used. Only its pass counts."""
    time_limit: float | None = None
    """Only a control has one, on top of the test's own."""
    location: Location | None = None
    """Known once the worker has begun with it."""
    reports: list[pytest.TestReport] = field(default_factory=list)
    codes: list[str] = field(default_factory=list)
    runtime_logs: Path | None = None
    """Its worker's, if they hold error codes."""
    number: int = 0
    """In the journal."""
    leftovers: list[str] = field(default_factory=list)
    """The processes of earlier tests that were running when it began."""
    cut_short_by: Reason = Reason.NONE
    crash_rc: int | None = None
    failed_first: bool = False
    """It had failed before it was cut short, so a hang does not earn it a retry."""
    outweighed_by: str = ""
    """The runtime's error code that turned its pass or skip into a failure."""
    stuck: bool = False
    full_card: Sign | None = None
    """FULL if others had filled its card, and BUSY if that memory has come free since."""
    hints: tuple[str, ...] = ()
    awaits_teardown: bool = False
    """Its worker has yet to tear down the fixtures that the next test has no use for."""
    began: float = field(default_factory=time.time)

    @property
    def is_control(self) -> bool:
        return self.checks is not None

    def begin_round(self, location: Location) -> None:
        """pytest-rerunfailures makes several. Each teardown would be a testcase in JUnit."""
        self.location = location
        reruns = (report for report in self.reports if str(report.outcome) == "rerun")
        self.reports = [report for report in reruns if report.when != "teardown"]

    def add_codes(self, codes: Iterable[str]) -> None:
        self.codes = list(dict.fromkeys([*self.codes, *codes]))

    def add(self, report: pytest.TestReport) -> None:
        in_output = (code for _, text in report.sections for code in find_codes(text))
        self.add_codes([*getattr(report, "npu_codes", ()), *in_output])
        if report.when in ("setup", "call", "teardown"):
            self.reports.append(report)
        else:  # pytest-forked's only report of a child that crashed.
            report.when, self.cut_short_by = "call", Reason.NONZERO_RC
            self.reports += reports_ending_in(report)

    def weigh_codes(self) -> None:
        """Turn a pass or a skip into a failure if the device reported an error meanwhile."""
        code = reported_error(self.codes, (), self.provokes_error) if self.codes else None
        claims = [r for r in self.reports if r.skipped or (r.passed and r.when == "call")]
        if code is None or not claims or self.has_failed:
            return
        claim = claims[-1]
        if not hasattr(claim, "wasxfail"):
            claim.outcome, claim.longrepr, self.outweighed_by = "failed", runtime_error(code), code
        elif claim.passed:  # It has failed after all, as its mark expects.
            claim.outcome, claim.longrepr = "skipped", runtime_error(code)

    def skip_with(self, module: pytest.CollectReport | None) -> None:
        """The worker lacks the test, since its module skipped itself at import."""
        report = make_report(self.test.label, location_of(self.test.label), "setup")
        report.outcome = "skipped"
        why = skip_reason(module) if module else ""
        report.longrepr = report.location[0], 1, f"{why} (at the import of {report.location[0]})"
        self.reports = reports_ending_in(report)

    def cut_short(self, reason: Reason, message: str, sections: list[tuple[str, str]]) -> None:
        """The worker is gone, so it falls to us to report the phase that it was in."""
        assert self.location is not None
        self.cut_short_by = reason
        if earlier := [report for report in self.reports if report.failed]:
            self.failed_first = True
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
        status = Status.SKIP
        for report in self.reports:
            if report.outcome == "failed":
                return Status.FAIL
            if report.outcome == "passed" and report.when == "call":
                status = Status.PASS
        return status

    @property
    def has_failed(self) -> bool:
        return self.status is Status.FAIL

    @property
    def lacked_memory(self) -> bool:
        """Whether a code says so, or the output before a crash, or each of its failures.

        A teardown that fails after the test is taken to follow from it.
        """
        if deciding_group(self.codes) is CodeGroup.MEMORY:
            return True
        failed = [report for report in self.reports if report.failed]
        if failed and self.cut_short_by is Reason.NONZERO_RC and not self.failed_first:
            return says_out_of_memory("\n".join(text for _, text in failed[0].sections))
        failed = [report for report in failed if report.when != "teardown"] or failed
        return bool(failed) and all(hasattr(report, "npu_lacked_memory") for report in failed)

    @property
    def spoils_process(self) -> bool:
        """Whether a process that has seen these errors may be unable to use its card again."""
        return bool(self.codes) and deciding_group(self.codes) not in (None, CodeGroup.CALLER)

    @property
    def sign_of_codes(self) -> Sign | None:
        return sign_of_codes({deciding_group(self.codes)}) if self.has_failed else None

    @property
    def rc(self) -> int | None:
        """What a pytest process would have exited with, had it run this test alone."""
        if self.cut_short_by is Reason.TIMEOUT:
            return TIMEOUT_RC
        return self.crash_rc or int(self.has_failed and not self.outweighed_by)

    def result(self, number: int, skip_is_expected: bool) -> Result:
        """A test that is known to use its card counts as verified: no other clears its failure."""
        kind, detail, uses_card = self.cut_short_by, "", self.test.uses_card
        failed = Sign.WRONG if uses_card else Sign.FAILED
        if (status := self.status) is Status.PASS:
            sign = Sign.VERIFIED if uses_card else Sign.PASSED
        elif status is Status.SKIP:
            skips = [report for report in self.reports if report.skipped]
            kind, detail = Reason.SKIPPED, skip_reason(skips[0]) if skips else "it was not called"
            is_unplanned = any(not hasattr(report, "wasxfail") for report in skips)
            sign = Sign.SKIPPED if is_unplanned and not skip_is_expected else Sign.NONE
        elif kind.cuts_short or any(hasattr(r, "npu_left_lease") for r in self.reports):
            sign = Sign.NONE
        elif (kind is Reason.TIMEOUT or self.stuck) and not self.failed_first:
            sign = self.sign_of_codes or Sign.FAULT
        else:
            sign = self.sign_of_codes or failed
        if self.outweighed_by:
            kind, detail = Reason.RUNTIME_ERROR, self.outweighed_by
        elif status is Status.FAIL and kind is Reason.NONE:
            kind = Reason.NONZERO_RC
        seconds = sum(report.duration for report in self.reports)
        result = Result(status, kind, detail, self.full_card or sign, number, seconds, self.stuck)
        if status is not Status.FAIL:
            return result._replace(had_neighbours=self.had_neighbours)
        symptoms = tuple(getattr(r, "npu_symptom", "") for r in self.reports if r.failed)
        result = result._replace(cause=(self.rc, tuple(self.codes), symptoms))
        return beside_neighbours(result, self.lacked_memory) if self.had_neighbours else result


def runtime_error(code: str) -> str:
    """The message of a test that fails only because the device reported this code."""
    return (
        f"the device reported runtime error {code}: {meanings_of([code])[code][1]}. A test that "
        "provokes it on purpose needs @pytest.mark.npu(provokes_error=True)"
    )


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if (expected := getattr(report, "wasxfail", None)) is not None:
        return f"xfail: {expected}" if expected else "xfail"
    text = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
    return text.removeprefix("Skipped: ")


def describe_reports(
    title: str, reports: Sequence[pytest.TestReport | pytest.CollectReport]
) -> str:
    """The failures and the output, laid out as pytest does. Empty for a silent pass or skip."""
    parts = [f"_____ {title} _____\n{report.longreprtext}" for report in reports if report.failed]
    sections = dict.fromkeys(tuple(section) for report in reports for section in report.sections)
    parts += (f"----- {name} -----\n{text.rstrip()}" for name, text in sections if text)
    return "".join(f"{part}\n" for part in parts)
