"""Any other program: lines that call themselves errors, or speak of a failure."""

import re

from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.causes.wording import is_vague, rank_of, scope_of

_ERROR = re.compile(
    r"(?i:\b(?:error|fatal|panic)\b(?:\[\w+\])?\]?\s*:|\berror at\b|panicked at|错误[:：])"
    r"|\b(?:ERROR|FATAL)\b|(?<!\S)[\w.]*(?:Error|Exception)(?::|$)"
)
_MENTION = re.compile(
    r"(?i)\b(?:errors?|fail(?:ed|ures?|s)?|mismatch\w*|abort(?:ed)?|cannot|denied|no such file)\b"
    r"|\*\*\*Timeout|错误|失败"
)
_MEASURE = re.compile(
    r"(?i)(?<=\w[ _])error\s*[:=]?\s*(?:-?\d+[.e]|nan|inf)|error (?:thresh|rat|tol)"
)
_HARMLESS = re.compile(
    r"(?i)^-- |^\+ |^\d+ *\||\b(?:\w*warning|note)(?: #[\w-]+)?:|\[(?:info|debug|warn\w*)\]"
    r"|^(?:info|debug|warn\w*)\b|\b(?:0|no) (?:errors?|fail\w*|mismatch)| -W(?:no-)?error"
    r"|\b(?:errors?|fail\w*|mismatch\w*)\s*[:=]\s*0(?:\.0*)?(?![\w.])|^\[ *\d+[%/]\d*\] (?:Bu|Li)"
    r"|\.\.\. ok$|^\[ +(?:RUN|OK) +\]"
)


def read(line: Line, log: Log) -> Error | None:
    text = line.text.strip()
    if line.level in ("D", "I", "W") or _HARMLESS.search(text):
        return None
    words = _MEASURE.sub("", text)
    if line.level or _ERROR.search(words):
        rank, scope = Rank.PLAIN, Scope.RUN
    elif _MENTION.search(words):
        rank, scope = Rank.MENTION, Scope.CASE
    else:
        return None
    if text.endswith(":"):
        text = " ".join([text, *(each.text.strip() for each in log.after(line, 1))])
    scope = scope_of(text, scope)
    # "test failed" is the same failure again only after the same line.
    before = [each.text for each in log.before(line, 1)] if is_vague(text) else []
    return Error(line, text, rank_of(text, rank), scope, " ".join([*before, text]))


# Apart, so that many lines of one kind do not hide one of another.
READERS = (
    Reader(read, ("ERROR", "FATAL", r"rror(?<!Werror)s?\b(?!=|[ :=]+(?:0\b|-?\d+\.\d))")),
    Reader(
        read,
        (
            *("ail(?<=[Ff]ail)", "FAIL", "ismatch", "bort", "annot ", "denied", "o such file"),
            *("atal", "panic", "Exception", "Timeout ", "错误", "失败"),
        ),
        words=(b"fail",),
    ),
)
