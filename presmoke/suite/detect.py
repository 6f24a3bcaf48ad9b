"""Find a project's pytest files and CTest builds, and write `[[suite]]` tables for them."""

import glob
import json
import os
import re
from fnmatch import filter as matching
from pathlib import Path

from presmoke.settings.load import CASES_DIR

PYTEST_FILES = ("test_*.py", "*_test.py")
PYTEST_RUN = 'python3 -m pytest "$PRESMOKE_ITEM" --junitxml "$PRESMOKE_JUNIT"'
_NOT_THE_PROJECTS = {"node_modules", "site-packages", "third_party", "3rdparty", "__pycache__"}
_SIGNS_OF_OTHERS = {"pyvenv.cfg", "conda-meta", "CMakeCache.txt", ".git"}


def suggested_suites(root: Path) -> str:
    """The text for presmoke.toml, or nothing if the project has no such tests."""
    patterns, builds = _search(root)
    tables = []
    if patterns:
        files = ", ".join(map(_quoted, patterns))
        tables.append(f"name = \"pytest\"\nfiles = [{files}]\nrun = '{PYTEST_RUN}'\n")
    for build in builds:
        name = "ctest" if len(builds) == 1 else "ctest-" + re.sub(r"[^\w.+-]", "-", build)
        tables.append(f"name = {_quoted(name)}\nctest = {_quoted(build)}\n")
    return "\n".join(f"[[suite]]\n{table}" for table in tables)


def _search(root: Path) -> tuple[list[str], list[str]]:
    """Globs for the pytest files, by top directory, and the CTest build directories."""
    patterns: set[str] = set()
    builds = []
    for directory, subdirectories, files in os.walk(root):
        parts = Path(directory).relative_to(root).parts
        if "CTestTestfile.cmake" in files and "CMakeCache.txt" in files:
            builds.append("/".join(parts) or ".")
        if parts and _SIGNS_OF_OTHERS.intersection(files + subdirectories):
            subdirectories.clear()
            continue
        start = f"{glob.escape(parts[0])}/**/" if parts else ""
        patterns.update(start + name for name in PYTEST_FILES if matching(files, name))
        subdirectories[:] = [name for name in subdirectories if _may_hold_tests(name, parts)]
    return sorted(patterns), sorted(builds)


def _may_hold_tests(name: str, parents: tuple[str, ...]) -> bool:
    """A test_*.py among the cases is its case's own business."""
    is_ours = not parents and name in (CASES_DIR, "presmoke_reports")
    return name.isprintable() and not (name[0] in ".!" or name in _NOT_THE_PROJECTS or is_ours)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
