"""Read the JUnit XML that a case wrote to PRESMOKE_JUNIT.

pytest, googletest and CTest each write a dialect of their own.
"""

import math
from collections import Counter
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from msgspec import Struct

from presmoke.errors import PresmokeError
from presmoke.model.outcome import InnerTests, Status

MAX_BYTES = 64 * 2**20
MAX_TESTS = 200_000
MAX_DEPTH = 100
MAX_MESSAGE_CHARS = 500
MAX_DETAIL_CHARS = 8000
_OUTCOMES = {"failure": Status.FAIL, "error": Status.FAIL, "skipped": Status.SKIP}
_SUITES = ("testsuites", "testsuite")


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
        tests = read_tests(path)
    except PresmokeError as error:
        return InnerTests(problem=str(error))
    counts = Counter(test.status for test in tests)
    failures = (test.full_name or "(no name)" for test in tests if test.status is Status.FAIL)
    return InnerTests(
        passed=counts[Status.PASS],
        failed=counts[Status.FAIL],
        skipped=counts[Status.SKIP],
        first_failure=next(failures, "")[:MAX_MESSAGE_CHARS],
        skip_reason=next((test.message for test in tests if test.status is Status.SKIP), ""),
    )


class _Reader:
    """Keeps no tree, and of all the text only the end of each failure's."""

    def __init__(self) -> None:
        self._tests: list[InnerTest] = []
        self._open_tags: list[str] = []
        self._test: InnerTest | None = None
        self._output = ""
        self._was_not_run = False
        self._failed_suite: str | None = None

    def read(self, data: bytes) -> list[InnerTest]:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartDoctypeDeclHandler = _refuse_doctype
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.CharacterDataHandler = self._add_text
        parser.Parse(data, True)
        if self._failed_suite is not None and all(t.status is not Status.FAIL for t in self._tests):
            message = "the suite reports a failure that none of its tests has"
            self._tests.append(InnerTest("", self._failed_suite, Status.FAIL, message=message))
        return self._tests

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
        elif tag in _SUITES and any(_number(attributes.get(n)) for n in ("failures", "errors")):
            self._failed_suite = attributes.get("name", "")
        elif _OUTCOMES.get(tag) is Status.FAIL:
            self._failed_suite = self._failed_suite or ""

    def _start_test(self, attributes: dict[str, str]) -> None:
        if len(self._tests) == MAX_TESTS:
            raise PresmokeError(f"it has more than the limit of {MAX_TESTS:,} tests")
        test = InnerTest(attributes.get("classname", ""), attributes.get("name", ""))
        test.duration_s = _number(attributes.get("time"))
        status = attributes.get("status")
        if status in ("fail", "failed"):
            test.status = Status.FAIL
        elif status in ("disabled", "notrun"):
            test.status, test.message = Status.SKIP, "disabled"
        elif "skipped" in (status, attributes.get("result")):
            test.status = Status.SKIP
        self._tests.append(test)
        self._test, self._output, self._was_not_run = test, "", status == "notrun"

    def _note_outcome(self, test: InnerTest, status: Status, message: str) -> None:
        # CTest also writes <skipped> for a test that it could not start, and counts that as failed.
        if self._was_not_run and not message.startswith("SKIP_"):
            status = Status.FAIL
        if test.status is not Status.FAIL or (status is Status.FAIL and not test.message):
            test.status, test.message = status, message.strip()[:MAX_MESSAGE_CHARS]

    def _add_text(self, text: str) -> None:
        if self._test and self._open_tags[-1] in ("failure", "error"):
            self._test.detail = (self._test.detail + text)[-MAX_DETAIL_CHARS:]
        elif self._test and self._open_tags[-1] == "system-out":
            self._output = (self._output + text)[-MAX_DETAIL_CHARS:]

    def _end(self, tag: str) -> None:
        self._open_tags.pop()
        if tag == "testcase" and self._test:
            if self._test.status is Status.FAIL:
                self._test.detail = self._test.detail.strip() or self._output.strip()
            self._test = None


def _refuse_doctype(*_: object) -> NoReturn:
    """Entities can only be declared there, so none can expand without end or name a file."""
    raise PresmokeError("it has a DOCTYPE, which JUnit XML does not use")


def _number(text: str | None) -> float:
    try:
        number = float(text or 0)
    except ValueError:
        return 0.0
    return number if 0 <= number < math.inf else 0.0
