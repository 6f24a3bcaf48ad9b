"""What a worker had printed when it hung or crashed."""

import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress

from presmoke.keeper.secrets import Secrets, mask
from presmoke.util.text import printable

OUTPUT_BYTES = 2**14
_FRAME_OF_THE_HARNESS = re.compile(
    r'^  File "(<string>|.*/(_pytest|pluggy|execnet|xdist|pytest_plugin/workers)/.*)", line .*\n',
    re.MULTILINE,
)
_THREAD_WITHOUT_FRAMES = re.compile(r"^Thread 0x.*:\n\n", re.MULTILINE)


class Captures:
    """The files in which pytest captures a worker's output. They have no names, so we hold them."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def open(self, pid: int | None, theirs: Mapping[str, int]) -> None:
        for name, number in theirs.items():
            with suppress(OSError):
                self._descriptors[name] = os.open(f"/proc/{pid}/fd/{number}", os.O_RDONLY)

    def read(self, secrets: Secrets) -> list[tuple[str, str]]:
        """Their ends, as sections of a report. This closes them."""
        sections = []
        for name, descriptor in self._descriptors.items():
            # It reads more than it keeps, so that no secret is cut in two before it is masked.
            start = max(0, os.fstat(descriptor).st_size - 4 * OUTPUT_BYTES)
            if data := mask(os.pread(descriptor, 4 * OUTPUT_BYTES, start), secrets):
                sections.append((f"Captured {name} call", _text(data[-OUTPUT_BYTES:])))
            os.close(descriptor)
        return sections


def output_tail(output: bytes) -> str:
    """The end of what escaped the capture, which is where Python dumps its stacks."""
    text = _THREAD_WITHOUT_FRAMES.sub("", _FRAME_OF_THE_HARNESS.sub("", _text(output)))
    return text[-OUTPUT_BYTES:].strip()


def exit_text(rc: int | None) -> str:
    """A keeper gives a death by signal N as 128 + N."""
    try:
        return f"exit code {rc} ({signal.Signals((rc or 0) - 128).name})"
    except ValueError:
        return f"exit code {rc}"


def _text(data: bytes) -> str:
    return printable(data.decode(errors="replace"))
