"""Estimate what a run with one case to a card would gain from sharing its cards."""

from functools import lru_cache

from presmoke.model.outcome import Reason
from presmoke.record.cost import host_seconds
from presmoke.record.run import Attempt, RunRecord
from presmoke.util.text import duration

SLOTS = 4
MIN_BUSY_SHARE = 0.75
"""Below this, something other than the cards held the run up."""
MIN_SAVING_S = 10.0
MIN_SAVING_SHARE = 0.2


@lru_cache(maxsize=1)
def more_slots_hint(record: RunRecord, busy_share: float, cards: int) -> str | None:
    """A sentence on the saving, or None if the cards were no bottleneck or it is small."""
    has_one_slot = all(host.slots.npu_slots == 1 for host in record.hosts.values())
    if not has_one_slot or busy_share < MIN_BUSY_SHARE or record.stops or record.is_partial:
        return None
    seconds = max(host_seconds(record).values())
    saving = seconds - _seconds_with_sharing(record, seconds, cards)
    if saving < max(MIN_SAVING_S, MIN_SAVING_SHARE * seconds):
        return None
    is_pytest = record.start.options.is_pytest
    flags = f"-n auto --npu-workers-per-card {SLOTS}" if is_pytest else f"--npu-slots {SLOTS}"
    return (
        f"The cards were the bottleneck, {busy_share:.0%} busy: "
        f"{flags} might save up to {duration(saving)} of {duration(seconds)}."
    )


def _seconds_with_sharing(record: RunRecord, seconds: float, cards: int) -> float:
    """The longest of what would be left: the cards' work, the builds, the CPU time, one case."""
    attempts = record.attempts
    steps = [step for attempt in attempts for step in attempt.steps]
    shared = sum(s.duration_s for a in filter(_could_share, attempts) for s in a.steps if s.cards)
    builders = sum(host.slots.builds for host in record.hosts.values())
    cpus = (record.start.environment.cpus or builders) * len(record.hosts)
    return max(
        seconds - shared * (1 - 1 / SLOTS) / cards,
        sum(step.duration_s for step in steps if not step.cards) / max(1, builders),
        sum(step.end.cpu_s for step in steps if step.end) / max(1, cpus),
        *(sum(step.duration_s for step in attempt.steps) for attempt in attempts),
    )


def _could_share(attempt: Attempt) -> bool:
    is_timed = attempt.has_profile or attempt.analysis is not None
    is_special = attempt.is_alone or attempt.kind is Reason.TIMEOUT or is_timed
    return len(attempt.cards) == 1 and not is_special
