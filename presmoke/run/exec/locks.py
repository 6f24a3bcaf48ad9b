"""Keep `exec --case` and a run in the same checkout, or two such commands, off each other's files.

An `exec` takes the build lock and then looks for a run. A run takes its run lock and then waits for
the build lock. So one of the two always sees the other. The run's cases whose files an `exec` still
uses then wait for its lease on those paths, since a verify could pass on what the command wrote.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from presmoke.host.output_ledger import Ledgers
from presmoke.host.run_lock import running_pid
from presmoke.model.case import Case
from presmoke.model.locations import output_locations
from presmoke.settings.table import Settings
from presmoke.util.files import is_locked, name_for, try_lock

POLL_INTERVAL_S = 0.1
EXEC_SESSION = b"exec"
"""What an `exec` writes to the lock of its ledger session, so as not to be taken for a run."""
_BUILD_LOCK = "builds.lock"


def exec_dir(settings: Settings) -> Path:
    return settings.own_dir / "exec"


def wait_for_exec_builds(settings: Settings, say: Callable[[str], object]) -> None:
    """A run calls this once it has the run lock, and before it leases anything."""
    with suppress(OSError), open(exec_dir(settings) / _BUILD_LOCK, "rb") as file:
        if not try_lock(file.fileno()):
            say("waiting for `presmoke exec --case` to finish a build in this checkout")
            fcntl.flock(file, fcntl.LOCK_EX)


def after_execs(cases: Sequence[Case], settings: Settings) -> list[Case]:
    """The cases, with a `group_lock` on each one whose files an `exec` is using."""
    claimed = {file.name for file in exec_dir(settings).glob("*.lock") if is_locked(file)}
    locations = output_locations(cases) if claimed else {}

    def with_lock(case: Case) -> Case:
        own = (settings.project_root / each.path for each in locations.get(case.key, ()))
        around = (path for each in own for path in (each, *each.parents))
        used = next((path for path in around if _lock_file(str(path)) in claimed), None)
        return replace(case, group_lock=case.group_lock or as_group_lock(used)) if used else case

    return list(map(with_lock, cases))


def as_group_lock(path: Path) -> str:
    return str(path).replace("$", "$$")


def live_run(settings: Settings) -> str | None:
    """Names the run that is going on in the checkout, also one whose run lock lies elsewhere."""
    if pid := running_pid(settings.run_lock_path):
        return f"a run (pid {pid})"
    ledgers = Ledgers(settings.own_dir)
    for lock in ledgers.sessions_dir.glob("*/lock"):
        with suppress(OSError):
            if ledgers.is_alive(lock.parent.name) and lock.read_bytes() != EXEC_SESSION:
                return "a run"
    return None


def wait_until_gone(find_user: Callable[[], str | None], seconds: float) -> str | None:
    """Returns whom `find_user` still finds after that time."""
    give_up = time.monotonic() + seconds
    while (user := find_user()) and time.monotonic() < give_up:
        time.sleep(POLL_INTERVAL_S)
    return user


class Claim:
    """One `exec`'s hold on the directories and set-ups of its cases. Always `close` it."""

    def __init__(self, settings: Settings, names: Iterable[str]) -> None:
        self._settings = settings
        self._files = sorted(map(_lock_file, names))
        self._building, self._using = ExitStack(), ExitStack()

    def take(self) -> str | None:
        """Returns who is in the way, if anyone. Raises OSError in a read-only checkout."""
        exec_dir(self._settings).mkdir(parents=True, exist_ok=True)
        fcntl.flock(self._open(_BUILD_LOCK, self._building), fcntl.LOCK_SH)
        user = live_run(self._settings)
        descriptors = (self._open(name, self._using) for name in self._files)
        if user is None and not all(map(try_lock, descriptors)):
            user = "another `presmoke exec`"
        if user:
            self.close()
        return user

    def let_runs_start(self) -> None:
        self._building.close()

    def close(self) -> None:
        self._using.close()
        self._building.close()

    def _open(self, name: str, exits: ExitStack) -> int:
        descriptor = os.open(exec_dir(self._settings) / name, os.O_RDONLY | os.O_CREAT, 0o666)
        exits.callback(os.close, descriptor)
        return descriptor


def _lock_file(name: str) -> str:
    return f"{name_for(name)}.lock"
