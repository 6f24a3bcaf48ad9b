"""How native programs end: assertions, C++ exceptions, glibc's checks, and signals."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.readers.ascend import shared_fault
from presmoke.causes.wording import locate

_ASSERTION = re.compile(r"(?<!\S)(?P<file>[^\s:]+):(?P<rest>\d+: .*Assertion [`'].*' failed)")
_TERMINATE = re.compile(r"terminate called after throwing an instance of '(.*)'")
_ABORT = re.compile(
    r"^(?:free|malloc|realloc|munmap_chunk)\(\): |^double free or|\*\*\* .* detected \*\*\*"
    r"|^corrupted |Check failed: |^terminate called "
)
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "SegFault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Killed": "SIGKILL",
    "Aborted": "SIGABRT",
}
# As bash, dash, make, CTest and Python's faulthandler tell of one.
_SIGNAL = re.compile(
    r"(?:^|line \d+: +\d+ |\*\*\* \[.*\] |\*\*\*Exception: |Fatal Python error: )"
    rf"({'|'.join(_SIGNALS)})(?: +\(core dumped\))?(?:$|  +[\d.]+ sec$|(?:  +|(?<=\)) )(.*))"
)
# As launchers do, which also end the other ranks with SIGTERM.
_NAMED_SIGNAL = re.compile(
    r"(?:Signal \d+ \(|with signal |died with <Signals\.)(SIG(?!TERM)[A-Z]+)"
)


def read_abort(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    if found := _ASSERTION.search(text):
        # An assertion in shared code fails for whatever each caller did wrong.
        identity = f"{locate(found['file'])[0]}:{found['rest']}"
        return Error(line, text, Rank.FATAL, Scope.SAMPLE, identity)
    if found := _TERMINATE.search(text):
        what = (each.text.partition("what():")[2].strip() for each in log.after(line, 1))
        text = ": ".join(filter(None, [f"uncaught {found[1]}", *what]))
        fault = shared_fault(text)
        return Error(line, text, Rank.FATAL, Scope.RUN if fault else Scope.SAMPLE, fault)
    return Error(line, text, Rank.FATAL, Scope.CASE) if _ABORT.search(text) else None


def read_signal(line: Line, log: Log) -> Error | None:
    if found := _SIGNAL.search(line.text):
        name, command = _SIGNALS[found[1]], found[2]
    elif found := _NAMED_SIGNAL.search(line.text):
        name, command = found[1], ""
    else:
        return None
    # A program aborts for a reason that it prints, and a script may kill a helper on purpose.
    rank = Rank.MENTION if name in ("SIGABRT", "SIGKILL") else Rank.FATAL
    return Error(line, f"{command or 'a process'} ended by {name}", rank, Scope.CASE)


READERS = (
    Reader(
        read_abort,
        (
            "Assertion ",
            "terminate called",
            r"\(\): [a-z]",
            "corrupt",
            r"\*\*\* [sb]",
            "Check failed",
        ),
        words=(b"error", b"fail"),
    ),
    Reader(read_signal, (*_SIGNALS, "SIG[A-Z]"), words=(b"segmentation fault",)),
)
