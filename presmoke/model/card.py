"""Cards, and the machines that hold them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

FULL_SHARE = 0.9


class CardRef(NamedTuple):
    host: str
    id: int


class CardChoice(NamedTuple):
    """A value of --cards. With neither field set, it stands for `auto`."""

    ids: tuple[int, ...] = ()
    virtual: int = 0

    @property
    def size(self) -> int:
        """0 for `auto`."""
        return len(self.ids) or self.virtual

    def __str__(self) -> str:
        if self.virtual:
            return f"virtual:{self.virtual}"
        return ",".join(map(str, self.ids)) or "auto"


class Card(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One chip. `id` is its logic id, which is what ASCEND_RT_VISIBLE_DEVICES takes."""

    id: int
    virtual: bool = False
    npu_id: int | None = None
    chip_id: int | None = None
    physical_id: int | None = None
    """The N of /dev/davinciN."""
    name: str | None = None
    health: str | None = None
    memory_used_mb: int | None = None
    memory_total_mb: int | None = None
    power_w: float | None = None
    utilisation: float | None = None
    """Of the AI cores, in percent."""
    pids: tuple[int, ...] = ()
    lock_names: tuple[str, ...] = ()
    """Names for the chip that hold across containers; the first is the most exact."""
    spare: bool = False
    """Outside the pool, and there for retries."""
    suspect: bool = False
    """A recent run put it in quarantine."""
    excluded: str | None = None
    """Why the run does not use it."""

    @property
    def is_full(self) -> bool:
        """Whether so little of its memory is free that any case may fail for that."""
        return (self.memory_used_mb or 0) > FULL_SHARE * (self.memory_total_mb or math.inf)


class Slots(Struct, frozen=True, kw_only=True):
    """How much one host does at a time."""

    jobs: int
    builds: int
    make_jobs: int
    npu_slots: int
    cpu_run_slots: int


class HostInfo(Struct, frozen=True, kw_only=True):
    """What a host tells the run when it joins."""

    name: str
    pid: int
    cards: tuple[Card, ...]
    slots: Slots
    retry_cards: tuple[int, ...] | None = None
    """The only cards for retries, in order. None stands for the whole pool."""
    missing_programs: tuple[str, ...] = ()
    npu_smi_error: str | None = None
    """What npu-smi said in place of its table, on a host whose real cards the run uses."""
    lacks_runtime: bool = False
    """Its real cards have no CANN to drive them."""
    cann_home: str | None = None
    cann_version: str | None = None
    """Both are of the CANN that its stages use."""
    has_probe: bool = False
    has_own_probe: bool = False
    """The probe is the user's command, so its failures are never put down to the probe."""
    only_blocks: bool = False
    """Its chips can only work together in aligned blocks."""
    written: tuple[str, ...] = ()
    """The output locations that several cases share, and that an earlier run wrote to."""

    @property
    def pool(self) -> tuple[Card, ...]:
        return tuple(card for card in self.cards if not card.spare and not card.excluded)


def listing(items: Iterable[object]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    *others, last = [str(item) for item in items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def name_cards(ids: Iterable[int]) -> str:
    """`card 3`, or `cards 0 and 5`."""
    unique = sorted(set(ids))
    return f"{'card' if len(unique) == 1 else 'cards'} {listing(unique)}"
