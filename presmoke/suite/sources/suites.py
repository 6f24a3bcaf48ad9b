"""Make a source of cases from each `[[suite]]` and `[[setup]]`."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from presmoke.settings import values
from presmoke.settings.table import Settings, Table
from presmoke.suite.definition import CaseSource, Definition, Layer
from presmoke.suite.keys import KEYS, checked_keys, names, string
from presmoke.suite.remarks import Remarks
from presmoke.suite.sources.ctest import CTestSuite
from presmoke.suite.sources.files import FileSuite
from presmoke.suite.sources.lines import ListSuite
from presmoke.util.errors import PresmokeError

LIST_TIMEOUT_S = 120.0
_KINDS = ("files", "list", "ctest")


def _suite_name(value: object) -> str:
    name = string(value).strip()
    if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", name):
        raise ValueError("expected letters, digits and any of _ . + - /, as in ops")
    return name


SUITE_KEYS: dict[str, Callable[[object], object]] = {
    "name": _suite_name,
    "files": names,
    "list": string,
    "ctest": values.path,
    "ctest_config": string,
    "list_timeout": values.seconds,
}


class _Setup(NamedTuple):
    origin: str
    definition: Definition

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        yield self.definition


def source_of(table: Table, settings: Settings) -> CaseSource:
    return (_setup if table.kind == "setup" else _suite)(table.place, table.keys, settings)


def _setup(origin: str, table: Mapping[str, object], settings: Settings) -> CaseSource:
    keys = checked_keys(table, origin, KEYS | {"name": _suite_name, "teardown": string})
    if (name := keys.pop("name", None)) is None:
        raise PresmokeError(f'{origin}: needs the key "name", by which cases need it')
    definition = Definition(
        id=name,
        base_id=name,
        sample=name,
        directory=str(settings.project_root),
        layers=(Layer(origin, keys),),
        is_setup=True,
    )
    return _Setup(origin, definition)


def _suite(origin: str, table: Mapping[str, object], settings: Settings) -> CaseSource:
    keys = checked_keys(table, origin, KEYS | SUITE_KEYS)
    own = {key: keys.pop(key) for key in SUITE_KEYS if key in keys}
    if "name" not in own:
        raise PresmokeError(f'{origin}: needs the key "name", with which its cases\' ids begin')
    if sum(kind in own for kind in _KINDS) != 1:
        raise PresmokeError(f'{origin}: needs exactly one of the keys "files", "list" and "ctest"')
    if "ctest_config" in own and "ctest" not in own:
        raise PresmokeError(f'{origin}: ctest_config: only a suite with "ctest" takes it')
    common: dict[str, Any] = {
        "settings": settings,
        "origin": origin,
        "name": own["name"],
        "keys": keys,
        "list_timeout": own.get("list_timeout", LIST_TIMEOUT_S),
    }
    if "files" in own:
        return FileSuite(patterns=own["files"], **common)
    if "list" in own:
        return ListSuite(command=own["list"], **common)
    if "run" in keys:
        raise PresmokeError(f"{origin}: run: CTest gives each test its command; remove this key")
    return CTestSuite(
        build_dir=settings.project_root / own["ctest"], config=own.get("ctest_config"), **common
    )
