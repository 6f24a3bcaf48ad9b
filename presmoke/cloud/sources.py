"""Read single facts from variables and kernel files. What is missing or blank is None."""

import os
from collections.abc import Mapping


def variable(environ: Mapping[str, str], *names: str) -> str | None:
    """The value of the first of `names` that is set."""
    for name in names:
        if value := environ.get(name, "").strip():
            return value
    return None


def is_on(environ: Mapping[str, str], name: str) -> bool:
    return (variable(environ, name) or "").lower() in ("1", "true", "yes", "on")


def small_file(path: str | os.PathLike[str]) -> str | None:
    # Bare descriptors: this runs once per PCI device at the start of every gate.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.read(descriptor, 65536)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return data.decode(errors="replace").strip("\ufeff\0 \t\r\n") or None


def names_in(directory: str | os.PathLike[str]) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except OSError:
        return []
