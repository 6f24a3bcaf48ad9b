"""`junit-tests.xml`: a suite for each case, with the inner tests of its deciding attempt."""

from collections.abc import Iterator, Sequence

from markupsafe import escape
from msgspec.structs import replace

from presmoke.causes.attempt_output import tests_of
from presmoke.causes.inner_tests import InnerTest
from presmoke.model.outcome import InnerTests, Reason, Status
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report import junit_parts as parts
from presmoke.report import summaries
from presmoke.util.text import printable, shorten

_DETAIL_CHARS = (8000, 1000, 0)
_BRIEF_CHARS = 120


def has_inner_tests(record: RunRecord) -> bool:
    return any(map(_counts, record.results))


def junit_tests_xml(record: RunRecord) -> Iterator[str]:
    """The file, a case at a time, since each case may have many tests."""
    weights = {r: _weight(counts) for r in record.results if (counts := _counts(r))}
    reserved = sum(parts.size(_suite(result, [], left_out=10**6)) for result in weights)
    room = parts.Room(parts.MAX_FILE_BYTES - reserved, sum(weights.values()))
    shows_a_failure = False
    yield parts.OPENING
    for result, weight in weights.items():
        tests = _tests(record, result)
        suite = room.fit(_forms(result, tests), _suite(result, [], left_out=len(tests)), weight)
        shows_a_failure |= "<failure " in suite
        yield suite
    if record.verdict is Status.FAIL and not shows_a_failure:
        yield parts.suite_opening("presmoke", 0, (), tests=1, failures=0, errors=1, skipped=0)
        yield parts.run_error(summaries.headline(record)) + "  </testsuite>\n"
    yield parts.CLOSING


def _counts(result: CaseResult) -> InnerTests | None:
    return result.deciding.tests if result.deciding else None


def _weight(counts: InnerTests) -> int:
    return 1 + counts.passed + counts.skipped + parts.FAILURE_WEIGHT * counts.failed


def _tests(record: RunRecord, result: CaseResult) -> list[InnerTest]:
    """A case's inner tests. If the case was let through, its failures become skips too."""
    tests = tests_of(record, result.deciding)
    if result.kind is not Reason.KNOWN_FAILURE:
        return tests
    return [
        replace(test, status=Status.SKIP, message=result.kind.text(test.message))
        if test.status is Status.FAIL
        else test
        for test in tests
    ]


def _forms(result: CaseResult, tests: Sequence[InnerTest]) -> Iterator[str]:
    """The suite, ever shorter: first the failures' texts are cut, and then tests are left out."""
    for detail_chars in _DETAIL_CHARS:
        yield _suite(result, tests, detail_chars=detail_chars)
    kept = sorted(tests, key=lambda test: test.status is not Status.FAIL)
    while kept := kept[: len(kept) * 2 // 3]:
        yield _suite(result, kept, left_out=len(tests) - len(kept))


def _suite(
    result: CaseResult, tests: Sequence[InnerTest], detail_chars: int = 0, left_out: int = 0
) -> str:
    cuts = [f"{left_out} tests are left out, the failed ones last"] if left_out else []
    if any(len(test.detail) > detail_chars for test in tests):
        cuts.append("the texts of failures are cut")
    note = f"To keep this file under 30 MB, {' and '.join(cuts)}."
    statuses = [test.status for test in tests]
    opening = parts.suite_opening(
        result.case.label,
        sum(test.duration_s for test in tests),
        [("note", note)] if cuts else [],
        tests=len(tests),
        failures=statuses.count(Status.FAIL),
        errors=0,
        skipped=statuses.count(Status.SKIP),
    )
    testcases = (_testcase(result, test, detail_chars) for test in tests)
    return f"{opening}{''.join(testcases)}  </testsuite>\n"


def _testcase(result: CaseResult, test: InnerTest, detail_chars: int) -> str:
    message = test.message if detail_chars else shorten(test.message, _BRIEF_CHARS)
    children = []
    if test.status is Status.FAIL:
        detail = escape(printable(test.detail[-detail_chars:])) if detail_chars else ""
        children.append(parts.element("failure", detail, message=message))
    elif test.status is Status.SKIP:
        children.append(parts.element("skipped", "", message=message))
    return parts.testcase(test.classname or result.case.label, test.name, test.duration_s, children)
