"""gcc, clang and what is built on them, such as bisheng; nvcc; assemblers."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.wording import locate, rank_of

DIAGNOSTIC = re.compile(
    r"(?<!\S)(?P<file>[^\s:(]+)[:(](?P<line>\d+)(?:[:,]\d+)?\)?: "
    r"(?P<message>(?:fatal |catastrophic |internal compiler )?"
    r"(?:[Ee]rror|错误)(?: #[\w-]+)?[:：].*)"
)
_DRIVER = re.compile(
    r"\s*\S*(?:cc|\+\+|cc1\w*|clang|bisheng|ccec)(?:-[\d.]+)? ?:? (?:fatal error|error|fatal) *: "
)
_MISSING_HEADER = re.compile(
    r"(?:fatal|catastrophic) error: (?:\S+\.\w+: |.*not found|cannot open)"
)
_USED_AT = re.compile(r"required from here|note: in (?:instantiation|expansion) of")


def read(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    if _DRIVER.match(text):
        scope = Scope.RUN if re.search("unrecognized|unknown|unsupported", text) else Scope.SAMPLE
        return Error(line, text, rank_of(text, Rank.DIAGNOSED), scope)
    if not (found := DIAGNOSTIC.search(text)) or re.match(r"\d* *\|", text):
        return None
    text, message = found[0], found["message"]
    if _MISSING_HEADER.match(message):
        return Error(line, text, Rank.DIAGNOSED, Scope.RUN, message)
    file, scope = locate(found["file"])
    # An error in a template or a macro may be the fault of the code that uses it.
    if any(_USED_AT.search(near.text) for near in (*log.before(line, 1), *log.after(line, 3))):
        scope = Scope.SAMPLE
    return Error(line, text, Rank.DIAGNOSED, scope, f"{file}:{found['line']}: {message}")


READERS = (Reader(read, (r"rror(?::(?! +-?\d+\.\d)| #)", "错误(?::|：)", "fatal +:")),)
