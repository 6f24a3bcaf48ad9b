"""Find the line of a failed attempt's output that says what went wrong."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from presmoke.model.outcome import Reason
from presmoke.record.run import Attempt, RunRecord
from presmoke.report.excerpts import pick_lines, step_output
from presmoke.report.text import one_line, shorten

SEARCHED_BYTES = 2**16
"""At each end of the output."""
MAX_HEADLINE_CHARS = 300

# These stay strings, so that a green run does not pay for compiling them.
_CERTAIN = (
    r"(?i:\b(?:error|fatal|panic)\b\]?\s*:|\berror at\b|undefined (?:reference|symbol)"
    r"|segmentation fault|assertion\b.*\bfailed|command not found|错误[:：])"
    r"|\b(?:ERROR|FATAL|E[A-Z][0-9]{4})\b|^[\w.]*(?:Error|Exception)(?::|$)|^\s*what\(\):"
)
_LIKELY = (
    r"(?i)\b(?:errors?|fail(?:ed|ure|s)?|mismatch\w*|abort(?:ed)?|cannot|denied|no such file)\b"
    r"|错误|失败"
)
_HARMLESS = (
    r"(?i)^-- |^\+ |\b(?:warning|note):|\[(?:info|debug|warn\w*)\]"
    r"|\b(?:0|no) (?:errors?|fail\w*)|\b(?:errors?|fail\w*)\s*[:=]\s*0(?![\w.])"
)
_CLUES = r"err|fail|fatal|panic|undef|segm|found|except|what|mism|abort|cannot|denied|such|e\w\d{4}"


class Symptom(Struct, frozen=True):
    headline: str
    lines: Sequence[str] = ()
    """The output of the attempt's last stage."""
    focus: int | None = None
    """Which of them is the first error."""

    def excerpt(self, head: int, tail: int) -> list[str]:
        """This many lines from each end, and the first error with what surrounds it."""
        around = () if self.focus is None else range(self.focus - 2, self.focus + 4)
        end = len(self.lines)
        return pick_lines(self.lines, [*range(head), *around, *range(end - tail, end)])


def symptom_of(record: RunRecord, attempt: Attempt) -> Symptom:
    output = step_output(record, attempt, attempt.steps[-1], SEARCHED_BYTES, SEARCHED_BYTES)
    lines = output.rstrip().split("\n") if output.strip() else []
    focus = None
    if attempt.kind in (Reason.NONZERO_RC, Reason.TIMEOUT, Reason.FORBIDDEN_OUTPUT):
        focus = _first_error(lines, must_be_certain=attempt.kind is Reason.TIMEOUT)
    headline = _headline(attempt, lines, focus)
    return Symptom(shorten(one_line(headline).strip(), MAX_HEADLINE_CHARS), lines, focus)


def _first_error(lines: Sequence[str], must_be_certain: bool) -> int | None:
    has_clue, likely, in_traceback = re.compile(_CLUES).search, None, False
    for index, whole in enumerate(lines):
        line = shorten(whole, 1000)
        # A Python traceback quotes source lines, and names the error only after them.
        in_traceback = line.startswith("Traceback (") or (in_traceback and line.startswith(" "))
        has_chinese = "错误" in line or "失败" in line
        if in_traceback or not (has_chinese or has_clue(line.lower())):
            continue
        if re.search(_HARMLESS, line):
            continue
        if re.search(_CERTAIN, line):
            return index
        if likely is None and re.search(_LIKELY, line):
            likely = index
    return None if must_be_certain else likely


def _headline(attempt: Attempt, lines: Sequence[str], focus: int | None) -> str:
    error = "" if focus is None else lines[focus].strip()
    if focus is not None and error.endswith(":"):  # CMake puts its message on the next line.
        error = " ".join(line.strip() for line in lines[focus : focus + 2])
    if attempt.kind is Reason.TIMEOUT:
        return f"timeout, after: {error}" if error else attempt.reason
    if error or attempt.kind is not Reason.NONZERO_RC:
        return error or attempt.reason
    with suppress(ValueError):
        return f"ended by {signal.Signals((attempt.rc or 0) - 128).name}"
    return lines[-1] if lines else f"exit code {attempt.rc}, and no output"
