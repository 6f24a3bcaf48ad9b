"""The ways in which stages, attempts and cases end."""

import re
from enum import Enum
from typing import Literal

from msgspec import Struct

SKIP_EXIT_CODE = 77

Blame = Literal["card", "case"] | None
Origin = Literal["new", "known"]
"""Of a failure: whether the run that this one is compared with has it too."""


class Status(str, Enum):
    PASS = "PASS"
    FAIL = "FAIL"
    SKIP = "SKIP"


class Reason(Enum):
    """Why an attempt or a case did not pass. Code looks at this, and people at its text."""

    NONE = "none"
    NONZERO_RC = "nonzero_rc"
    TIMEOUT = "timeout"
    FORBIDDEN_OUTPUT = "forbidden_output"
    MISSING_OUTPUT = "missing_output"
    INNER_TESTS = "inner_tests"
    RUNTIME_ERROR = "runtime_error"
    STALE_OUTPUT = "stale_output"
    UNEXPECTED_PASS = "unexpected_pass"
    EXPECTED_FAILURE = "expected_failure"
    STUCK = "stuck"
    BROKEN = "broken"
    SKIPPED = "skipped"
    """By the case or its configuration, in words of their own."""
    INTERRUPTED = "interrupted"
    HOST_LOST = "host_lost"
    SHARED_FILES = "shared_files"
    NEIGHBOURS = "neighbours"
    NOT_RUN = "not_run"
    NEEDS_CARDS = "needs_cards"
    NO_HOST = "no_host"
    PREREQUISITE_FAILED = "prerequisite_failed"
    PREREQUISITE_SKIPPED = "prerequisite_skipped"
    SLOWER = "slower"
    KNOWN_FAILURE = "known_failure"

    def text(self, detail: object = "") -> str:
        """The reason as reports give it."""
        return _TEXTS[self].format(detail)

    def detail_of(self, text: str) -> str | None:
        """The inverse of `text`. None if the text is not that of this reason."""
        match = re.fullmatch(self.text("(.*)"), text, re.DOTALL)
        return match and "".join(match.groups())

    @property
    def cuts_short(self) -> bool:
        """Whether the attempt was ended or spoiled from outside, so that it has no result."""
        return self in _WITHOUT_A_RESULT


SPOILED_BY_OTHERS = (Reason.SHARED_FILES, Reason.NEIGHBOURS)
"""Another case got in the way of the attempt, so its case starts over."""
_WITHOUT_A_RESULT = (Reason.INTERRUPTED, Reason.HOST_LOST, Reason.NOT_RUN, *SPOILED_BY_OTHERS)


_TEXTS = {
    Reason.NONE: "",
    Reason.NONZERO_RC: "nonzero rc",
    Reason.TIMEOUT: "timeout",
    Reason.FORBIDDEN_OUTPUT: "forbidden output: {}",
    Reason.MISSING_OUTPUT: "expected output is missing: {}",
    Reason.INNER_TESTS: "inner tests: {}",
    Reason.RUNTIME_ERROR: "runtime error {}",
    Reason.STALE_OUTPUT: "verify read {}, which this attempt did not write",
    Reason.UNEXPECTED_PASS: "it passed, but is marked xfail: {}",
    Reason.EXPECTED_FAILURE: "expected failure: {}",
    Reason.NEIGHBOURS: "{} beside other cases, so it runs again alone",
    Reason.STUCK: "a process survived SIGKILL",
    Reason.BROKEN: "{}",
    Reason.SKIPPED: "{}",
    Reason.INTERRUPTED: "interrupted",
    Reason.HOST_LOST: "host lost",
    Reason.SHARED_FILES: "it shares a directory with another case, so they take turns",
    Reason.NOT_RUN: "not run{}",
    Reason.NEEDS_CARDS: "needs {} cards",
    Reason.NO_HOST: "no host is left that can run it",
    Reason.PREREQUISITE_FAILED: "prerequisite failed: {}",
    Reason.PREREQUISITE_SKIPPED: "prerequisite skipped: {}",
    Reason.SLOWER: "slower: {}",
    Reason.KNOWN_FAILURE: "known failure: {}",
}


class Sign(Enum):
    """What the result of an attempt may say about the cards that it held."""

    NONE = "none"
    PASSED = "passed"
    VERIFIED = "verified"
    """It passed, and its output was checked."""
    FAILED = "failed"
    WRONG = "wrong"
    """The card stages ended well, but their output did not verify."""
    SKIPPED = "skipped"
    FAULT = "fault"
    """A timeout or a device fault."""
    BUSY = "busy"
    FULL = "full"
    """The card was occupied, or its memory still is, which is evidence against neither side."""
    FORESEEN = "foreseen"
    """A failure of a case that is marked `flaky` or `xfail`. It is tried again."""


class Ending(str, Enum):
    """Why a stage is over. Only EXITED gives its exit code a meaning."""

    EXITED = "exited"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"
    BROKEN = "broken"
    """It could not be started, or its keeper died."""


class CodeGroup(str, Enum):
    """What an error code of the runtime points to. Of several codes, the earliest group decides."""

    BUSY = "busy"
    DEVICE = "device"
    MEMORY = "memory"
    COMMUNICATION = "communication"
    CARD_OR_KERNEL = "card or kernel"
    CALLER = "caller"


class Purpose(str, Enum):
    """Why an attempt is made."""

    FIRST = "first"
    RETRY = "retry"
    """After an attempt that did not pass, on other cards where there are any."""
    RERUN = "rerun"
    """Because the card of the last attempt went into quarantine."""
    REPEAT = "repeat"
    ALONE = "alone"
    """After an attempt that its neighbours on the card may have spoiled."""
    SECOND_CARD = "second_card"
    """After a failure that stands, to learn whether it depends on the card."""
    CONTROL = "control"
    """To check a card. It is recorded with the card, and is no attempt of its case."""
    TRIAL = "trial"
    CONFIRM = "confirm"
    """These two are only found in stored runs."""


class InnerTests(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the JUnit file that an attempt wrote to PRESMOKE_JUNIT says."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    first_failure: str = ""
    """The name of the first test that failed."""
    skip_reason: str = ""
    """Of the first test that was skipped."""
    unfinished: str = ""
    """The test that was running when the stage was ended, after another had failed."""
    problem: str = ""
    """Why the file cannot be read, or shows less than the whole session."""
