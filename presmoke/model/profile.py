"""What the analysis of a profile tells the rest of presmoke."""

from msgspec import Struct


class Finding(Struct, frozen=True):
    """Something in a profile that deserves a look, said in one sentence."""

    kind: str
    message: str
    ranks: tuple[int, ...] = ()


class OperatorTime(Struct, frozen=True):
    name: str
    calls: int
    total_us: float


class ProfileSummary(Struct, frozen=True):
    findings: tuple[Finding, ...] = ()
    operators: tuple[OperatorTime, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True
    taken_on_host: bool = False
