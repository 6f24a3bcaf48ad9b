"""Lease cards for the session, and start a worker or the probe on each lease."""

import itertools
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import pytest

from presmoke.accel.backends import HARDWARE
from presmoke.blame.judge import Choices
from presmoke.cards.desk import Lease
from presmoke.cards.service import CardService
from presmoke.keeper.jobs import Jobs
from presmoke.model.messages import Granted, Reply, RequestCards, RunProbe
from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.lease import LEASE_VARIABLE, NpuLease
from presmoke.pytest_plugin.workers.dispatcher import LeaseUse
from presmoke.pytest_plugin.workers.machine import Machine
from presmoke.pytest_plugin.workers.worker_state import Owner, Worker
from presmoke.record.run import RunRecord


class WorkerPool:
    def __init__(
        self,
        config: pytest.Config,
        machine: Machine,
        record: RunRecord,
        deliver: Callable[[Reply], None],
    ) -> None:
        settings, found, host = machine.settings, machine.found, machine.info.name
        self._machine = machine
        self._directory: Path = internals.scratch_directory(config, "npu")
        self._run_id = record.start.run_id
        self._cards = {card.id: card for card in found.pool.cards if not card.excluded}
        self._manager = internals.NodeManager(config)
        self._numbers = itertools.count()
        self._lease_ids = itertools.count(1)
        self._requests: dict[LeaseUse, RequestCards] = {}
        self._lease_of: dict[Worker, Lease] = {}
        self._run_dir = record.directory
        self._jobs = Jobs(machine.keepers)
        self.leases = CardService(host, settings, found, self._jobs)
        self.leases.begin(deliver)
        self.memory = self.leases.monitor.memory
        self.workers: list[Worker] = []
        self.probing: set[int] = set()
        """The cards with a probe whose CardChecked the session has yet to handle."""
        config.hook.pytest_xdist_setupnodes(config=config, specs=self._manager.specs)

    def ask_for(self, needs: Mapping[LeaseUse, Choices]) -> None:
        """Keep one request standing for each need, and no other."""
        for need, request in list(self._requests.items()):
            if set(request.choices) != set(needs.get(need, ())):
                self.leases.release(self._requests.pop(need).lease)
        for need, choices in needs.items():
            if need not in self._requests:
                host, lease = self._machine.info.name, next(self._lease_ids)
                self._requests[need] = RequestCards(host, lease, choices, "pytest")
                self.leases.request_cards(self._requests[need])

    def take_up(self, grant: Granted, needs: Mapping[LeaseUse, Choices], owner: Owner) -> None:
        """Use the lease, unless the need has passed since it was asked for."""
        need = next((n for n, r in self._requests.items() if r.lease == grant.lease), None)
        if need is None:
            return
        del self._requests[need]
        if grant.cards not in needs.get(need, ()):
            self.leases.release(grant.lease)
        elif need.purpose is None:
            self.probing.update(grant.cards)
            order = RunProbe(self._machine.info.name, grant.cards[0], grant.lease)
            self.leases.start_probe(order, self._run_dir, ends_lease=True)
        else:
            self._start_worker(grant, owner)

    def let_go(self, worker: Worker, was_killed: bool) -> None:
        self.workers.remove(worker)
        lease = self._lease_of.pop(worker)
        # The memory of a shared card never falls to what it was.
        is_shared = any(other.cards == worker.cards for other in self.workers)
        lease.note_ending(was_killed and not is_shared, worker.found_cards_busy)
        self.leases.release(lease.id)

    async def drain(self) -> None:
        """Once no worker is left: end the probes, and let real cards have their rest."""
        self._jobs.abort(at_once=False)
        await self.leases.drain()

    def _start_worker(self, grant: Granted, owner: Owner) -> None:
        worker = Worker(f"gw{next(self._numbers)}", grant.cards, owner, self._manager)
        directory = self._directory / worker.name
        directory.mkdir()
        # Each worker has logs of its own, so that an error code in them belongs to one test.
        if chosen := os.environ.get(HARDWARE.variables.log_path):
            logs = Path(chosen, f"{self._run_id}-{worker.name}").absolute()
        else:
            logs = directory / "runtime_logs"
        with suppress(OSError):
            logs.mkdir(parents=True)
        lease, machine = self.leases[grant.lease], self._machine
        environ, limit = self._environment(lease, logs), machine.settings.build_timeout
        worker.start(machine.keepers, directory, environ, lease.descriptors, limit)
        self._lease_of[worker] = lease
        self.workers.append(worker)

    def _environment(self, lease: Lease, runtime_logs: Path) -> dict[str, str]:
        machine, cards = self._machine, [self._cards[card] for card in lease.cards]
        arch = HARDWARE.arch_of(cards[0].name) or machine.settings.arch
        described = NpuLease(lease.cards, arch, cards[0].name, cards[0].virtual)
        # A case's ports are enough for only one worker.
        shares_a_case = machine.is_in_a_case and len(self._manager.specs) > 1
        return {
            **os.environ,
            **{
                name: value
                for name, value in lease.port_variables.items()
                if shares_a_case or not os.environ.get(name)
            },
            HARDWARE.variables.log_path: str(runtime_logs),
            **self.leases.device_variables(lease),
            LEASE_VARIABLE: json.dumps(described),
        }
