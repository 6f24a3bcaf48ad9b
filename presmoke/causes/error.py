"""An error in a log, and the reader that finds it."""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from presmoke.causes.log import Line, Log


class Rank(IntEnum):
    """How surely an error is why the stage failed. The lowest number is the surest."""

    DIAGNOSED = 1
    """It was diagnosed by a compiler, a linker, CMake, a test framework or a sanitizer."""
    FATAL = 2
    """It ended a process, or came from the device's runtime."""
    HANDLED = 3
    """It has a known shape, but the program may have gone on."""
    PLAIN = 4
    """A line that calls itself an error."""
    MENTION = 5
    """A line that speaks of a failure."""
    LAST_LINE = 6
    """What was printed last, in a log without errors."""
    WRAPPER = 7
    """It only says that something else failed."""


class Scope(IntEnum):
    """Among which cases an equal error surely has the same cause."""

    CASE = 1
    SAMPLE = 2
    """The values of one matrix and the modes of one case, which have the same files."""
    RUN = 3


class Error(NamedTuple):
    line: Line
    text: str
    """The error as a report shows it."""
    rank: Rank
    scope: Scope
    identity: str = ""
    """What two logs must have in common to have this same error, if that is not `text`."""
    extent: range = range(0)
    """The offsets of all its lines, if it has several, as a traceback does."""
    test: str = ""
    """The test that raised it, whose name `text` begins with."""
    earlier: tuple["Error", ...] = ()
    """The exceptions that it is chained to, the oldest first."""

    @property
    def key(self) -> str:
        """The identity of the error without what differs from one process to the next."""
        return without_noise(self.identity or self.text)


class Errors(NamedTuple):
    found: list[Error]
    """The errors that the readers know, in the order of the log."""
    is_complete: bool
    """False if there were too many to read them all."""
    last_line: str | None = None
    """The log's last words, if no error is fatal, so that the fault may have no known shape."""
    cause: Error | None = None
    """The error that names the fault. It need not be among `found`."""


class Reader(NamedTuple):
    """`read` gets each line in which one of the `markers` is found.

    A marker is a regular expression. It must begin with plain text that all its matches share,
    and colours may stand between its words. The end of a log is always searched; an
    earlier block only if it holds one of `words`, in any case. Each new word slows every search.
    """

    read: Callable[[Line, Log], Error | None]
    markers: tuple[str, ...]
    words: tuple[bytes, ...] = (b"error",)


_NOISE = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d[\d.,]*|\b0x[0-9a-f]{6,}|\b\d+(?:\.\d+)? ?(?:ms|s|secs?)\b"
    r"|(?i:\b(?:pid|tid|process|thread|(?:local_)?rank|device|card)(?:[ _]?id)?[ :=]+-?\d+)"
    r"|\bnpu:\d+|==\d+==|\btmp(?:\w{8}|\.\w{10})\b|/cc\w{6}\.|\bpytest-\d+"
)


def without_noise(text: str) -> str:
    """Blank out times, addresses, temporary names, and the numbers of processes and devices."""
    return _NOISE.sub("#", text)
