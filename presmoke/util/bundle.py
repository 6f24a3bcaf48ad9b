"""Find what ships with presmoke: `templates/` and the starter `cases/`."""

from pathlib import Path
from typing import Literal


def bundled(name: Literal["templates", "cases"]) -> Path:
    """A wheel carries these inside the package; a checkout has them beside it."""
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name
