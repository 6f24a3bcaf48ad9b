"""Whose fault each failure was, and the evidence in a sentence."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal

from presmoke.ascend.codes import RUNTIME_CODES, has_device_fault
from presmoke.model.card import name_cards
from presmoke.model.outcome import TIMEOUT, Ending, Status
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord


def assign_blame(result: CaseResult, record: RunRecord) -> None:
    wrong = [attempt for attempt in result.attempts if attempt.went_wrong]
    failed = any(attempt.status is Status.FAIL for attempt in wrong)
    if not failed and not result.flaky:
        return
    result.evidence = _story(result.attempts, record)
    cards = {card: None for attempt in wrong for card in _cards(attempt, record)}
    if quarantined := [card.card.id for card in cards if card.state == "quarantined"]:
        result.evidence += f"; {name_cards(quarantined)} went into quarantine"
    if result.is_final:
        result.blame = _blame(result, wrong, record)


def _blame(
    result: CaseResult, wrong: Sequence[Attempt], record: RunRecord
) -> Literal["card", "case"] | None:
    """None where the run gave no grounds to tell."""

    def points_at_a_card(attempt: Attempt) -> bool:
        return any(
            card.state == "quarantined" or card.last_pass < attempt.steps[-1].started
            for card in _cards(attempt, record)
        )

    if result.status is Status.PASS:
        return "card" if all(map(points_at_a_card, wrong)) else None
    deciding = result.deciding
    if result.status is Status.SKIP or deciding is None or deciding.reason != result.reason:
        return None
    if (end := deciding.steps[-1].end) is None or end.ending is Ending.BROKEN:
        return None
    card_sets = {(attempt.host, attempt.cards) for attempt in wrong}
    if any(attempt.status is Status.PASS for attempt in result.attempts):
        # It passed elsewhere. Failing again and again on a card that passes nothing says enough.
        always = any(not card.passed for card in _cards(deciding, record))
        if len(wrong) > 1 and len(card_sets) == 1:
            return "card" if always else None
        return "case"
    is_fault = deciding.reason == TIMEOUT or has_device_fault(deciding.codes)
    untested = is_fault and len(card_sets) == 1 and points_at_a_card(deciding)
    return None if untested else "case"


def _cards(attempt: Attempt, record: RunRecord) -> list[CardRecord]:
    refs = ((attempt.host, card_id) for card_id in attempt.cards)
    return [record.cards[ref] for ref in refs if ref in record.cards]


def _story(attempts: Sequence[Attempt], record: RunRecord) -> str:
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
    if len(record.hosts) > 1:
        where += f" {'of' if where else 'on'} {attempt.host}"
    return where


def _verb(attempt: Attempt) -> str:
    stage = attempt.steps[-1].stage.value
    if attempt.status is Status.PASS:
        return "passed"
    if not attempt.went_wrong:
        return "was cut short"
    if attempt.status is Status.SKIP:
        return "skipped itself"
    if attempt.reason == TIMEOUT:
        return "timed out" if stage == "run" else f"timed out in {stage}"
    return "failed" if stage == "run" else f"failed in {stage}"


def explain_codes(attempt: Attempt, record: RunRecord) -> list[str]:
    """What the runtime's error codes in a failed attempt mean."""
    lines = []
    for code in attempt.codes if attempt.went_wrong else ():
        if known := RUNTIME_CODES.get(code):
            line = f"runtime error {code}: {known.meaning} ({known.group})"
            lines.append(line + (_memory(attempt, record) if known.group == "memory" else ""))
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
