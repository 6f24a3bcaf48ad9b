"""Read the JUnit XML that a case wrote to PRESMOKE_JUNIT.

pytest, googletest, Catch2 and CTest each write a dialect of their own.
"""

import math
import re
from collections import Counter
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from msgspec import Struct

from presmoke.model.outcome import InnerTests, Status
from presmoke.util.errors import PresmokeError

MAX_BYTES = 64 * 2**20
MAX_TESTS = 200_000
MAX_DEPTH = 100
MAX_MESSAGE_CHARS = 500
MAX_DETAIL_CHARS = 8000
_OUTCOMES = {"failure": Status.FAIL, "error": Status.FAIL, "skipped": Status.SKIP}
_SUITES = ("testsuites", "testsuite")
_FAILED = {"fail", "failed", "error", "interrupted", "cancelled", "aborted", "timeout"}
# googletest's timestamp for a test that it never started, in any time zone.
_EPOCH = re.compile(r"(1970-01-01|1969-12-31)T\d\d:\d\d:00(\.000)?Z?")
_SKIP_AT_IMPORT = re.compile(r""", \d+, (['"])(?:Skipped: )?(.*)\1\)\s*$""", re.DOTALL)


class InnerTest(Struct):
    classname: str
    name: str
    status: Status = Status.PASS
    duration_s: float = 0.0
    message: str = ""
    """Why it failed or was skipped."""
    detail: str = ""
    """The end of a failure's text, or of the test's output where the failure has none."""

    @property
    def full_name(self) -> str:
        """CTest gives the name as the class too."""
        return ".".join(dict.fromkeys(filter(None, (self.classname, self.name))))


def read_tests(path: Path) -> list[InnerTest]:
    """Raises PresmokeError, with the cause alone, if the file is not whole and within limits."""
    return _read(path).tests


def _read(path: Path) -> "_Reader":
    try:
        if not path.is_file():
            raise PresmokeError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PresmokeError(str(error.strerror)) from None
    if len(data) > MAX_BYTES:
        raise PresmokeError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return _Reader().read(data.lstrip())
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise PresmokeError(f"it is not well-formed XML: {error}") from None


def summarise(path: Path) -> InnerTests:
    try:
        reader = _read(path)
    except PresmokeError as error:
        return InnerTests(problem=str(error))
    tests = reader.tests
    counts = Counter(test.status for test in tests)
    failures = (test.full_name or "(no name)" for test in tests if test.status is Status.FAIL)
    return InnerTests(
        passed=counts[Status.PASS],
        failed=counts[Status.FAIL],
        skipped=counts[Status.SKIP],
        first_failure=next(failures, "")[:MAX_MESSAGE_CHARS],
        skip_reason=next((test.message for test in tests if test.status is Status.SKIP), ""),
        problem=reader.problem[:MAX_MESSAGE_CHARS],
    )


class _Suite(Struct):
    attributes: dict[str, str]
    first: int
    """The index of its first test."""
    skips: Counter[int]
    """How many `<skipped>` each of its tests has, by the test's index."""

    def declared(self, name: str) -> int:
        return int(_number(self.attributes.get(name)))


class _Reader:
    """Keeps no tree, and of all the text only the end of each failure's."""

    def __init__(self) -> None:
        self.tests: list[InnerTest] = []
        self.problem = ""
        """Why the tests are not the whole session."""
        self._open_tags: list[str] = []
        self._suites: list[_Suite] = []
        self._test: InnerTest | None = None
        self._attributes: dict[str, str] = {}
        self._output = self._skip_text = ""
        self._failed_suite: str | None = None
        self._unstarted_skip: InnerTest | None = None
        self._counts_are_tests = True

    def read(self, data: bytes) -> "_Reader":
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = _refuse_doctype
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._add_text
        parser.Parse(data, True)
        statuses = {test.status for test in self.tests}
        if self._failed_suite is not None and Status.FAIL not in statuses:
            message = "the suite reports a failure that none of its tests has"
            self.tests.append(InnerTest("", self._failed_suite, Status.FAIL, message=message))
        if self._unstarted_skip and Status.PASS in statuses:
            # googletest writes the same whether a suite's set-up failed or skipped.
            self._note_problem(
                f"{self._unstarted_skip.full_name} never started, as after a failed "
                "SetUpTestSuite. To skip it, call GTEST_SKIP in SetUp"
            )
        return self

    def _note_problem(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open_tags and tag not in _SUITES:
            raise PresmokeError(f"it is not JUnit XML: its root is <{tag[:80]}>")
        if len(self._open_tags) == MAX_DEPTH:
            raise PresmokeError(f"it is nested deeper than the limit of {MAX_DEPTH}")
        self._open_tags.append(tag)
        if tag == "testcase":
            self._start_test(attributes)
        elif tag in _OUTCOMES and self._test:
            self._note_outcome(self._test, _OUTCOMES[tag], attributes.get("message", ""))
        elif tag in _SUITES:
            self._suites.append(suite := _Suite(attributes, len(self.tests), Counter()))
            if suite.declared("failures") or suite.declared("errors"):
                self._failed_suite = attributes.get("name", "")
        elif _OUTCOMES.get(tag) is Status.FAIL:
            self._failed_suite = self._failed_suite or ""

    def _start_test(self, attributes: dict[str, str]) -> None:
        if len(self.tests) == MAX_TESTS:
            raise PresmokeError(f"it has more than the limit of {MAX_TESTS:,} tests")
        if attributes.keys() == {"time"}:  # pytest names a test only once it has a result.
            self._note_problem("the session was cut short in the middle of a test")
            return
        test = InnerTest(attributes.get("classname", ""), attributes.get("name", ""))
        test.duration_s = _number(attributes.get("time"))
        said = {attributes.get("status"), attributes.get("result")}
        if said & _FAILED:
            test.status = Status.FAIL
        elif said & {"disabled", "notrun", "suppressed"}:
            test.status, test.message = Status.SKIP, "disabled"
        elif "skipped" in said:
            test.status = Status.SKIP
        self.tests.append(test)
        self._test, self._attributes, self._output, self._skip_text = test, attributes, "", ""

    def _note_outcome(self, test: InnerTest, status: Status, message: str) -> None:
        if status is Status.SKIP:
            self._suites[-1].skips[len(self.tests) - 1] += 1
        # CTest also writes <skipped> for a test that it could not start, and counts that as failed.
        if self._attributes.get("status") == "notrun" and not message.startswith("SKIP_"):
            status = Status.FAIL
        if test.status is Status.SKIP and "!mayfail" in test.message:
            return  # Catch2 writes the failure that it allows after this skip.
        if test.status is not Status.FAIL or (status is Status.FAIL and not test.message):
            test.status, test.message = status, message.strip()[:MAX_MESSAGE_CHARS]

    def _add_text(self, text: str) -> None:
        if self._test and self._open_tags[-1] in ("failure", "error"):
            self._test.detail = (self._test.detail + text)[-MAX_DETAIL_CHARS:]
        elif self._test and self._open_tags[-1] == "system-out":
            self._output = (self._output + text)[-MAX_DETAIL_CHARS:]
        elif self._test and self._open_tags[-1] == "skipped":
            self._skip_text = (self._skip_text + text)[:MAX_DETAIL_CHARS]

    def _end(self, tag: str) -> None:
        self._open_tags.pop()
        if tag == "testcase" and self._test:
            self._end_test(self._test)
            self._test = None
        elif tag in _SUITES:
            self._end_suite(self._suites[-1])
            self._suites.pop()

    def _end_test(self, test: InnerTest) -> None:
        if test.status is Status.FAIL:
            test.detail = test.detail.strip() or self._output.strip()
        elif test.message == "collection skipped":
            if reason := _SKIP_AT_IMPORT.search(self._skip_text):
                test.message = reason[2][:MAX_MESSAGE_CHARS]
        elif self._never_started(test):
            if self._attributes.get("result") == "skipped":
                self._unstarted_skip = self._unstarted_skip or test
            else:
                test.status, test.message = Status.FAIL, "it never started"

    def _never_started(self, test: InnerTest) -> bool:
        own, root = self._attributes, self._suites[0].attributes
        if own.get("result") == "suppressed" or "DISABLED_" in test.full_name:
            return False
        if own.get("status") == "notrun":
            return test.message == "disabled"  # No <skipped> gave a reason.
        if root.get("name") == "AllTests" and "line" in own and not {"status", "time"} & own.keys():
            return True  # --gtest_list_tests
        return bool(_EPOCH.fullmatch(own.get("timestamp", ""))) and not _EPOCH.fullmatch(
            root.get("timestamp", "")
        )

    def _end_suite(self, suite: _Suite) -> None:
        attributes, written = suite.attributes, len(self.tests) - suite.first
        is_pytest = self._suites[0].attributes.get("name") == "pytest tests" or (
            attributes.get("name") == "pytest" and "hostname" in attributes
        )
        # pytest counts subtests too, and Catch2 and doctest count assertions.
        if is_pytest or attributes.get("hostname") == "tbd" or "doctest_version" in attributes:
            self._counts_are_tests = False
        if is_pytest:
            _credit_subtests(suite, self.tests)
        if self._counts_are_tests and (declared := suite.declared("tests")) > written:
            self._note_problem(f"the session was cut short: it has {written} of {declared} tests")


def _credit_subtests(suite: _Suite, tests: list[InnerTest]) -> None:
    """pytest writes a test with one skipped subtest as skipped. Only its counts show the passes.

    They do not say whose the passes are, so this acts only where all tests seem to be skipped.
    """
    own = tests[suite.first :]
    if not suite.skips or any(test.status is not Status.SKIP for test in own):
        return
    passes = suite.declared("tests") - suite.skips.total()
    # A test counts as one pass even if all its subtests are skipped.
    several = sum(count > 1 for count in suite.skips.values())
    if passes > several + (several < len(suite.skips)):
        longest = max(own, key=lambda test: test.duration_s)
        longest.status, longest.message = Status.PASS, ""


def _refuse_doctype(*_: object) -> NoReturn:
    """Entities can only be declared there, so none can expand without end or name a file."""
    raise PresmokeError("it has a DOCTYPE, which JUnit XML does not use")


def _number(text: str | None) -> float:
    try:
        number = float(text or 0)
    except ValueError:
        return 0.0
    return number if 0 <= number < math.inf else 0.0
