"""Choose the command that checks a card."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from presmoke.accel.ascend.cann import runtime_library
from presmoke.model.card import Card

COPY_ONLY = "only the copy was tested"
"""The built-in probe's last line holds this when it passes without the kernels package."""

_PROGRAM = Path(__file__).with_name("probe_program.py")


def probe_command(
    setting: str, timeout: float, cards: Iterable[Card], environ: Mapping[str, str], bash: str
) -> tuple[str, ...] | None:
    """The command for `--probe`, to be run in `environ` with one card visible. 0 is a pass."""
    if setting == "none":
        return None
    if setting != "auto":
        return (bash, "-c", setting)
    if all(card.virtual for card in cards) or runtime_library(environ) is None:
        return None
    # It stops waiting for the card in time to give the runtime's own account of the hang.
    return (sys.executable, "-I", "-S", str(_PROGRAM), str(timeout / 2))
