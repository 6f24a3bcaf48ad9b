"""A suite whose items are the lines that a command prints."""

import io
import os
from collections.abc import Iterator

from presmoke.suite.definition import Definition
from presmoke.suite.sources.table import SuiteTable


class ListSuite(SuiteTable, frozen=True, kw_only=True):
    command: str

    def find(self, warnings: list[str]) -> Iterator[Definition]:
        output = io.BytesIO(self.output_of(self.command))
        seen = set()
        for line in io.TextIOWrapper(output, "utf-8-sig", errors="surrogateescape"):
            if (item := line.strip()) and item not in seen:
                seen.add(item)
                yield self.define(item, self._file_of(item))
        if not seen:
            raise self.error(f"`{self.command}` printed no item")

    def _file_of(self, item: str) -> str | None:
        """An item may be a path, or a pytest id that begins with one."""
        path = item.partition("::")[0]
        return path if os.path.isfile(os.path.join(self.root, path)) else None
