"""Where a run happened. An unknown value is None, never a guess."""

from msgspec import Struct


class Environment(Struct, frozen=True):
    provider: str = "unknown"
