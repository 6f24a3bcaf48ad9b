"""What the judge knows of samples. Cases of one sample share their bugs, and so its races."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from presmoke.blame.health import CardHealth, JudgedAttempt
from presmoke.blame.result import CaseInfo
from presmoke.model.outcome import Status

FAILED_CONTROLS = 3
MAX_FAILED_CONTROLS = 12
BY_CHANCE = 0.001
"""How often a sample that fails at random may convict a card."""


class Samples:
    def __init__(self) -> None:
        self._untried: dict[object, dict[CaseInfo, None]] = defaultdict(dict)
        self._attempts: dict[object, Counter[tuple[CardHealth, bool]]] = defaultdict(Counter)

    def expect(self, cases: Iterable[CaseInfo]) -> None:
        for case in cases:
            if case.may_be_control and case.cards:
                self._untried[case.sample][case] = None

    def drop(self, case: CaseInfo) -> None:
        """The case is no longer untried."""
        if cases := self._untried.get(case.sample):
            cases.pop(case, None)
            if not cases:
                del self._untried[case.sample]

    def note(self, attempt: JudgedAttempt) -> None:
        if not attempt.is_void:
            self.drop(attempt.case)
        has_failed = attempt.result.status is Status.FAIL
        if attempt.cards and not attempt.is_void:
            self._attempts[attempt.case.sample].update((c, has_failed) for c in attempt.cards)

    def note_failed_control(self, control: CaseInfo, card: CardHealth) -> None:
        self._attempts[control.sample][card, True] += 1

    def untried_besides(self, samples: Container[object]) -> Iterable[CaseInfo]:
        """The first untried case of each other sample."""
        return (next(iter(cases)) for key, cases in self._untried.items() if key not in samples)

    def is_weak(self, control: CaseInfo, card: CardHealth) -> bool:
        """Whether the control may fail for its sample's sake: that has failed here or elsewhere."""
        failures = (a for a in card.open if a.result.status is Status.FAIL)
        has_failed = control.sample in {attempt.case.sample for attempt in failures}
        has_failed |= control in card.failed_controls
        has_failed = has_failed or bool(self._elsewhere([control.sample], card)[True])
        return has_failed and control is not card.disputed_skip

    def weak_controls_to_convict(self, card: CardHealth) -> int:
        """How many of them must fail, where there are no others.

        The more often their samples fail on the other cards, the more it takes.
        """
        counts = self._elsewhere({case.sample for case in card.failed_weak_controls}, card)
        if not counts[True]:
            return FAILED_CONTROLS
        rate = counts[True] / (counts.total() + 1)
        needed = math.ceil(math.log(BY_CHANCE) / math.log(rate))
        return min(max(needed, FAILED_CONTROLS), MAX_FAILED_CONTROLS)

    def _elsewhere(self, samples: Iterable[object], card: CardHealth) -> Counter[bool]:
        """The attempts of these samples on the other cards, by whether they failed."""
        counts = Counter[bool]()
        for sample in samples:
            for (other, has_failed), count in self._attempts[sample].items():
                if other is not card and not other.in_quarantine:
                    counts[has_failed] += count
        return counts
