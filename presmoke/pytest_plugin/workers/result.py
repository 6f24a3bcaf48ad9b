"""What an attempt showed, in the terms in which blame is decided."""

from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from presmoke.model.outcome import Status

INTERRUPTED, TIMEOUT = "interrupted", "timeout"


class Sign(Enum):
    """What a result may say about the cards that the attempt held."""

    PASSED = auto()
    FAULT = auto()
    """A timeout or a device fault, which is worth a retry."""
    FAILED = auto()
    WRONG = auto()
    """The card stages ended well, but the result did not verify."""
    SKIPPED = auto()
    NONE = auto()
    """The attempt ended for a reason that has nothing to do with a card."""


class Result(NamedTuple):
    status: Status
    reason: str
    sign: Sign
    attempt: int = 1
    stuck: bool = False
    """A process of the attempt cannot be ended, so its cards are unusable."""


class Subject(Struct, eq=False):
    """A case, as far as blame is concerned."""

    key: Hashable
    label: str
    kin: Hashable
    """Subjects of one kin count as one, since they share their bugs."""
    count: int
    """How many cards it takes."""
    hosts: tuple[str, ...] = ()
    """Where its next attempt may run, best first. The owner keeps this up to date."""
    verifies: bool = True
    """Whether a pass shows that the card computes correctly."""
