"""Find the virtual environment of a checkout, and enter it.

Every start through `run_presmoke.py` passes here on the caller's bare Python, so this module
imports only what the interpreter has already loaded. `installer` does the slow work.
"""

import os
import sys

from presmoke.bootstrap.venvs import (
    CHECKOUT,
    is_ready,
    locations,
    python_in,
    read_or_empty,
    stamp_for,
)

__all__ = ["CHECKOUT", "enter", "prepare", "python_in"]


def prepare(name: str, pins: str) -> str:
    """The path of an up-to-date environment, which is made if need be. Exits if it cannot be."""
    stamp = stamp_for(pins)
    for venv in locations(name):
        if is_ready(venv, stamp):
            return venv

    from presmoke.bootstrap.installer import set_up_or_exit

    return set_up_or_exit(locations(name), pins, stamp)


def enter(script: str, arguments: list[str]) -> None:
    """Become `script` again, on the Python of `.venv` and with `-X presmoke` to tell it so."""
    venv = prepare(".venv", "runtime")
    # -I hides the current directory and PYTHONPATH, where asc-devkit has a `presmoke` of its own.
    command = [python_in(venv), "-I", "-X", "presmoke"]
    if not os.access(os.path.join(CHECKOUT, "presmoke"), os.W_OK):
        command += ["-X", f"pycache_prefix={venv}/bytecode"]
    try:
        os.execve(command[0], [*command, script, *arguments], _callers_environment())
    except OSError as error:
        print(f"error: {command[0]}: {error.strerror}; delete {venv} and retry", file=sys.stderr)
        sys.exit(2)


def _callers_environment() -> dict[bytes, bytes]:
    """The variables as they were given: in the C locale, Python adds LC_CTYPE to `os.environ`."""
    if not os.access("/proc/self/environ", os.R_OK):
        return dict(os.environb)
    entries = (entry.partition(b"=") for entry in read_or_empty("/proc/self/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
