"""Make a source of cases from each `[[suite]]` of presmoke.toml."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from presmoke.errors import PresmokeError
from presmoke.settings import values
from presmoke.settings.table import Settings
from presmoke.suite.definition import CaseSource
from presmoke.suite.keys import KEYS, checked_keys, names, string
from presmoke.suite.sources.ctest import CTestSuite
from presmoke.suite.sources.files import FileSuite
from presmoke.suite.sources.lines import ListSuite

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
    "list_timeout": values.seconds,
}


def suite_source(origin: str, table: Mapping[str, object], settings: Settings) -> CaseSource:
    keys = checked_keys(table, origin, KEYS | SUITE_KEYS)
    own = {key: keys.pop(key) for key in SUITE_KEYS if key in keys}
    if "name" not in own:
        raise PresmokeError(f'{origin}: needs the key "name", with which its cases\' ids begin')
    if sum(kind in own for kind in _KINDS) != 1:
        raise PresmokeError(f'{origin}: needs exactly one of the keys "files", "list" and "ctest"')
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
    return CTestSuite(build_dir=settings.project_root / own["ctest"], **common)
