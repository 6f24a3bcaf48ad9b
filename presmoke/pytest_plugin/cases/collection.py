"""Show the gate's selection to pytest as files and items."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from presmoke.model.case import Case, CaseKey
from presmoke.pytest_plugin.internals import make_mark
from presmoke.settings.load import CONFIG_FILE
from presmoke.settings.table import Settings
from presmoke.suite.discover import discover
from presmoke.suite.sources.directories import CASE_FILE, RUNNER

# pytest-timeout refuses a mark of its name that has no argument.
_MARK_ARGUMENTS = {"timeout": (0,)}


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case
        for tag in case.tags:
            self.own_markers.append(make_mark(tag, _MARK_ARGUMENTS.get(tag, ())))
            self.keywords[tag] = True

    def runtest(self) -> None:
        pytest.fail("a case runs only in the gate, and another plugin took over pytest's loop")

    def reportinfo(self) -> tuple[Path, int, str]:
        # With the bare name, `-v` would show each dot in it as `::`.
        return self.path, 0, f"case {self.name}"


class CaseFile(pytest.File):
    def __init__(self, *, cases: Sequence[Case], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cases = cases

    def collect(self) -> Iterator[CaseItem]:
        for case in self._cases:
            yield CaseItem.from_parent(self, name=_item_name(case), case=case)


class CaseCollector:
    """A plugin. A case's file is its `case.toml`, else its `run.sh`, else `presmoke.toml`."""

    def __init__(self, settings: Settings, cases: Sequence[Case]) -> None:
        definitions, _ = discover(settings.project_root, settings.tables)
        file_of = {
            found.id: Path(found.directory, CASE_FILE if found.has_case_file else RUNNER)
            for found in definitions
        }
        self._case_dirs = {file.parent for file in file_of.values()}
        self._cases_in: dict[Path, list[Case]] = {}
        for case in cases:
            file = file_of.get(case.id, settings.project_root / CONFIG_FILE)
            self._cases_in.setdefault(file, []).append(case)
        self._suite_items = {Path(p) for case in cases if case.item is not None for p in case.paths}
        self._ways_in = {parent for file in self._cases_in for parent in file.parents}
        self.items: dict[CaseKey, CaseItem] = {}
        """Also those that were deselected later."""

    def pytest_configure(self, config: pytest.Config) -> None:
        tags = {tag for cases in self._cases_in.values() for case in cases for tag in case.tags}
        for tag in sorted(tags):
            config.addinivalue_line("markers", f"{tag}: a tag of presmoke cases")

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> bool | None:
        if collection_path in self._cases_in:
            return None
        if collection_path not in self._ways_in:
            # The gate runs these files, and pytest would run them again without a lease.
            in_a_case = collection_path.parent in self._case_dirs
            return True if in_a_case or collection_path in self._suite_items else None
        # pytest stays out of directories named `build` or `dist`, and would lose their cases.
        is_avoided = any(map(collection_path.match, config.getini("norecursedirs")))
        ignored = (Path(path).absolute() for path in config.getoption("ignore") or ())
        return False if is_avoided and collection_path not in ignored else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        cases = self._cases_in.get(file_path)
        return CaseFile.from_parent(parent, path=file_path, cases=cases) if cases else None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, CaseItem):
            self.items[item.case.key] = item


def _item_name(case: Case) -> str:
    return case.id if case.mode == "npu" else f"{case.id}[{case.mode}]"
