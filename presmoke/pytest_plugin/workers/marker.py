"""`@pytest.mark.npu(arch=..., cards=...)`."""

import pytest

from presmoke.ascend.chips import ARCHS
from presmoke.errors import did_you_mean
from presmoke.pytest_plugin.lease import NpuLease


def why_not_here(item: pytest.Item, lease: NpuLease) -> str | None:
    for mark in item.iter_markers("npu"):
        archs, cards = _demands(mark, f"{item.nodeid}: @pytest.mark.npu", lease)
        if lease.arch not in archs:
            return f"needs {' or '.join(archs)}, and this card is {lease.arch}"
        if cards > len(lease.cards):
            has = f"this worker has {len(lease.cards)}"
            return f"needs {cards} cards, and {has}: pass --npu-cards-per-worker {cards}"
    return None


def _demands(mark: pytest.Mark, place: str, lease: NpuLease) -> tuple[list[str], int]:
    """A mistake is refused, or it would skip the test for ever."""
    if mark.args or mark.kwargs.keys() - {"arch", "cards"}:
        raise pytest.UsageError(f"{place} takes only the keywords arch and cards")
    given, cards = mark.kwargs.get("arch", lease.arch), mark.kwargs.get("cards", 1)
    if not isinstance(cards, int) or cards < 1:
        raise pytest.UsageError(f"{place}: cards={cards!r} is not a number from 1 up")
    is_many = isinstance(given, (list, tuple, set, frozenset)) and given
    archs = sorted(str(arch).lower() for arch in (given if is_many else [given]))
    for arch in archs:
        if arch not in (*ARCHS, lease.arch):
            hint = did_you_mean(arch, ARCHS) or f" (known: {', '.join(ARCHS)})"
            raise pytest.UsageError(f'{place}: unknown arch "{arch}"{hint}')
    return archs, cards
