"""Get the stack of another process, innermost frame first, without ending it."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

STACK_SIGNAL = signal.SIGRTMAX - 3
PYTHON_PATIENCE_S = 2.0
MAX_FRAMES = 40
_HOOK_DIR = Path(__file__).with_name("python_hook")
_SYSTEM_PROGRAMS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/")
_GDB_OPTIONS = (
    *("-nx", "-batch", "-iex", "set auto-load off"),
    *("-ex", "set print frame-arguments none", "-ex", f"backtrace {MAX_FRAMES}"),
)


def hook_variables(environ: Mapping[str, str], stacks_file: str) -> dict[str, str]:
    """The variables that make Python processes write their stacks to that file, when asked."""
    return {
        "PYTHONPATH": ":".join(filter(None, (str(_HOOK_DIR), environ.get("PYTHONPATH")))),
        "PRESMOKE_STACKS": f"{STACK_SIGNAL}:{stacks_file}",
    }


def catches(pid: int, number: int) -> bool:
    """Whether the process has a handler for that signal."""
    status = Path(f"/proc/{pid}/status").read_bytes()
    caught_signals = int(status.partition(b"\nSigCgt:")[2].split()[0], 16)
    return bool(caught_signals >> (number - 1) & 1)


def python_stack(pid: int, stacks_file: str) -> str:
    """Of all threads, the main one first. Empty if the process did not load the hook."""
    if not catches(pid, STACK_SIGNAL):
        return ""
    with open(stacks_file, "rb") as file:
        file.seek(0, os.SEEK_END)
        os.kill(pid, STACK_SIGNAL)
        dump, give_up = b"", time.monotonic() + PYTHON_PATIENCE_S
        while time.monotonic() < give_up:
            time.sleep(0.05)
            more = file.read()
            if dump.endswith(b"\n") and not more:
                break
            dump += more
    threads = reversed(dump.decode(errors="replace").strip().split("\n\n"))
    _main_threads_title, *lines = "\n\n".join(threads).split("\n")
    return "\n".join(map(str.strip, lines))


def native_stack(pid: int, path: str | None, time_limit: float) -> str:
    """Of the main thread, if gdb is on `path` and may attach.

    The system's own programs, such as bash, are left out: they have no symbols, and gdb is slow.
    """
    gdb = shutil.which("gdb", path=path)
    if gdb is None or os.readlink(f"/proc/{pid}/exe").startswith(_SYSTEM_PROGRAMS):
        return ""
    # With DEBUGINFOD_URLS in its environment, gdb would download symbols.
    environ = {name: value for name, value in os.environ.items() if name != "DEBUGINFOD_URLS"}
    command = [gdb, *_GDB_OPTIONS, "-p", str(pid)]
    try:
        done = subprocess.run(command, env=environ, capture_output=True, timeout=time_limit)
    except subprocess.TimeoutExpired:
        return ""
    lines = done.stdout.decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if line.startswith("#"))
