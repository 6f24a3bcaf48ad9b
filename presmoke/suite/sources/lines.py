"""A suite whose items are the lines that a command prints: the item, or JSON with its keys."""

import io
import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from presmoke.settings import values
from presmoke.suite.definition import Definition, Layer
from presmoke.suite.keys import KEYS, checked_keys, string
from presmoke.suite.remarks import Remarks
from presmoke.suite.sources.table import SuiteTable
from presmoke.util.errors import PresmokeError


class ListSuite(SuiteTable, frozen=True, kw_only=True):
    command: str

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        output = io.BytesIO(self.output_of(self.command))
        seen: dict[str, dict[str, Any]] = {}
        lines = io.TextIOWrapper(output, "utf-8-sig", errors="surrogateescape")
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line:
                continue
            origin = f"{self.origin} ({self.name}): line {number} of its listing"
            if re.match(r'\[\s*([{"]|]?$)', line):
                raise PresmokeError(f"{origin}: expected one item to a line, not a JSON array")
            keys = _keys_of(line, origin) if line.startswith("{") else {"item": line}
            item = keys.pop("item")
            if item not in seen:
                seen[item] = keys
                yield self._define_with(item, dict(keys), origin)
            elif seen[item] != keys:
                raise PresmokeError(f'{origin}: "{item}" was listed before, with other keys')
        if not seen:
            raise self.error(f"`{self.command}` printed no item")

    def _define_with(self, item: str, keys: dict[str, Any], origin: str) -> Definition:
        definition = self.define(item, self._file_of(item))
        if not keys:
            return definition
        estimate_s = keys.pop("duration_s", None)
        layers = (*definition.layers, Layer(origin, keys))
        return replace(definition, layers=layers, estimate_s=estimate_s)

    def _file_of(self, item: str) -> str | None:
        """An item may be a path, or a pytest id that begins with one."""
        path = item.partition("::")[0]
        return path if os.path.isfile(os.path.join(self.root, path)) else None


def _duration(value: object) -> float:
    """A test that was timed may well have taken 0 seconds."""
    return 0.0 if value == 0 and value is not False else values.seconds(value)


_LINE_KEYS = KEYS | {"item": string, "duration_s": _duration}


def _keys_of(line: str, origin: str) -> dict[str, Any]:
    """The checked keys of a line of JSON. A null counts as absent."""
    try:
        table = msgspec.json.decode(line)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise PresmokeError(f"{origin}: {error}") from None
    keys = checked_keys({k: v for k, v in table.items() if v is not None}, origin, _LINE_KEYS)
    if "item" not in keys:
        raise PresmokeError(f'{origin}: needs the key "item"')
    return keys
