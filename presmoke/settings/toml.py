"""Read a TOML file that people edit."""

import re
import sys
from pathlib import Path
from typing import Any

from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

MAX_TOML_BYTES = 2**20
FORMAT = 1
"""A file may state it, so that a release which is too old for the file says so."""


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    text = read_text(path, limit=MAX_TOML_BYTES)
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise PresmokeError(f"{path}: {error}{_lookalike(text, str(error))}") from None
    except RecursionError:
        raise PresmokeError(f"{path}: nested too deeply") from None
    if table.pop("format", FORMAT) not in (FORMAT, str(FORMAT)):
        raise PresmokeError(f"{path}: format: this presmoke reads only format = {FORMAT}")
    return table


def _lookalike(text: str, message: str) -> str:
    """A no-break space or a full-width quote looks like what should be there."""
    import unicodedata

    place = re.search(r"line (\d+), column (\d+)", message)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f": found {unicodedata.name(found, ascii(found))}"
