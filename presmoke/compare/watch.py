"""Notice which files of a directory tree any process opens, through inotify."""

import ctypes
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from presmoke.util.errors import PresmokeError

_IN_OPEN, _IN_Q_OVERFLOW = 0x20, 0x4000
_EVENT = struct.Struct("iIII")


@contextmanager
def watching_opens(directories: Sequence[Path], may_miss: bool = False) -> Iterator[set[Path]]:
    """On leaving, the set holds those directories, and the entries in them, that were opened.

    Raises PresmokeError if there were too many to follow, unless it `may_miss` some.
    """
    libc, opened, watched = ctypes.CDLL(None, use_errno=True), set[Path](), dict[int, Path]()

    def checked(result: int) -> int:
        if result < 0:
            cause = os.strerror(ctypes.get_errno())
            raise PresmokeError(f"cannot watch this checkout ({cause}); see `sysctl fs.inotify`")
        return result

    descriptor = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    try:
        for path in directories:
            watched[checked(libc.inotify_add_watch(descriptor, os.fsencode(path), _IN_OPEN))] = path
        yield opened
        for number, mask, name in _events(descriptor):
            if mask & _IN_Q_OVERFLOW and not may_miss:
                raise PresmokeError("this checkout was read more often than could be followed")
            if mask & _IN_OPEN:
                opened.add(watched[number] / name)
    finally:
        os.close(descriptor)


def _events(descriptor: int) -> Iterator[tuple[int, int, str]]:
    with suppress(BlockingIOError):
        while data := os.read(descriptor, 2**16):
            offset = 0
            while offset < len(data):
                number, mask, _, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                yield number, mask, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
