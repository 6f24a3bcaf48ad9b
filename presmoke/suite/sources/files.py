"""A suite whose items are the paths that match some globs."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from presmoke.suite.definition import Definition
from presmoke.suite.sources.table import SuiteTable


class FileSuite(SuiteTable, frozen=True, kw_only=True):
    patterns: tuple[str, ...]
    """As in a shell. One that begins with `!` takes back what earlier ones matched."""

    def find(self, warnings: list[str]) -> Iterator[Definition]:
        paths: set[str] = set()
        for pattern in self.patterns:
            matched = self._matches(pattern.removeprefix("!"))
            paths = paths - matched if pattern.startswith("!") else paths | matched
            if not matched and not pattern.startswith("!"):
                warnings.append(f'{self.origin}: files: nothing matches "{pattern}"')
        if not paths:
            raise self.error(f"files: nothing in {self.root} matches {', '.join(self.patterns)}")
        return (self.define(path, path) for path in sorted(paths))

    def _matches(self, pattern: str) -> set[str]:
        """pathlib follows no link below `**`, so a link upwards cannot lead it in circles."""
        only_files = pattern.endswith("**")
        try:
            found = list(self.root.glob(f"{pattern}/*" if only_files else pattern))
        except (ValueError, IndexError, AttributeError, NotImplementedError, OSError):
            raise self.error(
                f'files: "{pattern}" is not a glob from the project root, such as '
                '"tests/**/test_*.py"'
            ) from None
        dotted = [part for part in pattern.split("/") if part.startswith(".")]
        depth = len(self.root.parts)
        return {
            "/".join(path.parts[depth:])
            for path in found
            if not (only_files and path.is_dir())
            and not any(_is_hidden(part, dotted) for part in path.parts[depth:])
        }


def _is_hidden(name: str, dotted_patterns: list[str]) -> bool:
    """As in a shell, a leading dot must be asked for. That keeps `.venv` out."""
    return name.startswith(".") and not any(fnmatchcase(name, p) for p in dotted_patterns)
