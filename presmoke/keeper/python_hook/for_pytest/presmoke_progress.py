"""A pytest plugin that notes each test's start and failure in the file PRESMOKE_PROGRESS.

pytest names its failures only at its end, which a session that hangs never reaches, and its
JUnit file does not show a `pytest.exit`. Any Python and any pytest may load this.
"""

import contextlib
import json
import os
from typing import Any

MAX_DETAIL_CHARS = 8000


class Progress:
    def __init__(self, path: str) -> None:
        self._path = path

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._note(test=nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
            detail = str(report.longrepr)[-MAX_DETAIL_CHARS:]
            self._note(test=report.nodeid, failure=message or "failed", detail=detail)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._note(test=nodeid, has_ended=True)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """`pytest.exit` comes here too, and may give the session exit code 0."""
        if excinfo.typename == "Exit":
            self._note(test="", exit=str(excinfo.value))

    def _note(self, **fields: object) -> None:
        with contextlib.suppress(OSError), open(self._path, "a") as file:
            file.write(json.dumps(fields) + "\n")


def pytest_configure(config: Any) -> None:
    """Only the outermost session counts: a test may start another that is meant to fail."""
    path = os.environ.pop("PRESMOKE_PROGRESS", None)
    if path:
        config.pluginmanager.register(Progress(path))
