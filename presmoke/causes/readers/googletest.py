"""googletest."""

import re
from itertools import takewhile

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log

MAX_OUTPUT_LINES = 200
"""Between the start of a test and its failure."""

_FAILURE = re.compile(r"(?::\d+|unknown file): Failure$")
_START = "[ RUN      ] "


def read(line: Line, log: Log) -> Error | None:
    if not _FAILURE.search(line.text):
        return None
    body = takewhile(
        lambda each: each.text and each.text[0] != "[" and not _FAILURE.search(each.text),
        log.after(line, 6),
    )
    message = " ".join(each.text.strip() for each in body)
    starts = (each.text for each in log.before(line, MAX_OUTPUT_LINES) if _START in each.text)
    test = next(starts, "").partition(_START)[2]
    parts = (test, line.text.rpartition("/")[2], message)
    return Error(line, ": ".join(filter(None, parts)), Rank.DIAGNOSED, Scope.CASE)


READERS = (Reader(read, (": Failure",), words=(b"fail",)),)
