"""A suite whose items are the tests of a CTest build directory.

Properties about order and resources become case keys. Those about the environment and the result
go to `ctest_runner`, which runs the test.
"""

import itertools
import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from presmoke.accel.backends import HARDWARE
from presmoke.model.links import connected_sets
from presmoke.settings.values import MAX_SECONDS
from presmoke.suite.definition import Definition, Layer, Program
from presmoke.suite.remarks import Remarks
from presmoke.suite.sources import ctest_runner
from presmoke.suite.sources.table import SuiteTable

TEST_FILE = "CTestTestfile.cmake"
_REFUSED = ("TIMEOUT_AFTER_MATCH", "GENERATED_RESOURCE_SPEC_FILE")
_FIXTURES = ("FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP")
_CARD_TYPE = re.compile(r"npu|gpu|card|device|ascend|davinci")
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
    namesakes: int
    """How many tests before it have its name."""
    item: str
    id: str
    command: list[str]
    properties: dict[str, Any]

    def values(self, *properties: str) -> list[str]:
        return [value for name in properties for value in self.properties.get(name, ())]

    @property
    def resource_types(self) -> list[str]:
        """One for each resource that its RESOURCE_GROUPS ask for."""
        groups = self.properties.get("RESOURCE_GROUPS", ())
        return [each[".type"] for group in groups for each in group["requirements"]]


class CTestSuite(SuiteTable, frozen=True, kw_only=True):
    build_dir: Path
    config: str | None

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        tests = list(self._tests())
        if not tests:
            which = f' for ctest_config = "{self.config}"' if self.config else ""
            raise self.error(f"ctest: {self.build_dir} has no tests{which}")
        links = _Links(tests)
        for test in tests:
            origin = f"{self.origin}: {test.name}"
            definition = self.define(test.item)
            yield replace(
                definition,
                layers=(*definition.layers, Layer(origin, self._keys(test, links))),
                cleanups=links.cleanups(test),
                skippable_needs=tuple(links.setups(test)),
                refusal=_refusal(test),
            )
            for pattern in test.values(*ctest_runner.PATTERNS):
                if ctest_runner.compile_pattern(pattern) is None:
                    remarks.warnings.append(
                        f"{origin}: CMake cannot compile {pattern!r}, so that never matches"
                    )

    @property
    def _listing_command(self) -> list[str]:
        return ["ctest", "--show-only=json-v1", *(["-C", self.config] if self.config else [])]

    def _tests(self) -> Iterator[_Test]:
        if not (self.build_dir / TEST_FILE).is_file():
            raise self.error(
                f"ctest: {self.build_dir} has no {TEST_FILE}; configure and build the project first"
            )
        if self.config is None and is_multi_config(self.build_dir):
            raise self.error(
                f"ctest: {self.build_dir} has several configurations; "
                'choose one, as in ctest_config = "Release"'
            )
        command = f"cd {shlex.quote(str(self.build_dir))} && {shlex.join(self._listing_command)}"
        try:
            listing = msgspec.json.decode(
                ctest_runner.json_in(self.output_of(command)), type=_Listing
            )
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise self.error(f"`{command}` printed no list of tests: {error}") from None
        seen: Counter[str] = Counter()
        for test in listing.tests:
            # Tests of different directories may share a name.
            namesakes = seen[test.name]
            seen[test.name] += 1
            item = f"{test.name}#{namesakes + 1}" if namesakes else test.name
            properties = {each.name: each.value for each in test.properties}
            yield _Test(test.name, namesakes, item, self.case_id(item), test.command, properties)

    def _keys(self, test: _Test, links: "_Links") -> dict[str, Any]:
        lists = {
            "tags": test.values("LABELS"),
            "needs": links.setups(test),
            "after": links.predecessors(test),
            "locks": links.locks(test),
        }
        keys: dict[str, Any] = {key: tuple(dict.fromkeys(v)) for key, v in lists.items() if v}
        keys["run"] = self._program(test)
        if test.properties.get("TIMEOUT", -1) >= 0:
            keys["timeout"] = min(test.properties["TIMEOUT"] or MAX_SECONDS, MAX_SECONDS)
        if test.properties.get("DISABLED"):
            keys["skip"] = "disabled in CTest"
        if test.resource_types:
            keys["cards"] = len(test.resource_types)
        if test.id in links.groups and "group" not in self.keys:
            keys["group"] = links.groups[test.id]
        return keys

    def _program(self, test: _Test) -> Program:
        rules = {n: test.properties[n] for n in ctest_runner.PROPERTIES if n in test.properties}
        configured = [f"CTEST_CONFIGURATION_TYPE={self.config}"] if self.config else []
        if variables := [*configured, *_resource_variables(test), *test.values("ENVIRONMENT")]:
            rules["ENVIRONMENT"] = variables
        if not test.command:
            rules["lookup"] = [
                self._listing_command,
                str(self.build_dir),
                test.name,
                test.namesakes,
            ]
        directory = self.build_dir / test.properties.get("WORKING_DIRECTORY", "")
        return Program(
            argv=("python", _RUNNER_CODE, json.dumps(rules), *test.command),
            text=shlex.join(test.command or [test.name]),
            directory=str(directory),
        )


def is_multi_config(build_dir: Path) -> bool:
    """Without `-C`, ctest lists only some tests of such a build, or none."""
    for directory in (build_dir, *build_dir.parents):
        if os.path.isfile(cache := directory / "CMakeCache.txt"):
            return bool(re.search(rb"(?m)^CMAKE_GENERATOR:.*Multi-Config", cache.read_bytes()))
    return False


def _resource_variables(test: _Test) -> Iterator[str]:
    """What CTest tells a test of its resources. A stage sees its cards as 0, 1 and so on."""
    if groups := test.properties.get("RESOURCE_GROUPS"):
        yield f"CTEST_RESOURCE_GROUP_COUNT={len(groups)}"
    cards = itertools.count()
    for number, group in enumerate(groups or ()):
        by_type: dict[str, list[str]] = {}
        for each in group["requirements"]:
            by_type.setdefault(each[".type"], []).append(f"id:{next(cards)},slots:{each['slots']}")
        yield f"CTEST_RESOURCE_GROUP_{number}={','.join(sorted(by_type))}"
        for name, granted in by_type.items():
            yield f"CTEST_RESOURCE_GROUP_{number}_{name.upper()}={';'.join(granted)}"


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
            if (variable := assignment.partition("=")[0]) in HARDWARE.variables.set_by_the_lease:
                return f"its {name} sets {variable}, which presmoke sets to the leased cards"
    for name in test.resource_types:
        if not _CARD_TYPE.search(name):
            return (
                f'its RESOURCE_GROUPS ask for "{name}", and presmoke grants only cards, as "npus"'
            )
    return None
