"""Keep track of the processes that a worker's tests leave running."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MAX_COMMAND_CHARS = 200


class LeftoverProcesses:
    """psutil is loaded only once there is a new process, since every worker would pay for it."""

    def __init__(self) -> None:
        self._keeper = os.getppid()
        """It adopts the orphans."""
        self._seen = set(os.listdir("/proc"))
        self._started_by: dict[psutil.Process, str] = {}

    def after(self, nodeid: str) -> list[str]:
        """Put the new ones down to this test. Returns a line on each that is still running."""
        before, self._seen = self._seen, set(os.listdir("/proc"))
        new = [int(name) for name in self._seen - before if name.isdigit()]
        if not (new or self._started_by):
            return []
        import psutil

        for pid in new:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if any(parent.pid == self._keeper for parent in process.parents()):
                    self._started_by[process] = nodeid
        self._started_by = {p: test for p, test in self._started_by.items() if p.is_running()}
        lines = []
        for process, test in self._started_by.items():
            with suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if command and "multiprocessing.resource_tracker" not in command:
                    shown = ascii(command[:MAX_COMMAND_CHARS])
                    lines.append(f"pid {process.pid}, {shown}, started by {test}")
        return lines
