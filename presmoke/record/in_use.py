"""Mark a file or directory as in use, in a way that others can test without taking a lock.

The mark is an open file description lock, so it ends with its holder however that ends.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")


def mark_in_use(descriptor: int) -> None:
    """Mark an open file until it is closed. Marks are shared, so this never waits."""
    with suppress(OSError):  # Some network file systems have no locks.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))


@contextmanager
def using(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        mark_in_use(descriptor)
        yield
    finally:
        os.close(descriptor)


def is_in_use(path: Path) -> bool:
    """Whether a process has marked the path. Where that cannot be told, it counts as marked."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            lock = fcntl.fcntl(
                descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)
            )
        finally:
            os.close(descriptor)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return bool(_FLOCK.unpack(lock)[0] != fcntl.F_UNLCK)
