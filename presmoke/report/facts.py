"""Figures and phrases that several reports share."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from presmoke.model.card import Slots
from presmoke.model.outcome import Status
from presmoke.record.run import CardRecord, CaseResult, RunRecord

VIRTUAL_NOTE = "The cards were virtual: nothing ran on an NPU."
NOTHING_RAN_NOTE = "NOTHING RAN: every selected case was skipped."
_NO_SLOTS = Slots(jobs=0, builds=0, make_jobs=0, npu_slots=0, cpu_run_slots=0)


class CardUse(NamedTuple):
    slots: int
    busy_s: float
    idle_s: float
    max_slot_busy_s: float
    max_slot_idle_s: float
    utilization: float


def slots_of(record: RunRecord, host: str | None = None) -> Slots:
    """A dry run has no host."""
    info = record.hosts.get(host or "") or next(iter(record.hosts.values()), None)
    return info.slots if info else _NO_SLOTS


def working_cards(record: RunRecord) -> list[CardRecord]:
    """The pool, and the spare cards that were used."""
    cards = record.cards.values()
    return [c for c in cards if c.busy_s or (c.state != "excluded" and not c.card.spare)]


def card_use(record: RunRecord, cards: Sequence[CardRecord]) -> CardUse:
    per_card = slots_of(record).npu_slots or 1
    shares = [card.busy_s / per_card for card in cards]
    busy, available = sum(card.busy_s for card in cards), record.elapsed_s * per_card * len(cards)
    return CardUse(
        slots=per_card * len(cards),
        busy_s=busy,
        idle_s=max(0.0, available - busy),
        max_slot_busy_s=max(shares, default=0.0),
        max_slot_idle_s=max(0.0, record.elapsed_s - min(shares, default=record.elapsed_s)),
        utilization=min(1.0, busy / available) if available else 0.0,
    )


def primary_run(record: RunRecord) -> str:
    """The shell script's name for the first attempts together."""
    pool = [card for host in record.hosts.values() for card in host.pool]
    return "full_multi" if len(pool) > 1 else f"full_card{pool[0].id if pool else 0}"


def card_list(record: RunRecord) -> str:
    """Such as `0,1,2`, or on several hosts `a:0,1 b:0,1`."""
    pools = {name: ",".join(str(c.id) for c in host.pool) for name, host in record.hosts.items()}
    return " ".join(f"{name}:{ids}" if len(pools) > 1 else ids for name, ids in pools.items())


def notes(record: RunRecord) -> list[str]:
    """What a reader must know before trusting the verdict."""
    found = [f"{problem[:1].upper()}{problem[1:]}." for problem in record.problems]
    if record.start.options.dry_run:
        found.append("This was a dry run: nothing ran.")
    elif record.nothing_ran and record.verdict is Status.PASS:
        found.append(NOTHING_RAN_NOTE if record.results else "NOTHING RAN: no case was selected.")
    if record.start.options.stages == "build":
        found.append("Only the builds ran.")
    return [*found, VIRTUAL_NOTE] if record.is_virtual else found


def reproduce(record: RunRecord, result: CaseResult) -> str:
    """The command that runs this case alone."""
    only = ["--modes", result.case.mode, f"--exact-filter={result.case.id}"]
    if not result.case.id.startswith("-"):
        only[2:] = ["--exact-filter", result.case.id]
    return shlex.join([*record.start.options.reproduce, *only])
