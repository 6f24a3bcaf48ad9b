"""A suite whose items are the paths that match some globs."""

import glob
import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from presmoke.suite import globs
from presmoke.suite.definition import Definition
from presmoke.suite.remarks import Remarks, closest_hint
from presmoke.suite.sources.table import SuiteTable

SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}


class FileSuite(SuiteTable, frozen=True, kw_only=True):
    patterns: tuple[str, ...]
    """As in a shell. One that begins with `!` takes back what earlier ones matched."""

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        paths: set[str] = set()
        empty = []
        for pattern in self.patterns:
            if pattern.startswith("!"):
                for parts in self._forms(pattern[1:]):
                    paths = {path for path in paths if not _matches(path.split("/"), parts)}
                continue
            for required in globs.required_parts(pattern):
                matched = {path for parts in self._forms(required) for path in self._find(parts)}
                paths |= matched
                empty += [] if matched else [required]
        for pattern in empty:
            hint = closest_hint(pattern, self._near(pattern))
            remarks.unmatched.append(f'{self.origin}: files: nothing matches "{pattern}"{hint}')
        if not paths:
            raise self.error(f"files: nothing in {self.root} matches {', '.join(self.patterns)}")
        return (self.define(path, path) for path in sorted(paths))

    def _forms(self, pattern: str) -> Iterator[list[str]]:
        """The components of each glob that the pattern's braces stand for."""
        for form in globs.alternatives(pattern):
            parts = [part for part in form.split("/") if part not in ("", ".")]
            if not parts or form.startswith("/") or any("**" in p and p != "**" for p in parts):
                raise self.error(
                    f'files: "{pattern}" is not a glob from the project root, such as '
                    '"tests/**/test_*.py"'
                )
            yield (
                [*parts[:-1], parts[-1] + "/"]
                if form.endswith("/") and parts[-1] != "**"
                else parts
            )

    def _find(self, parts: Sequence[str], start: str = "") -> Iterator[str]:
        """`**` enters no link, hidden directory or Python environment. At the end, it is files."""
        if not parts:
            yield os.path.normpath(start)
        elif parts[0] != "**":
            for name in glob.glob(parts[0], root_dir=self.root / start):
                yield from self._find(parts[1:], os.path.join(start, name))
        else:
            for directory, subdirectories, files in os.walk(self.root / start):
                here = os.path.relpath(directory, self.root)
                if here != (start or ".") and SIGNS_OF_AN_ENVIRONMENT & {*files, *subdirectories}:
                    subdirectories.clear()
                    continue
                subdirectories[:] = (name for name in subdirectories if name[0] != ".")
                if parts[1:]:
                    yield from self._find(parts[1:], here)
                else:
                    yield from (os.path.normpath(f"{here}/{n}") for n in files if n[0] != ".")

    def _near(self, pattern: str) -> list[str]:
        """What lies in the deepest directory that the pattern does match."""
        parts = next(self._forms(pattern))
        nearby = (
            sorted(self._find([*parts[:depth], "*"])) for depth in reversed(range(len(parts)))
        )
        return next(filter(None, nearby), [])


def _matches(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether a glob matches a path. Both are given by their components."""
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return not parts[1:] or any(_matches(names[n:], parts[1:]) for n in range(len(names)))
    return fnmatchcase(names[0], parts[0].rstrip("/")) and _matches(names[1:], parts[1:])
