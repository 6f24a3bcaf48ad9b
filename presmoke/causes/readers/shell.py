"""bash and dash."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log

CANNOT_RUN = (126, 127)
LAST_LINES = 4

_ERROR = re.compile(
    r"(?:\S+: (?:-c: )?(?:line )?\d+|\S*sh|\S*make(?:\[\d+\])?|\S*env): "
    r"(?P<message>(?:(?:cd|source|exec|\.): )?(?P<subject>.+?): (?:(?:command )?not found"
    r"|No such file or directory|Permission denied|cannot execute.*|unbound variable"
    r"|parameter (?:null or )?not set)$|(?:[Ss]yntax error|cd: can't).*)"
)


def read(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    if not (found := _ERROR.match(text)):
        return None
    # Without `set -e`, a script goes on, and may well fail for something else.
    is_last = len(list(log.after(line, LAST_LINES))) < LAST_LINES
    rank = Rank.HANDLED if is_last else Rank.MENTION
    if log.exit_code in CANNOT_RUN:
        rank = Rank.FATAL if is_last else Rank.HANDLED
    subject = found["subject"] or ""
    is_name = re.fullmatch(r"[\w+.-]+", subject) and not re.search("No such|denied", text)
    scope = Scope.RUN if is_name or subject.startswith("/") else Scope.SAMPLE
    return Error(line, text, rank, scope, found["message"])


READERS = (
    Reader(
        read,
        (
            *("not (?:found|set)", "No such file", "Permission denied", "cannot execute"),
            *("unbound variable", "yntax error", "can't cd"),
        ),
        words=(b"not found",),
    ),
)
