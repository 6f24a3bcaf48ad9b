"""Show the gate's selection to pytest as files and items."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from presmoke.model.case import Case, CaseKey
from presmoke.settings.table import Settings
from presmoke.suite.discover import CASE_FILE, RUNNER, discover

# pytest-timeout refuses a mark of its name that has no argument.
_MARK_ARGUMENTS = {"timeout": (0,)}


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case
        for tag in case.tags:  # Not through `pytest.mark`, since a tag can be any word.
            self.own_markers.append(
                pytest.Mark(tag, _MARK_ARGUMENTS.get(tag, ()), {}, _ispytest=True)
            )
            self.keywords[tag] = True

    def runtest(self) -> None:
        pytest.fail("a case runs only in the gate, and another plugin took over pytest's loop")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseFile(pytest.File):
    def __init__(self, *, cases: Sequence[Case], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._cases = cases

    def collect(self) -> Iterator[CaseItem]:
        for case in self._cases:
            yield CaseItem.from_parent(self, name=_item_name(case), case=case)


class Collection:
    """A plugin. Each case hangs on its `case.toml`, or on its `run.sh` where it has only that."""

    def __init__(self, settings: Settings, cases: Sequence[Case]) -> None:
        definitions, _ = discover(settings.project_root, settings.overrides)
        file_of = {
            found.id: Path(found.directory, CASE_FILE if found.has_case_file else RUNNER)
            for found in definitions
        }
        self._case_dirs = {file.parent for file in file_of.values()}
        self._cases_in: dict[Path, list[Case]] = {}
        for case in cases:
            self._cases_in.setdefault(file_of[case.id], []).append(case)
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
            # A test_*.py in a case's directory is that case's own business.
            return True if collection_path.parent in self._case_dirs else None
        # pytest stays out of directories named `build` or `dist`, and would lose their cases.
        is_shunned = any(map(collection_path.match, config.getini("norecursedirs")))
        ignored = (Path(path).absolute() for path in config.getoption("ignore") or ())
        return False if is_shunned and collection_path not in ignored else None

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> CaseFile | None:
        cases = self._cases_in.get(file_path)
        return CaseFile.from_parent(parent, path=file_path, cases=cases) if cases else None

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, CaseItem):
            self.items[item.case.key] = item


def _item_name(case: Case) -> str:
    return case.id if case.mode == "npu" else f"{case.id}[{case.mode}]"
