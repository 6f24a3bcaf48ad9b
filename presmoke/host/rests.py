"""Hold back the release of a lease until its cards are fit for the next stage."""

import asyncio

from presmoke.host.background import Background
from presmoke.host.leases import Leases
from presmoke.host.snapshots import Snapshots

BUSY_REST_S = 10.0
"""What the runtime's message for EJ0001 advises."""
VIRTUAL_BUSY_REST_S = 0.5


class Rests:
    def __init__(
        self, leases: Leases, snapshots: Snapshots, background: Background, is_virtual: bool
    ) -> None:
        self._leases = leases
        self._snapshots = snapshots
        self._background = background
        self._is_virtual = is_virtual
        self._busy: set[int] = set()
        self._killed_on: set[int] = set()
        self._resting: list[asyncio.Task[None]] = []

    def note(self, lease: int, was_killed: bool, was_busy: bool) -> None:
        """Say how a process on the lease's cards ended."""
        if was_killed and not self._is_virtual:
            self._killed_on.add(lease)
        if was_busy:
            self._busy.add(lease)

    def release(self, lease: int) -> None:
        if lease in self._busy or lease in self._killed_on:
            self._resting.append(self._background.spawn(self._rest_and_release(lease)))
        else:
            self._leases.release(lease)

    def cancel(self) -> None:
        """The leases then end with the run."""
        while self._resting:
            self._resting.pop().cancel()

    async def _rest_and_release(self, lease: int) -> None:
        if lease in self._busy:
            await asyncio.sleep(VIRTUAL_BUSY_REST_S if self._is_virtual else BUSY_REST_S)
        if lease in self._killed_on:
            await self._snapshots.wait_for_memory(self._leases[lease].cards)
        self._leases.release(lease)
