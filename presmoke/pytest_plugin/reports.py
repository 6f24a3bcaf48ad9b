"""Tell pytest of outcomes that did not come about in this process."""

from collections.abc import Sequence
from typing import Any, Literal

import pytest

from presmoke.record.run import RunRecord
from presmoke.util.text import one_line

Location = tuple[str, int | None, str]
Phase = Literal["setup", "call", "teardown"]

RUN_ID = "presmoke.run"


def make_report(
    nodeid: str, location: Location, when: Phase, failure: str | None = None, **extra: Any
) -> pytest.TestReport:
    outcome: Literal["passed", "failed"] = "passed" if failure is None else "failed"
    return pytest.TestReport(nodeid, location, {}, outcome, failure, when, **extra)


def location_of(nodeid: str) -> Location:
    """For a test that no worker has begun."""
    path, _, name = nodeid.partition("::")
    return path, None, name


def reports_ending_in(last: pytest.TestReport) -> list[pytest.TestReport]:
    """All the phases of a test, since JUnit closes a testcase only at its teardown."""
    before = [make_report(last.nodeid, last.location, "setup")] if last.when == "call" else []
    teardown = make_report(last.nodeid, last.location, "teardown", sections=last.sections)
    return [*before, last, teardown]


def not_run(nodeid: str, location: Location, reason: str) -> list[pytest.TestReport]:
    """An error and not a skip, so that `--lf` runs the test next time."""
    return reports_ending_in(make_report(nodeid, location, "setup", f"not run: {reason}"))


def run_error(problem: str) -> pytest.TestReport:
    """The error that says why a session is red, where no test does."""
    return make_report(RUN_ID, (RUN_ID, None, RUN_ID), "teardown", problem)


def end_as_asked(session: pytest.Session) -> None:
    """As pytest's own loop does after `-x` or an interruption."""
    if session.shouldstop:
        raise session.Interrupted(session.shouldstop)
    if session.shouldfail:
        raise session.Failed(session.shouldfail)


class Publisher:
    """Logs the one outcome of each test. It is also the plugin that sums up the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.remarks: list[str] = []
        config.pluginmanager.register(self)

    def publish(
        self,
        reports: Sequence[pytest.TestReport],
        cards: Sequence[int] = (),
        story: str = "",
        flaky: bool = False,
    ) -> None:
        """`story` tells of the attempts, where there were several."""
        nodeid, location = reports[0].nodeid, reports[0].location
        properties = {
            "npu_cards": ",".join(map(str, cards)),
            "npu_attempts": story,
            "npu_flaky": "true" if flaky else "",
        }
        if story:
            self.remarks.append(f"{'flaky' if flaky else 'retried'}: {nodeid} {story}")
        hook = self._config.hook
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        for report in reports:
            report.user_properties += [item for item in properties.items() if item[1]]
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    def fail_run(self, session: pytest.Session, problem: str) -> None:
        """A CI system that reads only the JUnit file must still see red."""
        session.testscollected += 1
        self.publish([run_error(problem)])

    def sum_up(self, record: RunRecord) -> None:
        """Add to the terminal's summary what the record says beyond the outcomes."""
        from presmoke.report import summaries

        self.remarks[:0] = summaries.missing_runtime(record)
        self.remarks += [
            *summaries.card_trouble(record),
            *(f"warning: {warning}" for warning in record.warnings),
            f"run directory: {record.directory}",
            *(note.partition("\n")[0] for note in summaries.notes(record)),
        ]

    def show_output(self, report: pytest.TestReport) -> None:
        """Under `-s`, print what a worker captured all the same."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._config.getoption("capture", "fd") in ("no", "tee-sys"):
            terminal.write(report.capstdout + report.capstderr)

    def say(self, line: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(one_line(line))
            terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        is_plain_pass = type(report) is pytest.TestReport and not hasattr(report, "wasxfail")
        if is_plain_pass and report.passed and report.when == "call" and _is_flaky(report):
            return "passed", "f", ("FLAKY", {"yellow": True})
        return None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.remarks:
            terminalreporter.write_sep("=", "presmoke")
        for remark in dict.fromkeys(self.remarks):
            terminalreporter.write_line(one_line(remark))


def _is_flaky(report: pytest.TestReport) -> bool:
    return ("npu_flaky", "true") in report.user_properties
