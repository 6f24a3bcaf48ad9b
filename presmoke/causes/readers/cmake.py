"""CMake, and the errors that make and ninja have of their own."""

import re
from itertools import takewhile

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.wording import locate

_ERROR = re.compile(r"(\s*)CMake Error(?: (?:at|in) (?P<file>.+?):(?P<line>\d*))?")
_MISSING = re.compile(r"(?i)could not find|not found|is not set|or higher is required|compiler")
_BUILD_FILE = re.compile(r"\S+: (?:\*\*\* (?:No rule|No targets|missing)|(?<=^ninja: )error: )")


def read_cmake(line: Line, log: Log) -> Error | None:
    if not (found := _ERROR.match(line.text)):
        return None
    message = ""
    if line.text.endswith(":"):  # The message follows, indented and wrapped.
        body = takewhile(lambda x: not x.text or x.text.startswith(" "), log.after(line, 8))
        paragraphs = "\n".join(each.text for each in body).strip().split("\n\n")
        is_whole = paragraphs[0].endswith(".") or "package configuration" in paragraphs[0]
        message = " ".join(" ".join(paragraphs[: 1 if is_whole else 3]).split())
    text = f"{line.text.strip()} {message}".rstrip()
    if _MISSING.search(message):
        return Error(line, text, Rank.DIAGNOSED, Scope.RUN, message)
    if not found["file"]:
        return Error(line, text, Rank.DIAGNOSED, Scope.RUN)
    file, scope = locate(found["file"])
    return Error(line, text, Rank.DIAGNOSED, scope, f"{file}:{found['line']}: {message}")


def read_build_file(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    return Error(line, text, Rank.FATAL, Scope.SAMPLE) if _BUILD_FILE.match(text) else None


READERS = (
    Reader(read_cmake, ("CMake Error",)),
    Reader(read_build_file, (r"\*\*\* [Nm]", "ninja: ")),
)
