"""Python's tracebacks, chained and nested, and unittest, which prints them as they are."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.readers.ascend import shared_fault
from presmoke.causes.wording import is_missing_from_host, locate, rank_of, scope_of

MAX_TRACEBACK_LINES = 3000
RAISED_FROM, WHILE_HANDLING = "The above exception was", "During handling of the above"
RAISED_AS = " (raised as "

_HEADER = re.compile(r"([ |+]*)[\w ]*Traceback \(most recent call last\):$")
_FRAME = re.compile(r' +File "(?P<file>.*)", line (?P<line>\d+)(?:, in (?P<function>.*))?')
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_LIBRARY = re.compile(r"-packages/|/lib/python[\d.]+/|^<")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner")
_UNITTEST = re.compile(r"(?:FAIL|ERROR): (\w+) \(.*")
_SYNTAX = re.compile(r"\s*(?:Syntax|Indentation|Tab)Error: ")


class _Traceback(NamedTuple):
    line: Line
    """The line that names the exception."""
    text: str
    origin: str
    """The innermost frame outside the libraries, with its source."""
    scope: Scope
    is_uncaught: bool
    link: str
    """How the next traceback is chained to it, if one is."""
    successor: Line | None


def exception_error(line: Line, text: str, origin: str, scope: Scope, rank: Rank) -> Error:
    """An exception is the same as another if it was raised in the same place with the same text."""
    if fault := shared_fault(text):
        return Error(line, text, rank, Scope.RUN, fault)
    identity = text if is_missing_from_host(text) else f"{origin} {text}"
    return Error(line, text, rank_of(text, rank), scope_of(text, scope), identity)


def exception_text(lines: list[str]) -> str:
    """The exception's line, with those of a longer message that say the most."""
    first, *rest = (line.strip() for line in lines if line.strip())
    figures = [line for line in rest if line.startswith("Mismatched elements")]
    return " ".join([first, *(rest[:1] if first.endswith(":") else []), *figures[:1]])


def read_traceback(line: Line, log: Log) -> Error | None:
    chain = list(_chain(line, log))
    if not chain:
        return None
    last = chain[-1]
    telling = [each for each in chain if rank_of(each.text, Rank.FATAL) is Rank.FATAL] or [last]
    root = outer = telling.pop()
    while telling and telling[-1].link == RAISED_FROM:
        root = telling.pop()
    text = root.text if root.text in outer.text else f"{root.text}{RAISED_AS}{outer.text})"
    above = [each.text.strip() for each in log.before(line, 3)]
    test = next(filter(None, map(_UNITTEST.match, above)), None)
    is_ignored = any(text.startswith("Exception ignored") for text in above[:1])
    rank = Rank.DIAGNOSED if test else Rank.FATAL if last.is_uncaught else Rank.HANDLED
    if is_ignored or line.level in ("D", "I", "W"):
        rank = Rank.MENTION
    error = exception_error(root.line, text, root.origin, root.scope, rank)
    earlier = chain[: chain.index(root)]
    return error._replace(
        text=f"{test[1]}: {text}" if test else text,
        extent=range(line.offset, last.line.end),
        test=test[1] if test else "",
        earlier=tuple(exception_error(x.line, x.text, x.origin, x.scope, rank) for x in earlier),
    )


def _chain(header: Line | None, log: Log) -> Iterator[_Traceback]:
    while header and (traceback := _traceback(header, log)):
        yield traceback
        header = traceback.successor


def _traceback(header: Line, log: Log) -> _Traceback | None:
    if not (found := _HEADER.match(header.text)):
        return None
    margin = len(found[1])
    frames: list[tuple[re.Match[str], list[str]]] = []
    for line in log.after(header, MAX_TRACEBACK_LINES):
        text = line.text[margin:]
        if frame := _FRAME.match(text):
            frames.append((frame, []))
        elif frames and text.startswith(" "):
            frames[-1][1].append(text.strip())
        elif frames and _EXCEPTION.match(text):
            break
        elif text.startswith("Traceback"):
            return None
    else:
        return None
    own = [each for each in frames if not _LIBRARY.search(each[0]["file"])]
    frame, source = (own or frames)[-1]
    file, scope = locate(frame["file"])
    message, link, successor = _rest_of_message(line, log, margin)
    return _Traceback(
        line,
        exception_text([text, *message]),
        f"{file}:{frame['line']}: {''.join(source[:1])}",
        scope,
        frames[0][0]["function"] in _OUTERMOST,
        link,
        successor,
    )


def _rest_of_message(line: Line, log: Log, margin: int) -> tuple[list[str], str, Line | None]:
    """The lines after an exception; and the link and the header of a traceback chained to it."""
    lines: list[str] = []
    link = ""
    for following in log.after(line, 20):
        if _HEADER.match(following.text):
            return lines, link, following if link else None
        text = following.text[margin:]
        link = link or next((x for x in (RAISED_FROM, WHILE_HANDLING) if text.startswith(x)), "")
        lines += [] if link else [text]
    return lines, "", None


def read_syntax_error(line: Line, log: Log) -> Error | None:
    """Read a syntax error in the main script, which comes without a traceback."""
    if _SYNTAX.match(line.text):
        for frame in filter(None, (_FRAME.match(each.text) for each in log.before(line, 4))):
            file, scope = locate(frame["file"])
            return Error(line, f"{file}:{frame['line']}: {line.text.strip()}", Rank.FATAL, scope)
    return None


READERS = (
    Reader(read_syntax_error, ("Error(?<=(?:tax|ion|Tab)Error): ",)),
    Reader(read_traceback, (r"Traceback \(most",), words=(b"traceback (most recent",)),
)
