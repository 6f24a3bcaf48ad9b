"""Lease cards for the session, and start a worker on each lease."""

import asyncio
import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pytest
from xdist.workermanage import NodeManager  # type: ignore[import-untyped]

from presmoke.ascend.chips import arch_of_chip
from presmoke.cards.leases import device_variables
from presmoke.host.discover_host import Inspection
from presmoke.host.leases import Leases
from presmoke.host.snapshots import Snapshots
from presmoke.host.stage_env import RUNTIME_LOG_PATH
from presmoke.keeper.client import Keepers
from presmoke.model.messages import Granted, Reply, RequestCards
from presmoke.pytest_plugin.lease import LEASE_VARIABLE, NpuLease
from presmoke.pytest_plugin.workers.outcomes import HOST
from presmoke.pytest_plugin.workers.worker import RUNTIME_LOGS, Owner, Worker
from presmoke.settings.table import Settings


class WorkerPool:
    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        found: Inspection,
        keepers: Keepers,
        directory: Path,
        deliver: Callable[[Reply], None],
    ) -> None:
        self._settings = settings
        self._found = found
        self._keepers = keepers
        self._directory = directory
        self._deliver = deliver
        self._count: int = config.option.presmoke_cards_per_worker
        self._cards = {card.id: card for card in found.pool.cards if not card.excluded}
        self._manager = NodeManager(config)
        self._numbers = itertools.count()
        self._lease_ids = itertools.count(1)
        self._requests: dict[str, RequestCards] = {}
        self._lease_of: dict[Worker, int] = {}
        self._coolings: set[asyncio.Task[None]] = set()
        self.leases = Leases(HOST, settings, list(self._cards.values()), found.environ)
        self.leases.deliver = deliver
        self.workers: list[Worker] = []
        config.hook.pytest_xdist_setupnodes(config=config, specs=self._manager.specs)

    def ask_for(self, wishes: Mapping[str, Sequence[int]]) -> None:
        """Keep one request standing for each wish, and no other."""
        for label, request in list(self._requests.items()):
            if set().union(*request.choices) != set(wishes.get(label, ())):
                self.leases.release(self._requests.pop(label).lease)
        for label, candidates in wishes.items():
            if label not in self._requests:
                lease, why = next(self._lease_ids), f"pytest, for {label}"
                choices = tuple(itertools.combinations(candidates, self._count))
                self._requests[label] = RequestCards(HOST, lease, choices, why)
                self.leases.request_cards(self._requests[label])

    def take_up(self, grant: Granted, wishes: Mapping[str, Sequence[int]], owner: Owner) -> None:
        """Start a worker, unless the wish has passed since it was made."""
        label = next((k for k, r in self._requests.items() if r.lease == grant.lease), None)
        if label is None:
            return
        del self._requests[label]
        if not set(grant.cards) <= set(wishes.get(label, ())):
            self.leases.release(grant.lease)
            return
        worker = Worker(f"gw{next(self._numbers)}", grant.cards, owner, self._manager)
        directory = self._directory / worker.name
        (directory / RUNTIME_LOGS).mkdir(parents=True)
        lease = self.leases[grant.lease]
        environ = self._environment(grant.cards, lease.base_port, directory)
        limit = self._settings.build_timeout
        worker.start(self._keepers, directory, environ, lease.descriptors, limit)
        self._lease_of[worker] = grant.lease
        self.workers.append(worker)

    def let_go(self, worker: Worker, was_killed: bool) -> None:
        self.workers.remove(worker)
        lease = self._lease_of.pop(worker)
        if was_killed and self._found.survey.has_driver and not self.describe(worker.cards).virtual:
            self._coolings.add(asyncio.create_task(self._release_when_cool(lease, worker.cards)))
        else:
            self.leases.release(lease)

    async def cool_down(self) -> None:
        await asyncio.gather(*self._coolings)

    def describe(self, cards: tuple[int, ...]) -> NpuLease:
        card = self._cards[cards[0]]
        arch = arch_of_chip(card.name) or self._settings.arch
        return NpuLease(cards, arch, card.name, card.virtual)

    async def _release_when_cool(self, lease: int, cards: Sequence[int]) -> None:
        found = self._found
        await Snapshots(HOST, found.npu_smi, found.survey, self._deliver).wait_for_memory(cards)
        self.leases.release(lease)

    def _environment(
        self, cards: tuple[int, ...], base_port: int | None, directory: Path
    ) -> dict[str, str]:
        defaults = {RUNTIME_LOG_PATH: directory / RUNTIME_LOGS, "HCCL_IF_BASE_PORT": base_port}
        return {
            **os.environ,
            **{name: str(v) for name, v in defaults.items() if v and not os.environ.get(name)},
            **device_variables(cards),
            LEASE_VARIABLE: json.dumps(self.describe(cards)),
        }
