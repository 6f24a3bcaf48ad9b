"""The result of one check, and how people read it."""

from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

FREE_THE_CARDS = (
    "Stop the container that owns the card, give this one other cards, or turn on the driver's "
    "device-share mode"
)


class Severity(str, Enum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Check(Struct, frozen=True):
    name: str
    status: Severity
    detail: str
    fix: str = ""
    """What to do. Every check that is not ok has one."""


def format_checks(checks: Sequence[Check]) -> list[str]:
    width = max(len(check.name) for check in checks)
    lines = []
    for check in checks:
        lines.append(f"{check.status.value:4}  {check.name:{width}}  {check.detail}")
        if check.fix:
            lines.append(f"{'':4}  {'':{width}}  fix: {check.fix}")
    return lines
