"""Read the variables that a set-up wrote to PRESMOKE_ENV."""

import re
from pathlib import Path

from presmoke.accel.backends import HARDWARE
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

MAX_BYTES = 2**20
_LINE = re.compile(r"(?P<name>[A-Za-z_][A-Za-z0-9_]*) *=(?P<value>[^\0]*)")


def read_exports(path: Path, setup: str) -> dict[str, str]:
    """Raises PresmokeError, which never quotes a line, since a value may be secret."""
    origin, variables = f'set-up "{setup}": PRESMOKE_ENV', {}
    try:
        lines = read_text(path, limit=MAX_BYTES).split("\n") if path.exists() else []
    except PresmokeError as error:
        raise PresmokeError(str(error).replace(str(path), origin)) from None
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if (match := _LINE.fullmatch(line)) is None:
            raise PresmokeError(f"{origin}: line {number}: expected NAME=value")
        if match["name"] in (HARDWARE.variables.visible_cards, HARDWARE.variables.granted_cards):
            cause = f"presmoke sets {match['name']} to the leased cards"
            raise PresmokeError(f"{origin}: line {number}: {cause}")
        variables[match["name"]] = match["value"].strip()
    return variables
