"""Open a session's run directory, and keep its verdict, pytest's exit code and JUnit in step."""

import importlib
import os
import sys
import threading
from collections.abc import Generator
from pathlib import Path

import pytest
from msgspec.structs import replace

from presmoke.model.events import RunFinished, RunStarted, Warned
from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.options import as_usage_errors, in_pytest_terms
from presmoke.pytest_plugin.reports import Publisher, run_error
from presmoke.pytest_plugin.signals import redirecting_signals
from presmoke.pytest_plugin.workers.arguments import reproduce_command
from presmoke.pytest_plugin.workers.machine import Machine
from presmoke.pytest_plugin.workers.run_log import RunLog
from presmoke.record.directory import fresh_path, start_journal
from presmoke.record.fold import fold
from presmoke.record.live import remember_as_latest
from presmoke.record.recorder import Recorder
from presmoke.report.templates import Templates
from presmoke.run.header import pytest_started
from presmoke.run.under_test.fingerprint import with_hosts
from presmoke.run.under_test.installed import check_installed
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupts


class Verdict:
    """A plugin. The record decides, and a failing exit code from elsewhere is added to the record.

    So another plugin can make a session red, and none can make it green.
    """

    def __init__(
        self, session: pytest.Session, machine: Machine, publisher: Publisher, out: Path | None
    ) -> None:
        config, settings = session.config, machine.settings
        self._session = session
        self._settings = settings
        self._publisher = publisher
        self._junit = internals.junit_writer(config)
        self._is_own_run = not machine.is_in_a_stage
        """Inside a stage, the history and the upload are for the gate to make."""
        self._exit_code: int | None = None
        """The record's, from the end of the tests on."""
        if out is None and machine.is_in_a_stage:
            out = internals.scratch_directory(config, "npu-run")
        with as_usage_errors():
            self._templates = Templates(settings.template_dir, publisher.say)
            start = _header(config, machine)
            journal, aside = start_journal(out or fresh_path(settings.project_root, settings.arch))
        journal.append(start)
        if self._is_own_run:
            remember_as_latest(settings.own_dir, journal.path.parent)
        self._recorder = Recorder(journal)
        self.log = RunLog(self._recorder, machine.info, settings.log_limit_mb * 2**20)
        warnings = [*map(in_pytest_terms, machine.found.pool.warnings)]
        warnings += [f"files that were in the way are now in {aside}"] if aside else []
        for warning in filter(None, [*warnings, start.environment.metadata_error]):
            self.log.note(Warned(message=warning))

    def warm_up(self) -> None:
        """Load what the end of the session needs. Call it while the workers are starting."""
        for module in ("presmoke.run.finish", "presmoke.run.retention"):
            importlib.import_module(module)
        self._templates.warm_up()

    def conclude(self) -> int:
        """Once the tests are over, show in pytest what the record says. Returns its exit code."""
        if self._exit_code is not None:
            return self._exit_code
        so_far = self.log.record
        if not (so_far.results or so_far.stops or self._settings.allow_empty):
            self.log.stop("no test is selected", exit_code=int(pytest.ExitCode.NO_TESTS_COLLECTED))
        record = fold(so_far.directory, [*so_far.events, RunFinished(time=so_far.ended)])
        self._exit_code = record.exit_code
        if record.stops or (record.problems and not record.failures):
            self._publisher.fail_run(self._session, in_pytest_terms("\n\n".join(record.problems)))
        self._publisher.sum_up(record)
        return self._exit_code

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Runs around the other plugins' own, and before the terminal's summary."""
        if self.conclude() == 0 and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # The setting allow_empty.
        self._take_exit_status(session)
        try:
            return (yield)
        finally:
            if self._take_exit_status(session) and self._junit:
                self._junit.pytest_sessionfinish()

    def finish(self, status: int) -> int:
        """Write the reports, once nothing else can change `status`. Returns the exit code."""
        from presmoke.report.console import Console
        from presmoke.run.finish import keep_history, send_copies, write_up
        from presmoke.run.retention import limit_old_runs

        settings, console, interrupts = self._settings, Console(), Interrupts()
        was_green = not self._exit_code
        with redirecting_signals(lambda number: None):
            if threading.current_thread() is threading.main_thread():
                interrupts.install()
            with self._recorder.journal:
                self._adopt(status)
                record = write_up(self._recorder, self._templates)
            if was_green and record.exit_code:
                self._report_late("\n\n".join(record.problems))
            if self._is_own_run:
                keep_history(record, settings, console)
                limit_old_runs(settings, record.directory, console.warn)
                send_copies(record, settings, os.environ, console, interrupts)
        return record.exit_code

    def _take_exit_status(self, session: pytest.Session) -> bool:
        """Returns whether it turned the session red."""
        was_green = self.conclude() == 0
        self._adopt(int(session.exitstatus))
        session.exitstatus = self.conclude()
        if has_turned := was_green and session.exitstatus != 0:
            self._publisher.fail_run(session, self.log.record.stops[-1].reason)
        return has_turned

    def _adopt(self, status: int) -> None:
        """Record a failing exit status, unless it says no more than the record does."""
        if status and status != self._exit_code and not (status == 1 and self._exit_code):
            stops = self.log.record.stops
            reason = stops[-1].reason if stops else f"pytest or a plugin set the exit code {status}"
            self.log.stop(reason, exit_code=status)
            self._exit_code = status

    def _report_late(self, problem: str) -> None:
        """pytest has printed its summary and written its JUnit file, and both read as green."""
        print(f"ERROR: the session failed: {problem}", file=sys.stderr)
        if self._junit:
            self._junit.pytest_runtest_logreport(run_error(problem))
            self._junit.pytest_sessionfinish()


def _header(config: pytest.Config, machine: Machine) -> RunStarted:
    """Raises PresmokeError if code other than this checkout's is installed."""
    start = pytest_started(machine.settings, reproduce_command(config), os.environ)
    assert start.fingerprint is not None
    fingerprint = with_hosts(start.fingerprint, [machine.info])
    if not machine.is_in_a_stage:  # There the gate has checked, and may mean another commit.
        try:
            check_installed(machine.settings, fingerprint, [machine.info], None, _refuse_to_prepare)
        except PresmokeError as error:
            raise PresmokeError(f"{error} (in a run of the gate, before pytest)") from None
    return replace(start, fingerprint=fingerprint)


def _refuse_to_prepare() -> None:
    raise PresmokeError("what is installed is not this checkout. Have `prepare` install it")
