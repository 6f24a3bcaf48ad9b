"""Find a project's pytest files and CTest builds, and write `[[suite]]` tables for them."""

import glob
import json
import os
import re
from collections.abc import Iterator
from fnmatch import filter as matching
from pathlib import Path

from presmoke.model.layout import REPORTS_DIR
from presmoke.settings.load import CASES_DIR
from presmoke.suite.pytest_config import PytestConfig, read_pytest_config
from presmoke.suite.sources.ctest import is_multi_config
from presmoke.suite.sources.files import SIGNS_OF_AN_ENVIRONMENT

# pytest exits with 5 if it ran no test. A file that skips itself leaves its reason in the XML.
PYTEST_RUN = """\
python3 -m pytest "$PRESMOKE_ITEM" --junitxml "$PRESMOKE_JUNIT" && exit || code=$?
if [ $code = 5 ] && ! grep -q '<testcase' "$PRESMOKE_JUNIT"; then exit 77; fi  # None is selected.
exit $code
"""
# From a fixture, `pytest.exit` with code 0 leaves no trace in the XML.
PYTEST_FORBID = r"^!+ _pytest\.outcomes\.Exit"
_NOT_THE_PROJECTS = {"site-packages", "third_party", "3rdparty"}
_SIGNS_OF_OTHERS = {"CMakeCache.txt", ".git"}


def suggested_suites(root: Path) -> str:
    """The text for presmoke.toml, or nothing if the project has no such tests."""
    tables = []
    if patterns := _pytest_globs(root, read_pytest_config(root)):
        files = ", ".join(map(_quoted, patterns))
        keys = f"run = '''\n{PYTEST_RUN}'''\nforbid = ['{PYTEST_FORBID}']\n"
        tables.append(f'name = "pytest"\nfiles = [{files}]\n{keys}')
    builds = sorted(
        path for path, names in _walk(root) if {"CTestTestfile.cmake", "CMakeCache.txt"} <= names
    )
    for build in builds:
        name = "ctest" if len(builds) == 1 else "ctest-" + re.sub(r"[^\w.+-]", "-", build)
        config = 'ctest_config = "Release"\n' if is_multi_config(root / build) else ""
        tables.append(f"name = {_quoted(name)}\nctest = {_quoted(build)}\n{config}")
    return "\n".join(f"[[suite]]\n{table}" for table in tables)


def _pytest_globs(root: Path, config: PytestConfig) -> list[str]:
    """Globs that also find the tests that are added later, wherever pytest would."""
    names = config.python_files
    name = names[0] if len(names) == 1 else "{" + ",".join(names) + "}"
    named = (
        path
        for start in config.testpaths
        for path in glob.glob(start, root_dir=root, recursive=True)
    )
    starts = sorted(set(map(os.path.normpath, named))) or ["."]
    wanted = [glob.escape(start) for start in starts if os.path.isfile(root / start)]
    # A test_*.py among the cases is its case's own business.
    unwanted = [f"!{ours}/**" for ours in (CASES_DIR, REPORTS_DIR) if starts == ["."]]
    for start in starts:
        prefix = "" if start == "." else f"{glob.escape(start)}/"
        has_tests = False
        for path, entries in _walk(root / start):
            parts = Path(path).parts
            if start == "." and parts[:1] in ((CASES_DIR,), (REPORTS_DIR,)):
                continue
            if parts and (entries & _SIGNS_OF_OTHERS or parts[-1] in _NOT_THE_PROJECTS):
                unwanted.append(f"!{prefix}{glob.escape(path)}/**")
            elif not any(matching(parts, avoided) for avoided in config.norecursedirs):
                has_tests = has_tests or any(matching(entries, each) for each in names)
        if has_tests:
            wanted.append(f"{prefix}**/{name}")
            avoided = [each for each in config.norecursedirs if each[0] not in ".{"]
            either = "{" + ",".join(avoided) + "}" if avoided[1:] else "".join(avoided)
            unwanted += [f"!{prefix}**/{either}/**"] if avoided else []
    return [*wanted, *sorted(unwanted)] if wanted else []


def _walk(top: Path) -> Iterator[tuple[str, set[str]]]:
    """Each directory with the names in it, down to those that hold a build or others' code."""
    for directory, subdirectories, files in os.walk(top):
        path, names = os.path.relpath(directory, top), {*files, *subdirectories}
        is_environment = path != "." and names & SIGNS_OF_AN_ENVIRONMENT
        if not is_environment:
            yield path, names
        is_others = names & _SIGNS_OF_OTHERS or os.path.basename(path) in _NOT_THE_PROJECTS
        if is_environment or (path != "." and is_others):
            subdirectories.clear()
        subdirectories[:] = (n for n in subdirectories if n.isprintable() and n[0] != ".")


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
