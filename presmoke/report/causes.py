"""Group failures by their first error, so that one broken header shows as one cause."""

import re
from functools import lru_cache

from msgspec import Struct

from presmoke.ascend.codes import RUNTIME_CODES
from presmoke.record.run import Attempt, CaseResult, RunRecord
from presmoke.report.error_line import symptom_of

DIAGNOSTIC = r"(?P<file>[^\s:]+):(?P<line>\d+):(?:\d+:)? (?P<message>(?:fatal )?error: .*)"
"""A compiler's."""
_HEADERS = (".h", ".hpp", ".hh", ".inc", ".inl")


class Cause(Struct, eq=False):
    stage: str
    """Empty for cases that failed without running."""
    headlines: dict[CaseResult, str] = {}

    @property
    def results(self) -> list[CaseResult]:
        return list(self.headlines)

    @property
    def first(self) -> CaseResult:
        return next(iter(self.headlines))

    @property
    def headline(self) -> str:
        return self.headlines[self.first]

    @property
    def blame(self) -> str | None:
        """None unless all its cases agree."""
        blames = {result.blame for result in self.headlines}
        return blames.pop() if len(blames) == 1 else None


@lru_cache(maxsize=1)
def causes_of(record: RunRecord) -> list[Cause]:
    """Of a finished run, with the widest first. Several reports ask, and the logs are read once."""
    causes: dict[tuple[str, str], Cause] = {}
    for result in record.failures:
        stage, headline = "", result.reason
        if attempt := failing_attempt(result):
            stage, headline = attempt.steps[-1].stage.value, symptom_of(record, attempt).headline
        cause = causes.setdefault((stage, fingerprint(headline, result.case.id)), Cause(stage))
        cause.headlines[result] = headline
    return sorted(causes.values(), key=lambda cause: -len(cause.headlines))


def headlines_of(record: RunRecord) -> dict[CaseResult, str]:
    return {r: line for cause in causes_of(record) for r, line in cause.headlines.items()}


def failing_attempt(result: CaseResult) -> Attempt | None:
    """None if the case failed for a reason outside its attempts, such as a lack of cards."""
    attempt = result.deciding
    return attempt if attempt and attempt.kind is result.kind else None


def fingerprint(headline: str, case_id: str) -> str:
    """An error without what differs from case to case: places, numbers and the case's name."""
    if found := re.match(DIAGNOSTIC, headline):
        if found["file"].endswith(_HEADERS):
            return f"{found['file'].rpartition('/')[2]}:{found['line']}: {found['message']}"
        return found["message"]
    if headline.startswith("exit code"):
        return headline
    name = case_id.partition("[")[0].rpartition("/")[2]

    def blank(word: re.Match[str]) -> str:
        if word[0] in RUNTIME_CODES:
            return word[0]
        return "#" if word[0] == name or word[0][0].isdigit() else word[0]

    without_directories = re.sub(r"[^\s'\"(]*/", "", headline.replace(case_id, name))
    return re.sub(r"\d[\w.]*(?:[-+]\d+)?|\w+", blank, without_directories)
