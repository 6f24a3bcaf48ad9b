"""The ways in which stages, attempts and cases end."""

from enum import Enum

SKIP_EXIT_CODE = 77

NONZERO_RC = "nonzero rc"
TIMEOUT = "timeout"
INTERRUPTED = "interrupted"
HOST_LOST = "host lost"
NOT_RUN = "not run"


class Status(str, Enum):
    PASS = "PASS"
    FAIL = "FAIL"
    SKIP = "SKIP"


class Ending(str, Enum):
    """Why a stage is over. Only EXITED gives its exit code a meaning."""

    EXITED = "exited"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    BROKEN = "broken"
    """It could not be started, or its keeper died."""


class Purpose(str, Enum):
    """Why an attempt is made."""

    FIRST = "first"
    RETRY = "retry"
    """After a timeout or a device fault, on a card that the case has not tried."""
    TRIAL = "trial"
    """On a trusted card, to see whether the case is broken."""
    CONFIRM = "confirm"
    """Back on the card under suspicion, to see whether it fails there again."""
    RERUN = "rerun"
    """Because the card of the last attempt went into quarantine."""
    REPEAT = "repeat"
