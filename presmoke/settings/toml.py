"""Read a TOML file that people edit."""

import sys
from pathlib import Path
from typing import Any

from presmoke.errors import PresmokeError
from presmoke.files import read_text

MAX_TOML_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(read_text(path, limit=MAX_TOML_BYTES))
    except ValueError as error:
        raise PresmokeError(f"{path}: {error}") from None
    except RecursionError:
        raise PresmokeError(f"{path}: nested too deeply") from None
