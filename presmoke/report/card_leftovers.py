"""What npu-smi showed on each card before and after the run."""

from typing import NamedTuple

from presmoke.model.card import Card
from presmoke.record.run import CardRecord, RunRecord

MEMORY_NOISE_MB = 512
"""Growth up to this is ignored, since the driver's own use of memory drifts."""


class Leftovers(NamedTuple):
    before: Card
    after: Card

    @property
    def memory_mb(self) -> int:
        before, after = self.before.memory_used_mb, self.after.memory_used_mb
        if before is None or after is None or after - before <= MEMORY_NOISE_MB:
            return 0
        return after - before

    @property
    def pids(self) -> list[int]:
        return [pid for pid in self.after.pids if pid not in self.before.pids]

    @property
    def remark(self) -> str:
        """What the run left on the card, in words. Empty if the card is as it was found."""
        parts = [f"{self.memory_mb} MB more memory in use"] if self.memory_mb else []
        if pids := ", ".join(map(str, self.pids)):
            parts.append(f"new processes {pids}" if len(self.pids) > 1 else f"new process {pids}")
        if self.after.health != self.before.health:
            parts.append(f"health {self.after.health}, which was {self.before.health}")
        return "; ".join(parts)


def leftovers_on(card: CardRecord, record: RunRecord) -> Leftovers | None:
    """The card before and after the run. None unless npu-smi listed it both times."""

    def seen(occasion: str) -> list[Card]:
        taken = (s for s in record.snapshots if (s.host, s.occasion) == (card.host, occasion))
        return [
            listed for snapshot in taken for listed in snapshot.cards if listed.id == card.card.id
        ]

    before, after = seen("before"), seen("after")
    return Leftovers(before[0], after[-1]) if before and after and not card.card.virtual else None
