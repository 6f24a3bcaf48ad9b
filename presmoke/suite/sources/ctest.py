"""A suite whose items are the tests of a CTest build directory.

Properties about order and resources become case keys. Those about the environment and the result
go to `ctest_runner`, which runs the test.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.model.links import connected_sets
from presmoke.settings.values import MAX_SECONDS
from presmoke.suite.definition import Definition, Layer, Program
from presmoke.suite.keys import SET_BY_THE_LEASE
from presmoke.suite.sources import ctest_runner
from presmoke.suite.sources.table import SuiteTable

TEST_FILE = "CTestTestfile.cmake"
_REFUSED = ("TIMEOUT_AFTER_MATCH", "RESOURCE_GROUPS", "GENERATED_RESOURCE_SPEC_FILE")
_FIXTURES = ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP")
_RUNNER_CODE = f"from {ctest_runner.__name__} import main; main()"


class _Property(Struct):
    name: str
    value: Any


class _ListedTest(Struct):
    name: str
    command: list[str] = []
    """Empty if the program has not been built."""
    properties: list[_Property] = []


class _Listing(Struct):
    tests: list[_ListedTest]


class _Test(Struct):
    name: str
    item: str
    id: str
    command: list[str]
    properties: dict[str, Any]

    def values(self, *properties: str) -> list[str]:
        return [value for name in properties for value in self.properties.get(name, ())]


class CTestSuite(SuiteTable, frozen=True, kw_only=True):
    build_dir: Path

    def find(self, warnings: list[str]) -> Iterator[Definition]:
        tests = list(self._tests())
        if not tests:
            raise self.error(f"ctest: {self.build_dir} has no tests")
        links = _Links(tests)
        for test in tests:
            keys = self._keys(test, links)
            definition = self.define(test.item)
            yield replace(
                definition,
                layers=(Layer(f"{self.origin}: {test.name}", self.keys | keys),),
                cleanups=links.cleanups(test),
                refusal=_refusal(test),
            )

    def _tests(self) -> Iterator[_Test]:
        if not (self.build_dir / TEST_FILE).is_file():
            raise self.error(
                f"ctest: {self.build_dir} has no {TEST_FILE}; configure and build the project first"
            )
        command = f"cd {shlex.quote(str(self.build_dir))} && ctest --show-only=json-v1"
        try:
            listing = msgspec.json.decode(self.output_of(command), type=_Listing)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise self.error(f"`{command}` printed no list of tests: {error}") from None
        seen: Counter[str] = Counter()
        for test in listing.tests:
            # Tests of different directories may share a name.
            seen[test.name] += 1
            item = test.name if seen[test.name] == 1 else f"{test.name}#{seen[test.name]}"
            properties = {each.name: each.value for each in test.properties}
            yield _Test(test.name, item, self.case_id(item), test.command, properties)

    def _keys(self, test: _Test, links: "_Links") -> dict[str, Any]:
        """The test's lists add to the suite's, and its other properties replace the suite's."""
        lists = {
            "tags": test.values("LABELS"),
            "needs": links.setups(test),
            "after": links.predecessors(test),
            "locks": links.locks(test),
        }
        keys: dict[str, Any] = {
            key: tuple(dict.fromkeys((*self.keys.get(key, ()), *values)))
            for key, values in lists.items()
        }
        keys["run"] = self._program(test)
        if "TIMEOUT" in test.properties:
            keys["timeout"] = min(test.properties["TIMEOUT"] or MAX_SECONDS, MAX_SECONDS)
        if test.properties.get("DISABLED"):
            keys["skip"] = "disabled in CTest"
        if test.id in links.groups:
            keys["group"] = self.keys.get("group", links.groups[test.id])
        return keys

    def _program(self, test: _Test) -> Program:
        rules = {n: test.properties[n] for n in ctest_runner.PROPERTIES if n in test.properties}
        return Program(
            argv=("python", _RUNNER_CODE, json.dumps(rules), *test.command),
            text=shlex.join(test.command or [test.name]),
            directory=test.properties.get("WORKING_DIRECTORY", str(self.build_dir)),
        )


class _Links:
    """What the tests of one build directory have to do with each other, as case ids."""

    def __init__(self, tests: Sequence[_Test]) -> None:
        # CTest runs the other tests of a fixture as if a disabled one were not there.
        enabled = [test for test in tests if not test.properties.get("DISABLED")]
        self._named: dict[str, list[str]] = {}
        self._in_role: dict[tuple[str, str], list[str]] = {}
        for test in enabled:
            self._named.setdefault(test.name, []).append(test.id)
            for role in _FIXTURES:
                for fixture in test.values(role):
                    self._in_role.setdefault((role, fixture), []).append(test.id)
        has_serial = any(test.properties.get("RUN_SERIAL") for test in enabled)
        self._own_locks = [test.id for test in enabled] if has_serial else []

        pairs = [(("fixture", f), test.id) for test in enabled for f in test.values(*_FIXTURES)]
        sets = connected_sets(sorted({test_id for _, test_id in pairs}), pairs)
        self.groups = {member: members[0] for members in sets for member in members}
        """The tests of a fixture share its files, so they share a host."""

    def _with_role(self, role: str, test: _Test) -> list[str]:
        fixtures = test.values("FIXTURES_REQUIRED")
        return [other for name in fixtures for other in self._in_role.get((role, name), ())]

    def setups(self, test: _Test) -> list[str]:
        return self._with_role("FIXTURES_SETUP", test)

    def cleanups(self, test: _Test) -> tuple[str, ...]:
        return tuple(self._with_role("FIXTURES_CLEANUP", test))

    def predecessors(self, test: _Test) -> list[str]:
        """CTest has already added to DEPENDS all that a fixture's cleanup waits for."""
        return [other for name in test.values("DEPENDS") for other in self._named.get(name, ())]

    def locks(self, test: _Test) -> list[str]:
        """Where a test must run alone, each test has a lock, and that test takes them all."""
        if test.properties.get("RUN_SERIAL"):
            return [*test.values("RESOURCE_LOCK"), *self._own_locks]
        return [*test.values("RESOURCE_LOCK"), *([test.id] if self._own_locks else [])]


def _refusal(test: _Test) -> str | None:
    for name in _REFUSED:
        if name in test.properties:
            return f"presmoke cannot honour the CTest property {name}"
    for name in ("ENVIRONMENT", "ENVIRONMENT_MODIFICATION"):
        for assignment in test.values(name):
            if (variable := assignment.partition("=")[0]) in SET_BY_THE_LEASE:
                return f"its {name} sets {variable}, which presmoke sets to the leased cards"
    for name in ctest_runner.PATTERNS:
        for pattern in test.values(name):
            try:
                ctest_runner.compile_pattern(pattern)
            except re.error as error:
                return f"its {name} {pattern!r} is not a regular expression: {error}"
    return None
