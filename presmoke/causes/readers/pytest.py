"""pytest's reports of failures and errors, and its short summary."""

import re
from itertools import takewhile

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.readers.python import WHILE_HANDLING, exception_error, exception_text
from presmoke.causes.wording import locate, rank_of

MAX_REPORT_LINES = 1000

_TITLE = re.compile(r"_+ (?!_ )(?:ERROR (?:at \w+ of|collecting) )?(.+) _+$")
_LOCATION = re.compile(r"(\S+\.py):(\d+):(?: in \S+| \w+)?$")
_EXCEPTION = re.compile(r"E +[\w.]*(?:Error|Exception)\b")
_SUMMARY = re.compile(r"(?:FAILED|ERROR) \S+\.py(?:::| - |$)")


def read_report(line: Line, log: Log) -> Error | None:
    if not line.text.startswith("E  ") or any(map(_is_marked, log.before(line, 1))):
        return None
    above: list[Line] = []
    for earlier in log.before(line, MAX_REPORT_LINES):
        if title := _TITLE.match(earlier.text):
            break
        above.append(earlier)
    else:
        return None
    marked = [line, *takewhile(_is_marked, log.after(line, 100))]
    below = [each.text for each in log.after(marked[-1], 4)]
    if any(text.startswith(WHILE_HANDLING) for text in below):
        return None
    # A syntax error quotes its source first.
    first = next((each for each in marked if _EXCEPTION.match(each.text)), line)
    first = first if line.text[1:].lstrip().startswith('File "') else line
    text = exception_text([each.text[1:] for each in marked[marked.index(first) :]])
    origin, scope = _origin([*below[:2], *(each.text for each in above[:4])])
    error = exception_error(first, text, origin, scope, Rank.DIAGNOSED)
    extent = range(earlier.offset, marked[-1].end)
    return error._replace(text=f"{title[1]}: {text}", extent=extent, test=title[1])


def _is_marked(line: Line) -> bool:
    return line.text == "E" or line.text.startswith("E  ")


def _origin(nearby: list[str]) -> tuple[str, Scope]:
    """pytest gives paths from where it was started, which for a suite is the project's root."""
    for found in filter(None, map(_LOCATION.match, nearby)):
        file, _ = locate(found[1])
        is_shared = "/" in file and "-packages/" not in file
        return f"{file}:{found[2]}:", Scope.RUN if is_shared else Scope.SAMPLE
    return "", Scope.SAMPLE


def read_summary(line: Line, log: Log) -> Error | None:
    if not _SUMMARY.match(line.text):
        return None
    name = line.text.partition(" - ")[0]  # The rest may be cut to the terminal's width.
    text = name if line.text.endswith("...") else line.text
    return Error(line, text, rank_of(line.text, Rank.MENTION), Scope.CASE)


READERS = (
    Reader(read_report, (r"E  (?<![A-Z]E  ) ",), words=(b"error", b"fail")),
    Reader(read_summary, ("FAILED", r"ERROR(?:\x1b\S*)? \S+\.py"), words=(b"fail",)),
)
