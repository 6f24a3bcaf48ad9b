"""Choose the controls for a card in doubt, and say when those that failed convict it."""

from collections.abc import Callable, Container, Mapping

from presmoke.blame.card_pool import CardPool, CardSet
from presmoke.blame.case_rules import CaseRules
from presmoke.blame.controls import Control, Controls
from presmoke.blame.health import CardHealth
from presmoke.blame.result import CaseInfo
from presmoke.blame.runner import JudgeClient
from presmoke.blame.samples import FAILED_CONTROLS, Samples
from presmoke.model.card import listing


class CardTrials:
    def __init__(
        self, pools: Mapping[str, CardPool], cases: CaseRules, runner: JudgeClient
    ) -> None:
        self._pools = pools
        self._cases = cases
        self._runner = runner
        self._chosen: dict[CardHealth, Control] = {}
        self.controls = Controls()
        self.samples = Samples()
        self.is_stalled = False
        """No untried case can start until some case has its outcome."""

    def choose_control(
        self, card: CardHealth, taken: Container[CaseInfo], can_wait: Callable[[set[object]], bool]
    ) -> Control | None:
        """`can_wait` says whether a case that is of none of some samples may soon pass."""

        def sets_for(case: CaseInfo) -> list[CardSet]:
            if case in taken or card.host not in self._runner.hosts_for(case):
                return []
            is_blocked = self._runner.is_blocked(case, card.host)
            return [] if is_blocked else self._pools[card.host].for_control(card, case.cards)

        passes = self._cases.passes
        disputed = [passes[card.disputed_skip]] if card.disputed_skip in passes else []
        candidates = [each for each in (*self.controls, *disputed) if each.case.may_be_control]
        candidates += self._cases.undecided_passes()
        weak = [each for each in candidates if self.samples.is_weak(each.case, card)]
        has_had_enough = len(card.failed_weak_controls) >= self.samples.weak_controls_to_convict(
            card
        )
        if weak and (has_had_enough or self.awaited_control(card)):
            candidates = [each for each in candidates if each not in weak]
        # A control that is already being built is not exchanged for a better one.
        chosen = self._chosen.pop(card, None)
        if not (chosen in candidates and chosen and sets_for(chosen.case)):
            flawed = card.open_samples | {each.case.sample for each in weak}
            chosen = self.controls.best(card, candidates, flawed, sets_for, can_wait)
        if chosen:
            self._chosen[card] = chosen
        return chosen

    def note_ended(self, card: CardHealth) -> None:
        """The control that was chosen for the card has run."""
        self._chosen.pop(card, None)

    def note_failed(self, control: CaseInfo, card: CardHealth, cards: CardSet) -> None:
        """The control held `cards`, to check `card`."""
        card.failed_with.update(each for each in cards if each is not card)
        if self._pools[card.host].counts_against(card, cards):
            is_weak = self.samples.is_weak(control, card)
            (card.failed_weak_controls if is_weak else card.failed_controls).append(control)
            self.samples.note_failed_control(control, card)

    def conviction(self, card: CardHealth) -> str | None:
        """The evidence, if it is enough. Weak controls count only where the run has no others."""
        failed = card.failed_controls
        if len(failed) < FAILED_CONTROLS:
            failed = failed + card.failed_weak_controls
            if len(failed) < self.samples.weak_controls_to_convict(card) or self._has_others(card):
                return None
        names = list(dict.fromkeys(control.label for control in failed))[:FAILED_CONTROLS]
        times = f" in {len(failed)} tries" if len(names) < len(failed) else ""
        return f"it failed {listing(names)}{times}, which passed on other cards"

    def untried_control(self, card: CardHealth) -> CaseInfo | None:
        """A case that has yet to run, and would be no weak control for the card once it passed."""
        samples = card.open_samples | {case.sample for case in card.failed_weak_controls}
        untried = () if self.is_stalled else self.samples.untried_besides(samples)
        return next((c for c in untried if not self._runner.is_blocked(c, card.host)), None)

    def awaited_control(self, card: CardHealth) -> CaseInfo | None:
        """An untried control for which the card should wait, as a clear card is there to run it."""
        is_worth_it = self._cases.passes and any(c.is_clear for c in self._pools[card.host].usable)
        return self.untried_control(card) if is_worth_it else None

    def _has_others(self, card: CardHealth) -> bool:
        """Whether the run has a control for the card that is not weak, now or later.

        One that cannot see a wrong result counts too, until several cases have shown one.
        """
        is_widespread = len(set(card.failed_weak_controls)) >= FAILED_CONTROLS
        return self.untried_control(card) is not None or any(
            not self.samples.is_weak(control.case, card)
            and (control.can_clear(card) or not is_widespread)
            and card.host in self._runner.hosts_for(control.case)
            for control in self.controls
        )
