"""Look at the cards with npu-smi while the run goes on."""

import asyncio
import os
import time
from collections.abc import Callable

from presmoke.accel.ascend.npu_smi import error_line, explain_error
from presmoke.cards.memory import CardMemory
from presmoke.cards.survey import NpuSmi, Survey, cards_in
from presmoke.model.card import Card
from presmoke.model.events import CardSample, Sampled, SnapshotTaken, Warned
from presmoke.model.messages import Reply

MAX_SNAPSHOT_CHARS = 2**16
# Over less than this, the kernel's CPU counters say nothing.
SHORTEST_PAUSE_S = 0.1


class Monitor:
    def __init__(
        self, host: str, before: Survey, npu_smi: NpuSmi, deliver: Callable[[Reply], None]
    ) -> None:
        self._host = host
        self._npu_smi = npu_smi
        self._before = before
        self._deliver = deliver
        self._one_at_a_time = asyncio.Lock()
        self._wanted: set[str] = set()
        self._has_warned = before.error is not None
        self.memory = CardMemory(before.cards, self.read_cards, before.from_npu_smi)

    def report_survey(self) -> None:
        """Record the snapshot from before the run."""
        before = self._before
        self._publish("before", before.text, before.cards if before.from_npu_smi else ())

    async def take(self, occasion: str) -> None:
        """Record npu-smi's output. Waiting requests for one occasion share one snapshot."""
        if occasion in self._wanted or (self._npu_smi.program is None and occasion != "after"):
            return
        self._wanted.add(occasion)
        async with self._one_at_a_time:
            self._wanted.discard(occasion)
            text = await self._info()
        self._publish(occasion, text, cards_in(text, self._before.cards))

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
            return cards_in(await self._info(), self._before.cards)

    async def _info(self) -> str:
        if self._npu_smi.program is None or self._npu_smi.hung:
            return self._npu_smi.info()
        text = await asyncio.to_thread(self._npu_smi.info)
        if not self._has_warned and not cards_in(text, self._before.cards):
            self._has_warned = True
            self._deliver(Warned(message=f"npu-smi: {explain_error(error_line(text))}"))
        return text

    def _publish(self, occasion: str, text: str, cards: tuple[Card, ...]) -> None:
        text = text[:MAX_SNAPSHOT_CHARS]
        self._deliver(SnapshotTaken(host=self._host, occasion=occasion, text=text, cards=cards))
