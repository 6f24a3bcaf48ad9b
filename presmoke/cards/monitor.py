"""Look at the cards with npu-smi while the run goes on."""

import asyncio
import os
import time
from collections.abc import Callable

from presmoke.accel.base import Survey
from presmoke.cards.desk import Lease
from presmoke.cards.memory import CardMemory
from presmoke.cards.pool import Inventory
from presmoke.model.card import Card
from presmoke.model.events import CardSample, Sampled, SnapshotTaken, Warned
from presmoke.model.messages import Reply

MAX_SNAPSHOT_CHARS = 2**16
# Over less than this, the kernel's CPU counters say nothing.
SHORTEST_PAUSE_S = 0.1


class Monitor:
    def __init__(self, host: str, found: Inventory, deliver: Callable[[Reply], None]) -> None:
        self._host = host
        self._backend = found.pool.backend
        self._tool = found.survey.tool
        self._before = before = found.survey
        self._deliver = deliver
        self._one_at_a_time = asyncio.Lock()
        self._wanted: set[str] = set()
        self._has_warned = before.error is not None
        self.memory = CardMemory(before.cards, self.read_cards, before.is_from_tool)

    def report_survey(self) -> None:
        """Record the snapshot from before the run."""
        before = self._before
        self._publish("before", before.text, before.cards if before.is_from_tool else ())

    async def rest(self, lease: Lease) -> None:
        """Wait out what `Lease.note_ending` has noted."""
        if lease.was_busy:
            await asyncio.sleep(self._backend.busy_rest_s)
        if lease.was_killed and self._backend.frees_memory_late:
            await self.memory.wait_until_freed(lease.cards)

    async def take(self, occasion: str) -> None:
        """Record npu-smi's output. Waiting requests for one occasion share one snapshot."""
        if occasion in self._wanted or (self._tool.program is None and occasion != "after"):
            return
        self._wanted.add(occasion)
        async with self._one_at_a_time:
            self._wanted.discard(occasion)
            now = await self._refresh()
        self._publish(occasion, now.text, now.cards)

    async def sample_every(self, interval: float) -> None:
        """Sample the load until cancelled. A slow npu-smi only makes the samples rarer."""
        import psutil

        psutil.cpu_percent()
        due = 0.0
        while True:
            await asyncio.sleep(max(SHORTEST_PAUSE_S, due - time.monotonic()))
            due = time.monotonic() + interval
            cards = tuple(
                CardSample(
                    id=card.id,
                    utilisation=card.utilisation,
                    memory_used_mb=card.memory_used_mb,
                    power_w=card.power_w,
                )
                for card in await self.read_cards()
            )
            load, cpu_percent = os.getloadavg()[0], psutil.cpu_percent()
            self._deliver(Sampled(host=self._host, load=load, cpu_percent=cpu_percent, cards=cards))

    async def read_cards(self) -> tuple[Card, ...]:
        async with self._one_at_a_time:
            return (await self._refresh()).cards

    async def _refresh(self) -> Survey:
        if self._tool.program is None or self._tool.hung:
            return self._backend.refresh(self._before)
        now = await asyncio.to_thread(self._backend.refresh, self._before)
        if now.warning and not self._has_warned:
            self._has_warned = True
            self._deliver(Warned(message=now.warning))
        return now

    def _publish(self, occasion: str, text: str, cards: tuple[Card, ...]) -> None:
        text = text[:MAX_SNAPSHOT_CHARS]
        self._deliver(SnapshotTaken(host=self._host, occasion=occasion, text=text, cards=cards))
