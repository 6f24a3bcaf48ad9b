"""The hosts of a run, as the gate sees them."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Protocol

from presmoke.host.host import Host, RunContext
from presmoke.host.run_lock import run_lock
from presmoke.keeper.client import Keepers
from presmoke.model.card import HostInfo
from presmoke.model.case import Case
from presmoke.model.messages import Order, Reply
from presmoke.settings.table import Settings


class Fleet(Protocol):
    """The methods of Host, over one or more of them. Orders to one host keep their order."""

    def open(self, cases: Sequence[Case]) -> list[HostInfo]: ...
    def begin(self, context: RunContext, deliver: Callable[[Reply], None]) -> None: ...
    def send(self, order: Order) -> None: ...
    async def drain(self, last_snapshot: bool) -> None: ...
    def close(self) -> None: ...


class ThisMachine:
    """A fleet of one, inside the orchestrator's process."""

    def __init__(self, settings: Settings, environ: Mapping[str, str], keepers: Keepers) -> None:
        self._keepers = keepers
        self._run_lock = run_lock(settings.run_lock_path)
        self._exits = ExitStack()
        self._host = Host(socket.gethostname(), settings, environ, keepers)

    def open(self, cases: Sequence[Case]) -> list[HostInfo]:
        # The run lock goes last, when no process of the run is left.
        self._exits.enter_context(self._run_lock)
        self._exits.callback(self._keepers.close)
        self._exits.callback(self._host.close)
        self._keepers.adopt_orphans()
        return [self._host.open(cases)]

    def begin(self, context: RunContext, deliver: Callable[[Reply], None]) -> None:
        self._host.begin(context, deliver)

    def send(self, order: Order) -> None:
        self._host.send(order)

    async def drain(self, last_snapshot: bool) -> None:
        await self._host.drain(last_snapshot)

    def close(self) -> None:
        self._exits.close()
