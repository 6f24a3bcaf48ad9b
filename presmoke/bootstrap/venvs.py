"""Where the virtual environment of a checkout lies, and whether it is up to date.

The launcher loads this at every start, so it imports only what the interpreter has already loaded.
"""

import os

CHECKOUT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
PINS = os.path.join(CHECKOUT, "presmoke", "pins")
EXTRAS = ("upload", "otlp", "cluster")
STAMP = "presmoke.stamp"


def python_in(venv: str) -> str:
    return os.path.join(venv, "bin", "python")


def locations(name: str) -> list[str]:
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
    return header + b"".join(map(read_or_empty, files))


def is_ready(venv: str, stamp: bytes) -> bool:
    return read_or_empty(os.path.join(venv, STAMP)) == stamp and os.access(python_in(venv), os.X_OK)


def read_or_empty(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
