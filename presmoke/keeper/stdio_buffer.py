"""Read what a C program has printed, but not yet flushed, from its memory.

Making it flush each line would take a terminal, which changes how programs behave, or a preloaded
library, which AddressSanitizer refuses.
"""

import ctypes
import os
import stat
import struct
from pathlib import Path

MAX_BYTES = 2**16
_FILE_START = struct.Struct("i3PPP")
"""glibc's FILE: flags, three pointers for reading, and the two ends of what is to be written."""
_MAGIC = 0xFBAD


def unflushed_output(pid: int) -> bytes:
    """Empty unless the process uses the same glibc as this one, and prints to a pipe."""
    stdout = getattr(ctypes.CDLL(None), "_IO_2_1_stdout_", None)
    if stdout is None or not stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/1").st_mode):
        return b""
    address = ctypes.cast(stdout, ctypes.c_void_p).value or 0
    ours, theirs = _load_addresses("self"), _load_addresses(pid)
    libc = max((file for file in ours if ours[file] <= address), key=ours.__getitem__)
    if libc not in theirs:
        return b""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        start = os.pread(memory.fileno(), _FILE_START.size, theirs[libc] + address - ours[libc])
        flags, *_, begin, end = _FILE_START.unpack(start)
        if flags >> 16 & 0xFFFF != _MAGIC or end <= begin:
            return b""
        length = min(end - begin, MAX_BYTES)
        return os.pread(memory.fileno(), length, end - length)


def _load_addresses(pid: int | str) -> dict[tuple[bytes, bytes], int]:
    """Where each mapped file begins, by its device and inode."""
    found: dict[tuple[bytes, bytes], int] = {}
    for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
        span, _, _, device, inode, *_ = line.split()
        if inode != b"0":
            found.setdefault((device, inode), int(span.partition(b"-")[0], 16))
    return found
