"""Read an attempt's log while it grows, and after it has been moved to its final place."""

import os
from collections.abc import Iterable
from pathlib import Path

from presmoke.util.text import printable

BLOCK_BYTES = 2**18


def read_block(run_dir: Path, places: Iterable[str], offset: int) -> bytes:
    """Up to BLOCK_BYTES from the first of `places` that exists.

    Name the places in the order in which the log moves, so that a move cannot hide it.
    """
    for place in places:
        try:
            with open(os.open(run_dir / place, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                file.seek(offset)
                return file.read(BLOCK_BYTES)
        except OSError:
            continue
    return b""


def whole_lines(block: bytes, is_complete: bool) -> bytes:
    """The block without a last line that has more to come, unless that line fills the block."""
    end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
    if len(block) == BLOCK_BYTES:
        return block[:end] or block
    return block if is_complete else block[:end]


def text_lines(data: bytes) -> list[str]:
    text = printable(data.decode(errors="replace")).expandtabs()
    return text.removesuffix("\n").split("\n") if data else []
