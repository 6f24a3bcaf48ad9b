"""The cases and results that the rules are about."""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from presmoke.model.outcome import Reason, Sign, Status


class CaseInfo(Struct, eq=False):
    """What the rules know of a case or a test."""

    key: Hashable
    label: str
    sample: Hashable = None
    """Cases of one source directory, matrix or test file share their bugs."""
    cards: int = 1
    may_be_control: bool = True
    """Whether it may run again once it has its outcome. Not if other cases rely on its files."""
    uses_card: bool = True
    """False for a test that is given a card and may never touch it."""
    is_repeated: bool = True
    """Whether --repeat applies to it. A set-up runs once."""


class Result(NamedTuple):
    """How an attempt or a case ended."""

    status: Status
    kind: Reason = Reason.NONE
    detail: str = ""
    sign: Sign = Sign.NONE
    attempt: int | None = None
    seconds: float = 0.0
    """How long it held its cards."""
    stuck: bool = False
    """One of its processes cannot be ended, so its cards are unusable."""
    had_neighbours: bool = False
    cause: Hashable = None
    """Failures with the same cause, kind and detail share their tries on a second card."""

    @property
    def reason(self) -> str:
        return self.kind.text(self.detail)


class Opinion(Enum):
    """What a look at its profile says of a pass."""

    ACCEPT = auto()
    RUN_AGAIN = auto()
