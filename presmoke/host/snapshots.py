"""Look at the cards with npu-smi while the run goes on."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence

from presmoke.accel.ascend.npu_smi import error_line, explain_error
from presmoke.cards.survey import NpuSmi, Survey, cards_in
from presmoke.model.card import Card
from presmoke.model.events import CardSample, Sampled, SnapshotTaken, Warned
from presmoke.model.messages import Reply

MAX_SNAPSHOT_CHARS = 2**16
# The driver frees the memory of a killed process a moment after the process is gone.
SHORTEST_COOLING_S = 1.5
LONGEST_COOLING_S = 10.0
MEMORY_SLACK_MB = 512
# An idle card holds about 3 GB, and a large one can keep 10 GB without a process.
IDLE_MEMORY_MB = 4096
IDLE_MEMORY_SHARE = 0.25
# Over less than this, the kernel's CPU counters say nothing.
SHORTEST_PAUSE_S = 0.1


class Snapshots:
    def __init__(
        self, host: str, npu_smi: NpuSmi, before: Survey, deliver: Callable[[Reply], None]
    ) -> None:
        self._host = host
        self._npu_smi = npu_smi
        self._before = before
        self._deliver = deliver
        self._one_at_a_time = asyncio.Lock()
        self._wanted: set[str] = set()
        self._has_warned = before.error is not None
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

    async def wait_for_memory(self, cards: Sequence[int]) -> None:
        """Wait until the cards hold no more than before the run, or that takes too long."""
        give_up = time.monotonic() + LONGEST_COOLING_S
        limits = {
            card.id: card.memory_used_mb + MEMORY_SLACK_MB
            for card in self._before.cards
            if card.id in cards and card.memory_used_mb is not None
        }
        await asyncio.sleep(SHORTEST_COOLING_S)
        while limits and time.monotonic() < give_up:
            now = {card.id: card.memory_used_mb or 0 for card in await self.read_cards()}
            if all(now.get(card_id, 0) <= limit for card_id, limit in limits.items()):
                return
            await asyncio.sleep(0.25)

    def was_full(self, cards: Sequence[int]) -> bool:
        """Whether one of them was full when the run began."""
        return any(card.is_full for card in self._before.cards if card.id in cards)

    async def filled_cards(self, cards: Sequence[int]) -> tuple[Card, ...]:
        """Those of `cards` that hold more memory than when idle, as npu-smi shows them now.

        Ask while they are leased and none of the run's processes is on them.
        """
        return tuple(c for c in await self.read_cards() if c.id in cards and self._is_filled(c))

    async def comes_free(self, cards: Sequence[int]) -> bool:
        """Wait for that, as the driver frees an ended process's memory late."""
        give_up = time.monotonic() + LONGEST_COOLING_S
        if any(self._is_filled(card) for card in self._before.cards if card.id in cards):
            return False
        while time.monotonic() < give_up:
            await asyncio.sleep(0.25)
            if not await self.filled_cards(cards):
                return True
        return False

    def _is_filled(self, card: Card) -> bool:
        limits = [max(IDLE_MEMORY_MB, IDLE_MEMORY_SHARE * (card.memory_total_mb or 0))]
        before = (each.memory_used_mb for each in self._before.cards if each.id == card.id)
        limits += (used + MEMORY_SLACK_MB for used in before if used is not None)
        return (card.memory_used_mb or 0) > min(limits)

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
