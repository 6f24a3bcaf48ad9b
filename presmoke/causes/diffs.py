"""Recognise the output of `diff`, which has none of the words that the readers search for."""

import hashlib
import re
from itertools import takewhile

from presmoke.causes.error import Error, Rank, Scope
from presmoke.causes.log import Log

TAIL_BYTES, BLOCK_BYTES, OVERLAP_BYTES = 2**12, 2**20, 200

_COLOUR = rb"(?:\x1b\[[\d;]*m)*"
_CHANGED_LINE = re.compile(rb"\n" + _COLOUR + rb"[-+<>]")
_HUNK = re.compile(
    rb"\n%s(?:(\d+)(?:,\d+)?[acd]\d+(?:,\d+)?%s ?\n%s[<>]|@@ -(\d+)(?:,\d+)? \+[\d,]+ @@)"
    % (_COLOUR, _COLOUR, _COLOUR)
)
_IN_A_DIFF = re.compile(r"[-+<> \\]|@@ |$|[\d,]+[acd][\d,]+$")


def first_difference(log: Log) -> Error | None:
    """The first difference of a normal or unified diff that the log ends with."""
    if not _CHANGED_LINE.search(log.read(log.end - TAIL_BYTES, log.end)):
        return None
    for start in range(log.start, log.end, BLOCK_BYTES):
        if hunk := _HUNK.search(b"\n" + log.read(start, start + BLOCK_BYTES + OVERLAP_BYTES)):
            break
    else:
        return None
    header = log.line_at(start + hunk.start())
    lines = list(takewhile(lambda line: _IN_A_DIFF.match(line.text), log.forwards(header.end)))
    old, new = "<>" if hunk[1] else "-+"
    context = len(list(takewhile(lambda line: not line.text.startswith((old, new)), lines)))
    changed = list(takewhile(lambda x: x.text.startswith((old, new, "---", "\\")), lines[context:]))
    if not changed:
        return None
    sides = (next((x.text for x in changed if x.text.startswith(mark)), "") for mark in (old, new))
    shown = " against ".join(f'"{side}"' for side in sides if side)
    return Error(
        changed[0],
        f"the output differs at line {int(hunk[1] or hunk[2]) + context}: {shown}",
        Rank.PLAIN,
        Scope.CASE,
        hashlib.sha256("\n".join(line.text for line in lines).encode()).hexdigest(),
        range(header.offset, lines[-1].end),
    )
