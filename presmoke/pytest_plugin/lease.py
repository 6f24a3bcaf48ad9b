"""What a test may know about its cards."""

from collections.abc import Mapping
from typing import NamedTuple

LEASE_VARIABLE = "PRESMOKE_PYTEST_LEASE"


class NpuLease(NamedTuple):
    """The value of the `npu` fixture."""

    cards: tuple[int, ...]
    """The logic ids on the host, ascending. The runtime shows them to the test as 0, 1, ..."""
    arch: str
    chip: str | None
    """The name that npu-smi gives, such as `910B3`."""
    virtual: bool


def lease_of_stage(environ: Mapping[str, str]) -> NpuLease | None:
    """The cards that `presmoke exec` or the gate has leased for this whole process."""
    if not (cards := environ.get("PRESMOKE_LEASED_CARDS")):
        return None
    is_virtual = environ.get("PRESMOKE_VIRTUAL_CARDS") == "1"
    ids = tuple(map(int, cards.split(",")))
    return NpuLease(ids, environ.get("PRESMOKE_ARCH", ""), None, is_virtual)
