"""The plugin inside a worker. It runs the tests that it is told to, one at a time."""

import faulthandler
import json
import os
import signal
import stat
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.lease import NpuLease
from presmoke.pytest_plugin.workers.lease_guard import LeaseGuard
from presmoke.pytest_plugin.workers.leftovers import LeftoverProcesses
from presmoke.pytest_plugin.workers.marker import cards_or_skip, describe, note_as_written
from presmoke.pytest_plugin.workers.masking import Masking
from presmoke.pytest_plugin.workers.symptoms import symptoms_of

DUMP_SIGNAL = signal.SIGRTMIN + 9
"""The worker prints its stacks and dies. The handler is in C, and needs no GIL."""
SESSION_FINISH_S = 300.0
"""For `pytest_sessionfinish`, in which plugins write their data."""


class Remote:
    def __init__(self, config: pytest.Config, lease: str) -> None:
        """Call it while pytest captures output."""
        cards, *about = json.loads(lease)
        self.lease = NpuLease(tuple(cards), *about)
        self._config = config
        self._pid = os.getpid()
        self._first_environ = dict(os.environ)
        """From before any conftest.py was loaded."""
        # The controller reads these to show what a test printed before it hung or crashed.
        self._captures = {
            name: os.dup(number)
            for name, number in (("stdout", 1), ("stderr", 2))
            if stat.S_ISREG(os.fstat(number).st_mode)
        }
        self._limit: float | None = None
        self._is_in_test = False
        self._is_reporting_a_failure = False
        self._has_timer = False
        self._guess: pytest.Item | None = None
        """The test that pytest was told would come next."""
        self._masking = Masking()
        config.pluginmanager.register(self._masking)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self) -> None:
        self._given = self._config.workerinput  # type: ignore[attr-defined]
        variable = self._given["npu_visible_variable"]
        self._guard = LeaseGuard(self.lease.cards, variable, self._first_environ[variable])
        self._default_limit = self._leave_limit_to_pytest_timeout(self._given["npu_timeout"])
        self._channel = internals.ControllerChannel(self._config)
        self._config.option.maxfail = 0  # Only the controller knows which failures stand.
        faulthandler.register(DUMP_SIGNAL, file=os.dup(2), chain=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Older releases of xdist lose the message of a usage error."""
        try:
            return (yield)
        except pytest.UsageError as error:
            self._channel.send("npu_refused", messages=list(map(str, error.args)))
            raise

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return collection_path.name == self._given["npu_reports_dir"] or None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        note_as_written(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._guard.check_collection()
        given, least = self._given, self._config.option.presmoke_cards_per_worker
        pool_size, archs = given["npu_pool_size"], given["npu_archs"]
        asked = (cards_or_skip(item, self.lease, pool_size, archs) for item in session.items)
        cards = [max(least, count) for count in asked]
        self._tests = describe(session.items, cards, given["npu_dist"])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._guard.install()
        self._leftovers = LeftoverProcesses()
        self._channel.send("npu_collected", tests=self._tests, captures=self._captures)
        last = None
        while (index := self._channel.next_test()) is not None:
            if last is not None:
                self._tear_down(last, session.items[index])
            last = session.items[index]
            self._run(session, index)
        if last is not None:
            self._tear_down(last, None)
        self._set_timer(SESSION_FINISH_S)
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        """The controller keeps the time, since nothing in a hung process can be relied on."""
        self._limit = None if settings.func_only else settings.timeout
        return self._set_timer(settings.timeout) or None

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> bool | None:
        return self._is_reporting_a_failure or self._set_timer(None) or None

    @pytest.hookimpl(wrapper=True)
    def pytest_exception_interact(self) -> Generator[None, None, None]:
        """pytest-timeout stops its timer here, but a teardown after a failure may well hang."""
        self._is_reporting_a_failure = True
        try:
            return (yield)
        finally:
            self._is_reporting_a_failure = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        if self._is_in_test:  # A rerun of pytest-rerunfailures gets the whole time again.
            self._set_timer(self._limit)
        self._is_in_test = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Under pytest-forked this runs in a child, so all that it finds goes into the report."""
        report = yield
        error = call.excinfo.value if call.excinfo else None
        self._guard.fail_if_refused(report, error)
        if error is not None:
            vars(report).update(symptoms_of(error, report.failed))
        if report.when == "teardown":  # The pause before a rerun is not the test's time.
            self._set_timer(None)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add what a child of pytest-forked had printed when it crashed."""
        if report.when not in ("setup", "call", "teardown"):
            with internals.capturing(self._config, output := list[str]()):
                pass
            report.sections.append(("Captured stdout call", "".join(output)))

    def _leave_limit_to_pytest_timeout(self, limit: float | None) -> float | None:
        """Make `limit` that plugin's last resort. Returns it if the plugin is turned off."""
        config = self._config
        if not config.pluginmanager.has_plugin("timeout"):
            return limit
        is_set = os.environ.get("PYTEST_TIMEOUT") or config.getini("timeout")
        if config.option.timeout is None and not is_set:
            config.option.timeout = limit
        return None

    def _run(self, session: pytest.Session, index: int) -> None:
        items = session.items
        self._limit, self._is_in_test = self._default_limit, False
        self._set_timer(self._limit)
        # Which test comes next is not known yet. `_tear_down` makes up for a wrong guess.
        self._guess = items[(index + 1) % len(items)] if len(items) > 1 else None
        self._config.hook.pytest_runtest_protocol(item=items[index], nextitem=self._guess)
        self._channel.send("npu_done", stop=str(session.shouldfail or session.shouldstop or ""))

    def _tear_down(self, last: pytest.Item, following: pytest.Item | None) -> None:
        """Tear down the fixtures that `last` left and `following` has no use for."""
        tear_down, output = internals.fixture_teardown(last.session), list[str]()
        with ExitStack() as exits:
            if not (following and self._guess and following.parent is self._guess.parent):
                self._set_timer(self._limit)
                exits.enter_context(internals.capturing(self._config, output))
            call = pytest.CallInfo.from_call(lambda: tear_down(following), "teardown")
        self._set_timer(None)
        self._guard.reset()
        error = str(last.repr_failure(call.excinfo)) if call.excinfo else None
        leftovers = self._leftovers.after(last.nodeid)
        data = {"error": error, "leftovers": leftovers, "output": "".join(output)}
        self._channel.send(
            "npu_torn_down", **(self._masking.mask(data) if any(data.values()) else data)
        )

    def _set_timer(self, limit: float | None) -> bool:
        """False in a forked test, which shares the pipe but must not use it."""
        if os.getpid() != self._pid:
            return False
        if limit is not None or self._has_timer:
            self._has_timer = limit is not None
            self._channel.send("npu_timer", limit=limit, since=time.monotonic())
        return True
