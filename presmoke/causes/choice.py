"""Choose the error that names the fault. A wrapper is followed to it, before or after itself."""

import re
from collections.abc import Iterator
from itertools import islice, takewhile

from presmoke.causes.diffs import first_difference
from presmoke.causes.error import Error, Rank, Scope
from presmoke.causes.log import REACH_BYTES, Line, Log
from presmoke.causes.readers import ascend, compilers, plain
from presmoke.causes.readers.python import RAISED_AS
from presmoke.causes.wording import (
    is_banner,
    names_a_fault,
    points_elsewhere,
    rank_of,
    shows_a_wrong_result,
)

LAST_LINES = 30
MAX_INFO_LINES = 100
"""How many INFO lines at the end of a log are passed over."""
MAX_MESSAGE_LINES = 60
MAX_GAP_BYTES = 400
"""Errors with no more than this between them belong to one failure."""

_PROGRESS = re.compile(r"\s*$|\[ *\d+[%/]|-- |\+ |\S*make(?:\[\d+\])?: |\s*Start +\d+: |\W+$")
_NEXT_REPORT = re.compile(r"Traceback \(most|^___+ |^===+ \w")
_CARET = re.compile(r"\s*\^\s*$")


def choose_cause(found: list[Error], log: Log) -> Error | None:
    errors = [error for error in found if not error.line.is_info]
    best = min(errors, key=lambda error: error.rank, default=None)
    if best is None or best.rank >= Rank.PLAIN:
        diff = first_difference(log)
        is_apart = best and diff and best.line.offset not in diff.extent
        if diff and not (best and is_apart and best.rank is Rank.PLAIN and _is_telling(best)):
            return diff
    if best is None or best.rank >= Rank.LAST_LINE:
        wrapper = next((error for error in errors if error.rank is Rank.WRAPPER), None)
        inner = _behind(wrapper, errors, log) if wrapper else None
        return inner or _unmarked_fault(log, log.end) or _last_remark(log, wrapper) or best
    if _is_telling(best):
        return best
    return _behind(best, errors, log) or best


def last_words(log: Log, wrapper: Error | None) -> list[Error]:
    """The last line of a log that is no progress report, or the last one before `wrapper`."""
    return _first_worded(
        islice(log.backwards(_start(wrapper) if wrapper else log.end), LAST_LINES), wrapper
    )


def _last_remark(log: Log, wrapper: Error | None) -> Error | None:
    """The last words of a log, INFO lines aside."""
    lines = _before(log, _start(wrapper) if wrapper else log.end)
    return next(iter(_first_worded(lines, wrapper)), None)


def _first_worded(lines: Iterator[Line], wrapper: Error | None) -> list[Error]:
    for line in lines:
        if not _PROGRESS.match(line.text):
            return [Error(line, line.text.strip(), rank_of(line.text, Rank.LAST_LINE), Scope.CASE)]
        if wrapper and line.text:
            break
    return []


def _before(log: Log, offset: int) -> Iterator[Line]:
    """The lines before an offset that are not INFO lines, the nearest first."""
    lines = islice(log.backwards(offset), MAX_INFO_LINES)
    return islice((line for line in lines if not line.is_info), LAST_LINES)


def _unmarked_fault(log: Log, end: int, reach: int = REACH_BYTES) -> Error | None:
    """The first of the last lines before `end` that shows a wrong value or a logger's `[error]`."""
    for line in reversed([line for line in _before(log, end) if end - line.end <= reach]):
        is_logged = "[error]" in line.prefix and names_a_fault(line.text)
        if is_logged or shows_a_wrong_result(line.text):
            return Error(line, line.text.strip(), Rank.MENTION, Scope.CASE)
    return None


def _is_telling(error: Error) -> bool:
    """Whether the error itself names a fault. A compiler's or a test's own words always do."""
    if error.rank is Rank.DIAGNOSED and not error.extent:
        return True
    return error.rank is not Rank.WRAPPER and names_a_fault(_own_words(error))


def _own_words(error: Error) -> str:
    return error.text.removeprefix(f"{error.test}: ").partition(RAISED_AS)[0]


def _start(error: Error) -> int:
    return error.extent.start if error.extent else error.line.offset


def _behind(wrapper: Error, errors: list[Error], log: Log) -> Error | None:
    """The error that a wrapper stands for: in its message, in its chain, or printed beside it."""
    words = _own_words(wrapper)
    message = _message(wrapper, log)
    inside = [error for error in _errors_in(message, wrapper, log) if _is_telling(error)]
    if is_banner(words) and not inside:
        inside = _after_the_banner(message, wrapper)
    # The plain lines after an exception may come from the program's shutdown.
    is_message = is_banner(words) or wrapper.test
    sure = [e for e in inside if _is_telling(e) and (is_message or e.rank <= Rank.FATAL)]
    chained = [error for error in reversed(wrapper.earlier) if _is_telling(error)]
    others = [error for error in errors if error is not wrapper and not error.test]
    beside = _beside(wrapper, others, is_anywhere=points_elsewhere(words))
    unmarked = _unmarked_fault(log, _start(wrapper), MAX_GAP_BYTES)
    fault = next(filter(None, [*sure, *chained, *beside, unmarked, *inside]), None)
    if fault and wrapper.test:
        return fault._replace(text=f"{wrapper.test}: {fault.text}")
    return fault


def _message(wrapper: Error, log: Log) -> list[Line]:
    """The lines after an exception's first, without pytest's margin."""
    if not wrapper.extent:
        return []
    lines = log.after(wrapper.line, MAX_MESSAGE_LINES)
    lines = takewhile(lambda line: not _NEXT_REPORT.search(line.text), lines)
    if wrapper.line.text.startswith("E  "):
        lines = (x._replace(text=x.text[1:]) for x in lines if x.offset in wrapper.extent)
    # A logger repeats its level before each line of one message.
    return [line._replace(level="") for line in lines if not line.is_info]


def _errors_in(message: list[Line], wrapper: Error, log: Log) -> list[Error]:
    """The errors in an exception's message, the surest first."""
    errors = []
    for line in (line for line in message if not is_banner(line.text)):
        error = compilers.read(line, log) or ascend.read(line, log) or plain.read(line, log)
        if error and error.rank <= Rank.PLAIN:
            is_shared = error.scope is Scope.RUN and error.rank <= Rank.FATAL
            errors.append(error if is_shared else _part_of(wrapper, error))
    return sorted(errors, key=lambda error: error.rank)


def _after_the_banner(message: list[Line], wrapper: Error) -> list[Error]:
    """The first line of a message that is no heading, past any source that it quotes."""
    carets = [number for number, line in enumerate(message) if _CARET.match(line.text)]
    lines = (line for line in message[carets[0] if carets else 0 :] if not is_banner(line.text))
    errors = (Error(line, line.text.strip(), Rank.PLAIN, Scope.RUN) for line in lines)
    return [_part_of(wrapper, error) for error in islice(errors, 1)]


def _part_of(wrapper: Error, error: Error) -> Error:
    """An error in an exception's message is the same as another only in the same exception."""
    return error._replace(
        scope=min(error.scope, wrapper.scope), identity=f"{wrapper.identity} {error.text}"
    )


def _beside(wrapper: Error, others: list[Error], is_anywhere: bool) -> list[Error]:
    """The errors around a wrapper that name a fault, the surest and earliest first.

    A program may survive an error, so one that is not fatal counts only in the run of errors that
    the wrapper is part of; or, if the wrapper refers to one elsewhere, in the last run before it.
    """
    runs: list[list[Error]] = []
    end = 0
    for error in sorted([wrapper, *others], key=_start):
        if not runs or _start(error) - end > MAX_GAP_BYTES:
            runs.append([])
        end = max(end, error.line.end, error.extent.stop)
        if error is wrapper:
            own = len(runs) - 1
        elif _is_telling(error) and error.rank <= Rank.MENTION:
            runs[-1].append(error)
    near = runs[own]
    if is_anywhere:
        near = next(filter(None, reversed(runs[: own + 1])), [])
    else:
        near = [error for error in near if error.rank is not Rank.HANDLED or error.line.level]
    fatal = [error for run in runs for error in run if error.rank <= Rank.FATAL]
    return sorted([*fatal, *near], key=lambda error: error.rank)
