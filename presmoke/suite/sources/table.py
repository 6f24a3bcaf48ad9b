"""What the kinds of `[[suite]]` have in common: the table, and how its items are listed."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from msgspec import Struct

from presmoke.host.environment import callers_environment, capture_environment, find_bash
from presmoke.keeper.client import Keepers
from presmoke.settings.table import Settings
from presmoke.suite.definition import Definition, Layer
from presmoke.util.errors import PresmokeError

MAX_ITEM_CHARS = 4096
MAX_LISTING_BYTES = 256 * 2**20
# Only stdout is the listing. The keeper returns stderr, which says why a command failed.
_LIST = 'cd "$1" && "$BASH" -e -o pipefail -c "$2" | head -c "$3" > "$4"'


class SuiteTable(Struct, frozen=True, kw_only=True):
    settings: Settings
    origin: str
    name: str
    keys: dict[str, Any]
    """The keys of case.toml that it gives to all its cases."""
    list_timeout: float

    @property
    def root(self) -> Path:
        return self.settings.project_root

    def error(self, message: str) -> PresmokeError:
        return PresmokeError(f"{self.origin}: {message}")

    def case_id(self, item: str) -> str:
        return f"{self.name}/{item}"

    def define(self, item: str, path: str | None = None) -> Definition:
        """The case of one item. `path` is its file or directory in the project, if known."""
        if len(item) > MAX_ITEM_CHARS:
            raise self.error(f"{item[:60]!r}... is longer than the limit of {MAX_ITEM_CHARS}")
        if re.search(r"[\x00\ud800-\udfff]", item):
            raise self.error(f"the item {item!r} is not UTF-8 text")
        case_id = self.case_id(item)
        return Definition(
            id=case_id,
            base_id=case_id,
            sample=self.case_id(path or item),
            directory=str(self.root),
            paths=(os.path.join(self.root, path),) if path else (),
            layers=(Layer(self.origin, self.keys),),
            item=item,
        )

    def output_of(self, command: str) -> bytes:
        """Run a listing command in the project root, with the environment of the stages."""
        with Keepers() as keepers, tempfile.NamedTemporaryFile(prefix="presmoke-list-") as file:
            environ = self._environment(keepers)
            arguments = [str(self.root), command, str(MAX_LISTING_BYTES + 1), file.name]
            argv = [find_bash(environ), "-o", "pipefail", "-c", _LIST, "bash", *arguments]
            stderr, outcome = keepers.capture(argv, environ, self.list_timeout)
            if os.path.getsize(file.name) > MAX_LISTING_BYTES:
                limit = f"{MAX_LISTING_BYTES // 2**20} MiB"
                raise self.error(f"`{command}` printed more than the limit of {limit}")
            stdout = file.read()
        if outcome.ending == "timed_out":
            problem = f"took over {self.list_timeout:g} s; list_timeout sets that limit"
        elif outcome.rc != 0:
            problem = f"failed: {outcome.problem or f'exit code {outcome.rc}'}"
        else:
            return stdout
        said = (stderr.strip() or stdout.strip())[-1000:].decode(errors="replace")
        raise self.error(f"`{command}` {problem}" + (f". It said: {said}" if said else ""))

    def _environment(self, keepers: Keepers) -> dict[str, str]:
        settings = self.settings
        environ = capture_environment(
            keepers, callers_environment(), settings.ascend_home_dir, False
        )
        environ.update(PRESMOKE_PROJECT_ROOT=str(self.root), PRESMOKE_ARCH=settings.arch)
        return environ | {
            name: re.sub(r"\$\{(\w+)\}", lambda match: environ.get(match[1], ""), value)
            for name, value in self.keys.get("env", {}).items()
        }
