"""AddressSanitizer and its relatives."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.wording import locate

_REPORT = re.compile(r"(?:ERROR|WARNING): (\w+Sanitizer: .*?)(?: on | \(|:? 0x|$)")
_FRAME = re.compile(r"\s*#\d+ (?:0x\w+ in )?(?P<function>.+?) (?P<file>[^\s(:]+):(?P<line>\d+)")
_RUNTIME = re.compile(r"sanitizer|compiler-rt|sysdeps/|^/usr/|^__|^operator (?:new|delete)")
_UNDEFINED = re.compile(r"(?P<file>[^\s:]+):(?P<rest>\d+:\d+: runtime error: .*)")


def read_report(line: Line, log: Log) -> Error | None:
    if not (found := _REPORT.search(line.text)):
        return None
    for frame in filter(None, (_FRAME.match(each.text) for each in log.after(line, 16))):
        if not (_RUNTIME.search(frame["file"]) or _RUNTIME.search(frame["function"])):
            file, scope = locate(frame["file"])
            text = f"{found[1]} in {frame['function']} at {file}:{frame['line']}"
            return Error(line, text, Rank.DIAGNOSED, scope)
    return Error(line, found[1], Rank.DIAGNOSED, Scope.CASE)


def read_undefined_behaviour(line: Line, log: Log) -> Error | None:
    """Read a report of undefined behaviour, after which the program goes on by default."""
    if not (found := _UNDEFINED.match(line.text)):
        return None
    file, scope = locate(found["file"])
    return Error(line, line.text, Rank.HANDLED, scope, f"{file}:{found['rest']}")


READERS = (
    Reader(read_report, ("Sanitizer: ",), words=(b"error", b"fail")),
    Reader(read_undefined_behaviour, ("runtime error: ",)),
)
