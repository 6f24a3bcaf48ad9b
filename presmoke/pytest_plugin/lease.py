"""What a test may know about its cards."""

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
