"""The changed files that a case might take from an installed copy, and not from its checkout."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

from presmoke.model.case import Case, CaseKey
from presmoke.model.fingerprint import is_log
from presmoke.model.locations import SOURCE_SUFFIXES
from presmoke.settings.table import Settings
from presmoke.suite.changes import shared_changes
from presmoke.suite.discover import CASE_FILE, RUNNER
from presmoke.suite.select import definitions_of

_NOT_CODE = re.compile(
    r"(^|/)(\.|docs?/|__pycache__/|presmoke\.toml$)"
    r"|(^|/)(README|LICEN[CS]E|NOTICE|CHANGELOG|AUTHORS|(CODE)?OWNERS)[^/]*$"
    r"|\.(md|rst|adoc|png|jpe?g|gif|svg|pdf)$"
)


class ChangedCode:
    """Its paths are those of the files in the other commit's worktree."""

    def __init__(
        self,
        settings: Settings,
        cases: Sequence[Case],
        changed: Sequence[Path],
        top: Path,
        worktree: Path,
    ) -> None:
        """`changed` lies in the checkout at `top`."""
        self._worktree = worktree
        there = {path: worktree / path.relative_to(top) for path in changed}
        code = [p for p in changed if p != settings.config and self._is_code(p, there[p])]
        by_id = shared_changes(definitions_of(settings)[0], code, settings) if code else {}
        self._by_case = {c.key: [there[path] for path in by_id.get(c.id, code)] for c in cases}
        self._added = {there[path] for path in code if not there[path].exists()}

    @property
    def directories(self) -> list[Path]:
        parents = {path.parent for paths in self._by_case.values() for path in paths}
        return sorted(filter(Path.is_dir, parents))

    def unread(self, opened: Set[Path]) -> dict[CaseKey, str]:
        """For each case, a file that bears on it and that the run there did not open.

        A neighbour of its kind stands for a file that the worktree lacks, and for a Python module,
        whose package comes from one place.
        """
        kinds = {(path.parent, path.suffix) for path in opened}

        def was_read(path: Path) -> bool:
            goes_with_others = path in self._added or path.suffix == ".py"
            return path in opened or (goes_with_others and (path.parent, path.suffix) in kinds)

        return {
            key: str(path.relative_to(self._worktree))
            for key, paths in self._by_case.items()
            for path in reversed(paths)
            if not was_read(path)
        }

    def _is_code(self, here: Path, there: Path) -> bool:
        name = there.relative_to(self._worktree)
        if _NOT_CODE.search(str(name)) or is_log(str(name)):
            return False
        if not there.is_file():  # Most new files of other kinds are stray output.
            return there.suffix in SOURCE_SUFFIXES
        homes = (self._worktree / parent for parent in name.parents[:-1])
        return here.exists() or not any(
            (h / n).exists() for h in homes for n in (CASE_FILE, RUNNER)
        )
