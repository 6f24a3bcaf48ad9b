"""Which failures are open on which card."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from presmoke.blame.result import CaseInfo, Result
from presmoke.model.card import Card
from presmoke.model.outcome import Sign, Status

_DOUBT = {Sign.FAULT: 2, Sign.FAILED: 1, Sign.WRONG: 1, Sign.SKIPPED: 1}
RETRIED = (Sign.FAULT, Sign.BUSY, Sign.FULL, Sign.FORESEEN)


class JudgedAttempt(Struct, eq=False):
    """A finished attempt, and what has been learnt about its cards since."""

    case: CaseInfo
    result: Result
    cards: tuple["CardHealth", ...]
    began: int
    """Orders attempts by when they got their cards, since a slow verify delays a result."""
    is_expected: bool = False
    """A skip for a reason that holds on other cards too. It is open, but raises no doubt."""
    open_on: set["CardHealth"] = set()
    is_void: bool = False
    """It was open on a card that went into quarantine, or its neighbours spoiled it."""
    is_second_try: bool = False
    """Its case has a failure that stands, and it only shows whose fault that is."""
    was_first: bool = False
    """It hung or faulted, and that card failed nothing before it."""

    @property
    def doubt(self) -> int:
        return 0 if self.is_expected else _DOUBT[self.result.sign]

    @property
    def is_plain_failure(self) -> bool:
        """Whether only a quarantine can excuse it."""
        return self.result.status is Status.FAIL and self.result.sign not in RETRIED


class CardHealth:
    """A card, and the attempts that went wrong on it since it last passed one."""

    def __init__(self, host: str, card: Card) -> None:
        self.host = host
        self.card = card
        self.is_usable = not card.excluded
        self.in_quarantine = False
        self.open: list[JudgedAttempt] = []
        self.doubt = 0
        """The sum over `open`."""
        self.disputed_skip: CaseInfo | None = None
        """A case that skipped itself here and passed elsewhere. Only a control clears this."""
        self.is_full = card.is_full
        """Another program holds its memory."""
        self.failed_controls: list[CaseInfo] = []
        self.failed_weak_controls: list[CaseInfo] = []
        """The failed controls whose sample has other failures too."""
        self.failed_with: Counter[CardHealth] = Counter()
        """The partners of its controls that failed."""
        self._last_pass = self._last_verified = -1

    @property
    def is_clear(self) -> bool:
        return not self.open and self.disputed_skip is None

    @property
    def open_samples(self) -> set[object]:
        return {attempt.case.sample for attempt in self.open}

    @property
    def has_passed(self) -> bool:
        return self._last_pass >= 0

    def has_passed_since(self, began: int) -> bool:
        return self._last_pass > began

    def is_answered_by(self, case: CaseInfo) -> bool:
        """Whether a pass of this case would clear `disputed_skip`. It must really use the card."""
        return self.disputed_skip is not None and (case.uses_card or case is self.disputed_skip)

    def note(self, attempt: JudgedAttempt) -> list[JudgedAttempt]:
        """Take in an attempt that held this card. Returns the attempts that it closes."""
        if attempt.result.status is Status.PASS:
            return self.note_pass(attempt.began, attempt.result.sign is Sign.VERIFIED)
        self.is_full |= attempt.result.sign is Sign.FULL
        if attempt.result.sign in _DOUBT and not attempt.is_void and self._stays_open(attempt):
            attempt.open_on.add(self)
            self.open.append(attempt)
            self.doubt += attempt.doubt
            if self.in_quarantine:
                _make_void(attempt)
        return []

    def note_pass(self, began: int, is_verified: bool) -> list[JudgedAttempt]:
        """Returns the attempts that this pass closes."""
        self._last_pass = max(self._last_pass, began)
        if is_verified:
            self._last_verified = max(self._last_verified, began)
        closed = [attempt for attempt in self.open if not self._stays_open(attempt)]
        for attempt in closed:
            attempt.open_on.remove(self)
        self._drop_closed()
        return closed

    def quarantine(self) -> list[JudgedAttempt]:
        """Returns the attempts that are now void."""
        self.is_usable, self.in_quarantine = False, True
        void = sorted(self.open, key=lambda attempt: attempt.began)
        if void and void[0].result.sign is Sign.FAULT:
            void[0].was_first = True
        _make_void(*void)
        return void

    def _stays_open(self, attempt: JudgedAttempt) -> bool:
        is_wrong = attempt.result.sign is Sign.WRONG
        return attempt.began > (self._last_verified if is_wrong else self._last_pass)

    def _drop_closed(self) -> None:
        self.open = [attempt for attempt in self.open if self in attempt.open_on]
        self.doubt = sum(attempt.doubt for attempt in self.open)
        if self.is_clear:
            self.failed_controls, self.failed_weak_controls, self.failed_with = [], [], Counter()


def _make_void(*attempts: JudgedAttempt) -> None:
    cards = {card for attempt in attempts for card in attempt.open_on}
    for attempt in attempts:
        attempt.is_void, attempt.open_on = True, set()
    for card in cards:
        card._drop_closed()


def spoils_cards(attempts: Sequence[JudgedAttempt]) -> bool:
    """Whether twice a card never worked again after this case, and one of them had before."""
    first = [attempt for attempt in attempts if attempt.was_first]
    lost = (card for attempt in first for card in attempt.cards if card.in_quarantine)
    return len(first) >= 2 and any(card.has_passed for card in lost)


def common_suspects(attempts: Sequence[JudgedAttempt]) -> set[CardHealth]:
    """The cards that could alone be the cause of all these attempts."""
    return set.intersection(*(attempt.open_on for attempt in attempts))
