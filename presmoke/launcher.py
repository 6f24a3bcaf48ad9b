"""Find the virtual environment of a checkout, and enter it.

Every start through `run_presmoke.py` passes here on the caller's bare Python, so this module
imports only what the interpreter has already loaded. `installer` does the slow work.
"""

import os
import sys

CHECKOUT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
PINS = os.path.join(CHECKOUT, "presmoke", "pins")
EXTRAS = ("upload", "otlp", "cluster")
STAMP = "presmoke.stamp"


def python_in(venv: str) -> str:
    return os.path.join(venv, "bin", "python")


def places(name: str) -> list[str]:
    """Where the environment may be, best first: `name` can be taken, or the checkout read-only."""
    cache = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(cache):
        cache = os.path.expanduser("~/.cache")
    # Only a spread: the stamp holds the whole path, so two checkouts never share an install.
    digest = int.from_bytes(os.fsencode(CHECKOUT), "big") % (2**64 - 59)
    return [
        os.path.join(CHECKOUT, name),
        os.path.join(CHECKOUT, f"{name}-presmoke"),
        os.path.join(cache, "presmoke", f"{digest:016x}{name}"),
    ]


def stamp_for(pins: str) -> bytes:
    """All that an install depends on. It is written last, so a match also means "finished"."""
    files = [os.path.join(PINS, f"{name}.txt") for name in ("build", pins, *EXTRAS)]
    files.append(os.path.join(CHECKOUT, "pyproject.toml"))
    header = os.fsencode(f"format 1\n{CHECKOUT}\n{os.uname().machine}\n")
    return header + b"".join(map(_content, files))


def is_ready(venv: str, stamp: bytes) -> bool:
    return _content(os.path.join(venv, STAMP)) == stamp and os.access(python_in(venv), os.X_OK)


def prepare(name: str, pins: str) -> str:
    """The path of an up-to-date environment, which is made if need be. Exits if it cannot be."""
    stamp = stamp_for(pins)
    for venv in places(name):
        if is_ready(venv, stamp):
            return venv

    from presmoke.installer import set_up_or_exit

    return set_up_or_exit(places(name), pins, stamp)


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
    entries = (entry.partition(b"=") for entry in _content("/proc/self/environ").split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def _content(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
