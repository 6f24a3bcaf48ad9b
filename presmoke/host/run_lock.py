"""One run at a time in a checkout, whether it is ours or the shell script's.

The script's lock is a directory with a `pid` file, so ours is that too. Among our own runs a file
lock beside it decides: it cannot go stale, and it settles who may replace a stale directory.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from presmoke.util.errors import PresmokeError

# In a directory with this file, the pid is one of ours, and may have been reused since.
OURS = "presmoke"
PID_WAIT_S = 1.0


class AlreadyRunning(PresmokeError):
    prefix = "Error"  # To the letter as the script says it, for those who search for the line.

    def __init__(self, pid: int | None, directory: Path) -> None:
        super().__init__(
            f"presmoke is already running, pid={pid or 'unknown'} lock={directory}\n"
            "To work on a case meanwhile, use `presmoke exec --case ID`, which needs no run lock."
        )


@contextmanager
def run_lock(directory: Path) -> Iterator[None]:
    guard = FileLock(f"{directory}.guard", timeout=0, mode=0o666, thread_local=False)
    try:
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            guard.acquire()
            _claim(directory)
        except Timeout:
            raise AlreadyRunning(_wait_for_pid(directory), directory) from None
        except OSError as error:
            cause = f"{error.strerror}. LOCK_DIR moves it"
            raise PresmokeError(f"cannot take the run lock {directory}: {cause}") from None
        try:
            yield
        finally:
            with suppress(OSError):
                (directory / "pid").unlink(missing_ok=True)
                (directory / OURS).unlink(missing_ok=True)
                directory.rmdir()
    finally:
        guard.release()


def running_pid(directory: Path) -> int | None:
    """The live process that the lock's pid file names. It neither waits nor takes the lock."""
    pid = _read_pid(directory)
    return pid if pid and _is_alive(pid) else None


def _claim(directory: Path) -> None:
    try:
        directory.mkdir()
    except FileExistsError:
        if not (directory / OURS).exists():
            pid = _wait_for_pid(directory)
            if pid is not None and pid != os.getpid() and _is_alive(pid):
                raise AlreadyRunning(pid, directory) from None
        directory.mkdir(exist_ok=True)
    (directory / OURS).touch()
    (directory / "pid").unlink(missing_ok=True)
    (directory / "pid").write_text(f"{os.getpid()}\n")


def _wait_for_pid(directory: Path) -> int | None:
    """The holder writes its pid a moment after it makes the directory."""
    give_up = time.monotonic() + PID_WAIT_S
    while (pid := _read_pid(directory)) is None and time.monotonic() < give_up:
        time.sleep(0.02)
    return pid


def _read_pid(directory: Path) -> int | None:
    try:
        return int((directory / "pid").read_text())
    except (OSError, ValueError):
        return None


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return pid > 0 and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, OverflowError):
        return False
