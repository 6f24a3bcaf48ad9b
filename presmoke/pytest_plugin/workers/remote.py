"""The plugin inside a worker. It runs the tests that it is told to, one at a time."""

import faulthandler
import json
import os
import signal
import stat
import time
import traceback
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from presmoke.keeper.scan import find_codes
from presmoke.pytest_plugin.lease import NpuLease
from presmoke.pytest_plugin.workers.marker import why_not_here

DUMP_SIGNAL = signal.SIGRTMIN + 9
"""The worker prints its stacks and dies. The handler is in C, and needs no GIL."""
WIND_UP_S = 300.0
"""For `pytest_sessionfinish`, in which plugins write their data."""
_VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"


class Remote:
    def __init__(self, config: pytest.Config, lease: str) -> None:
        """Call it while pytest captures output."""
        cards, *about = json.loads(lease)
        self.lease = NpuLease(tuple(cards), *about)
        self._config = config
        self._pid = os.getpid()
        self._visible = os.environ[_VISIBLE_DEVICES]
        # The controller reads these to show what a test printed before it hung or crashed.
        self._captures = {
            name: os.dup(number)
            for name, number in (("stdout", 1), ("stderr", 2))
            if stat.S_ISREG(os.fstat(number).st_mode)
        }
        self._limit: float | None = None
        self._is_in_test = False
        self._is_reporting_a_failure = False
        self._codes: list[str] = []

    def pytest_configure(self) -> None:
        plugins = self._config.pluginmanager.get_plugins()
        self._xdist: Any = next(p for p in plugins if type(p).__name__ == "WorkerInteractor")
        self._config.option.maxfail = 0  # Only the controller knows which failures stand.
        faulthandler.register(DUMP_SIGNAL, file=os.dup(2), chain=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Older releases of xdist lose the message of a usage error."""
        try:
            return (yield)
        except pytest.UsageError as error:
            self._xdist.sendevent("npu_refused", messages=list(map(str, error.args)))
            raise

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if (visible := os.environ.get(_VISIBLE_DEVICES)) != self._visible:
            raise pytest.UsageError(
                f'a conftest.py or a test module changed {_VISIBLE_DEVICES} from "{self._visible}" '
                f'to "{visible}", and would use a card that is not leased. With --npu, remove that'
            )
        for item in items:
            if reason := why_not_here(item, self.lease):
                item.add_marker(pytest.mark.skip(reason=reason))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items, dist = session.items, self._config.workerinput["npu_dist"]  # type: ignore[attr-defined]
        tests = [(item.nodeid, _group(item, dist)) for item in items]
        self._xdist.sendevent("npu_collected", tests=tests, captures=self._captures)
        last = None
        for index in self._orders():
            if last is not None:
                self._tidy(last, items[index])
            last = items[index]
            self._run(session, index)
        if last is not None:
            self._tidy(last, None)
        self._set_timer(WIND_UP_S)
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool:
        """The controller keeps the time, since nothing in a hung process can be relied on."""
        self._limit = None if settings.func_only else settings.timeout
        self._set_timer(settings.timeout)
        return True

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> bool:
        if not self._is_reporting_a_failure:
            self._set_timer(None)
        return True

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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Not the traceback, whose source lines may name a code that never occurred.
        texts = [text for _, text in report.sections]
        texts += _messages(call.excinfo.value if call.excinfo else None)
        self._codes += (code for text in texts for code in find_codes(text))
        if report.when == "teardown":  # The pause before a rerun is not the test's time.
            self._set_timer(None)
        return report

    def _orders(self) -> Iterator[int]:
        while (order := self._xdist.channel.receive())[0] == "runtests":
            yield from order[1]["indices"]

    def _run(self, session: pytest.Session, index: int) -> None:
        items = session.items
        self._xdist.item_index = index
        self._limit, self._is_in_test, self._codes = None, False, []
        # Which test comes next is not known yet. `_tidy` makes up for a wrong guess.
        guess = items[(index + 1) % len(items)] if len(items) > 1 else None
        self._config.hook.pytest_runtest_protocol(item=items[index], nextitem=guess)
        codes, stop = list(dict.fromkeys(self._codes)), session.shouldfail or session.shouldstop
        self._xdist.sendevent("npu_done", codes=codes, stop=str(stop or ""))

    def _tidy(self, last: pytest.Item, following: pytest.Item | None) -> None:
        """Tear down the fixtures that `last` left and `following` has no use for."""
        self._set_timer(self._limit)
        state = last.session._setupstate
        call = pytest.CallInfo.from_call(lambda: state.teardown_exact(following), "teardown")
        self._set_timer(None)
        if call.excinfo:
            self._xdist.sendevent("npu_untidy", error=str(last.repr_failure(call.excinfo)))

    def _set_timer(self, limit: float | None) -> None:
        if os.getpid() == self._pid:  # A forked test shares the pipe, but must not use it.
            self._xdist.sendevent("npu_timer", limit=limit, since=time.monotonic())


def _group(item: pytest.Item, dist: str) -> str | None:
    """Tests of one group run on one worker, in order."""
    if dist == "loadfile":
        return item.nodeid.partition("::")[0]
    if dist == "loadscope":
        return item.parent.nodeid if item.parent else None
    marks = item.iter_markers("xdist_group") if dist == "loadgroup" else ()
    names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
    return "_".join(sorted(names)) or None


def _messages(error: BaseException | None) -> Iterator[str]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__
