"""The cases and results that the rules are about."""

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from presmoke.model.case import CaseKey
from presmoke.model.events import CardChecked, CaseFinished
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

    def ending_case(self, key: CaseKey) -> CaseFinished:
        """The event that makes this the case's outcome."""
        return CaseFinished(
            case=key.id,
            mode=key.mode,
            status=self.status,
            reason=self.reason,
            kind=self.kind,
            attempt=self.attempt,
        )

    def ending_control(
        self, key: CaseKey, host: str, card: int, cards: Sequence[int], log_file: str
    ) -> CardChecked:
        """The event for a control that checked `card`, and held `cards` to do so."""
        return CardChecked(
            host=host,
            card=card,
            kind="control",
            case=key,
            status=self.status,
            reason=self.reason,
            duration_s=round(self.seconds, 6),
            log_file=log_file,
            partners=tuple(other for other in cards if other != card),
            verified=self.sign is Sign.VERIFIED,
        )


class Opinion(Enum):
    """What a look at its profile says of a pass."""

    ACCEPT = auto()
    RUN_AGAIN = auto()
