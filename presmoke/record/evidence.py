"""Ask the rules whose fault each failure was, and give the evidence in a sentence."""

from collections.abc import Sequence
from itertools import groupby

from presmoke.blame import health
from presmoke.blame.attribution import blame
from presmoke.blame.result import CaseInfo, Result
from presmoke.model.card import Card, name_cards
from presmoke.model.outcome import Purpose, Reason, Status
from presmoke.record.run import Attempt, CaseResult, RunRecord
from presmoke.record.upgrade import code_meanings

_ANY_CASE = CaseInfo(None, "")


class Evidence:
    """Follows the health of the cards through a journal, as the run's judge did."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._cards: dict[tuple[str, int], health.CardHealth] = {}
        self._began: dict[Attempt, int] = {}
        self._control_began: dict[tuple[str, int], int] = {}
        self.judged: dict[Attempt, health.JudgedAttempt] = {}

    def add_card(self, host: str, card: Card) -> None:
        """A resumed run gives a card that was in quarantine a new chance."""
        known = self._cards.get((host, card.id))
        if known is None or known.in_quarantine:
            self._cards[host, card.id] = health.CardHealth(host, card)

    def note_cards_taken(self, attempt: Attempt) -> None:
        self._began.setdefault(attempt, len(self._record.events))

    def note_attempt(self, attempt: Attempt) -> None:
        refs = [(attempt.host, card) for card in attempt.cards]
        cards = tuple(self._cards[ref] for ref in refs if ref in self._cards)
        if not attempt.kind.cuts_short:
            judged = health.JudgedAttempt(
                _ANY_CASE, attempt.result, cards, self._began.get(attempt, -1)
            )
            judged.is_second_try = attempt.purpose is Purpose.SECOND_CARD
            self.judged[attempt] = judged
            for card in cards:
                card.note(judged)

    def note_control_started(self, host: str, card: int) -> None:
        self._control_began[host, card] = len(self._record.events)

    def note_passed_control(self, host: str, card: int, is_verified: bool) -> None:
        """A control's partners learn as much from it as the card in doubt."""
        known = self._cards[host, card]
        checked = self._record.cards[host, card].checks[-1]
        began = self._control_began.pop((host, card), len(self._record.events))
        for each in (known, *(self._cards[host, partner] for partner in checked.partners)):
            each.note_pass(began, is_verified)

    def note_quarantine(self, host: str, card: int) -> None:
        self._cards[host, card].quarantine()

    def is_void(self, attempt: Attempt) -> bool:
        return attempt in self.judged and self.judged[attempt].is_void

    def _may_lack_runtime(self, attempt: Attempt) -> bool:
        """Without CANN, any build or run may fail, though none hangs."""
        host = self._record.hosts.get(attempt.host)
        is_npu = attempt.files.name.endswith("__npu") and attempt.kind is not Reason.TIMEOUT
        return bool(host and host.lacks_runtime and is_npu)

    def _was_crowded_out(self, attempt: Attempt) -> bool:
        cards = (self._cards[attempt.host, card] for card in attempt.cards)
        return attempt.kind is Reason.NEIGHBOURS and not any(card.in_quarantine for card in cards)

    def assign_blame(self, result: CaseResult) -> None:
        was_crowded_out = any(map(self._was_crowded_out, result.attempts))
        result.needed_alone = was_crowded_out and result.status is Status.PASS
        if result.kind is Reason.SLOWER:
            result.blame, result.evidence = "case", story(result.attempts, self._record)
            return
        wrong = [attempt for attempt in result.attempts if attempt.went_wrong]
        if not any(attempt.status is Status.FAIL for attempt in wrong) and not result.flaky:
            result.evidence = story(result.attempts, self._record) if result.needed_alone else ""
            return
        judged = {a: self.judged[a] for a in result.attempts if a in self.judged}
        cards = {card: None for each in wrong for card in judged[each].cards}
        result.evidence = story(result.attempts, self._record)
        if quarantined := [card for card in cards if card.in_quarantine]:
            ids = [card.card.id for card in quarantined]
            result.evidence += f"; {name_cards(ids)} went into quarantine"
        if health.spoils_cards(list(judged.values())):
            result.evidence += ", since no case passed there after this one"
        if result.is_final:
            result.blame = blame(list(judged.values()), Result(result.status, result.kind))
        if result.blame == "case" and all(map(self._may_lack_runtime, wrong)):
            result.blame = None
        if result.blame == "card" and result.status is Status.FAIL:
            failed_on = {card.card.id for a in wrong for card in judged[a].cards}
            fails = "fails" if len(failed_on) == 1 else "fail"
            result.evidence += (
                f"; {name_cards(failed_on)} {fails} this case, and other cards pass it"
            )
        for card in (quarantined or cards) if result.blame == "card" else ():
            victims = self._record.cards[card.host, card.card.id].victims
            victims += [] if result in victims[-1:] else [result]


def story(attempts: Sequence[Attempt], record: RunRecord) -> str:
    """Such as: timed out on card 3, then passed on card 0."""
    if record.start.options.repeat > 1:
        attempts = sorted(
            attempts, key=lambda attempt: (attempt.host, attempt.cards, _verb(attempt))
        )
    parts = []
    for (verb, where), run in groupby((_verb(a), _place(a, record)) for a in attempts):
        times = len(list(run))
        parts.append(verb + {1: "", 2: " twice"}.get(times, f" {times} times") + where)
    return (", " if record.start.options.repeat > 1 else ", then ").join(parts)


def _place(attempt: Attempt, record: RunRecord) -> str:
    where = f" on {name_cards(attempt.cards)}" if attempt.cards else ""
    if attempt.had_neighbours:
        where += " beside other cases"
    elif attempt.is_alone:
        where = f" alone{where}"
    if len(record.hosts) > 1:
        where += f" {'of' if where else 'on'} {attempt.host}"
    return where


def _verb(attempt: Attempt) -> str:
    stage = attempt.steps[-1].stage.value
    if attempt.status is Status.PASS:
        return "passed"
    if attempt.kind is Reason.NEIGHBOURS:
        what = Reason.NEIGHBOURS.detail_of(attempt.reason) or ""
        return {"timeout": "timed out", "out of memory": "ran out of memory"}.get(what, "failed")
    if not attempt.went_wrong:
        return "was cut short"
    if attempt.status is Status.SKIP:
        return "skipped itself"
    if attempt.kind is Reason.TIMEOUT:
        return "timed out" if stage == "run" else f"timed out in {stage}"
    return "failed" if stage == "run" else f"failed in {stage}"


def explain_codes(attempt: Attempt, record: RunRecord) -> list[str]:
    """What the runtime's error codes in a failed attempt mean."""
    lines = []
    for code, (group, meaning) in code_meanings(attempt).items() if attempt.went_wrong else ():
        line = f"runtime error {code}: {meaning} ({group})"
        lines.append(line + (_memory(attempt, record) if group == "memory" else ""))
    return lines


def _memory(attempt: Attempt, record: RunRecord) -> str:
    """From the snapshot that is nearest in time."""
    snapshots = [s for s in record.snapshots if s.host == attempt.host and s.cards]
    nearest = min(snapshots, key=lambda s: abs(s.time - attempt.ended), default=None)
    return "".join(
        f"; card {card.id} had {card.memory_used_mb} of {card.memory_total_mb} MB in use"
        for card in (nearest.cards if nearest else ())
        if card.id in attempt.cards and card.memory_total_mb
    )
