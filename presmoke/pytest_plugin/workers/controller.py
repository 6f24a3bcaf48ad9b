"""The plugin in the process that the user started. It takes the place of xdist's session."""

import asyncio
from collections.abc import Generator
from typing import Any

import pytest

from presmoke.ascend.variables import device_variables
from presmoke.model.card import listing, name_cards
from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.options import as_usage_errors, in_pytest_terms, shared_flags
from presmoke.pytest_plugin.reports import Publisher, end_as_asked
from presmoke.pytest_plugin.workers.dispatcher import Limits
from presmoke.pytest_plugin.workers.machine import discover_machine
from presmoke.pytest_plugin.workers.session import Session
from presmoke.report.summaries import VIRTUAL_NOTE


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        """Call it before any conftest.py is loaded."""
        options = config.known_args_namespace
        _check_options(options)
        count, sharing = options.presmoke_cards_per_worker, options.presmoke_workers_per_card
        with as_usage_errors():
            flags = {**shared_flags(options), "npu_slots": sharing}
            self._machine = discover_machine(config, flags)
        self._cards = cards = self._machine.found.pool.usable
        if not 1 <= count <= len(cards):
            raise pytest.UsageError(
                f"--npu-cards-per-worker {count} is not from 1 to {len(cards)}: "
                f"this run can use {name_cards(card.id for card in cards)}"
            )
        self._limits = Limits(len(cards) // count * sharing, count, sharing)
        # This process loads conftest.py too. Like a stage without a lease, it sees usable cards.
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in device_variables(cards[:count]).items():
            patch.setenv(name, value)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        asked, most = config.option.numprocesses or 1, self._limits.workers
        workers = most if asked in ("auto", "logical") else min(asked, most)
        config.option.numprocesses = min(workers, config.option.maxprocesses or most)
        self._limits = self._limits._replace(workers=config.option.numprocesses)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # Cards that are left out count: a test that misses them must fail, and not be skipped.
        pool_size = sum(not card.spare for card in self._machine.info.cards)
        internals.unregister_xdist_session(config, _Distributed(pool_size))
        self._publisher = Publisher(config)
        if self._cards[0].virtual:
            self._publisher.remarks.append(VIRTUAL_NOTE)

    def pytest_report_header(self) -> list[str]:
        chips = listing(dict.fromkeys(card.name for card in self._cards if card.name))
        kind = "virtual" if self._cards[0].virtual else chips
        cards = name_cards(card.id for card in self._cards) + (f" ({kind})" if kind else "")
        limit, count, _ = self._limits
        workers = f"{limit} {'worker' if limit == 1 else 'workers'}"
        each = f" with {count} cards each" if count > 1 else ""
        warnings = map(in_pytest_terms, self._machine.found.pool.warnings)
        return [f"npu: {cards}, {workers}{each}", *(f"npu: warning: {w}" for w in warnings)]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        internals.fixture_teardown(session)  # Refuse here what the workers would fail on.
        keepers = self._machine.keepers
        try:
            with as_usage_errors():
                asyncio.run(Session(session, self._machine, self._limits, self._publisher).run())
        finally:
            keepers.stop_all(at_once=False)  # After an error, some are still at work.
            keepers.close()
        end_as_asked(session)
        return True


class _Distributed:
    def __init__(self, pool_size: int) -> None:
        self._pool_size = pool_size

    def pytest_collection(self) -> bool:
        """Only the workers collect."""
        return True

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(npu_dist=node.config.option.dist, npu_pool_size=self._pool_size)


def _check_options(options: Any) -> None:
    if not hasattr(options, "numprocesses"):
        raise pytest.UsageError("--npu needs pytest-xdist, which is not loaded")
    if (sharing := options.presmoke_workers_per_card) < 1:
        raise pytest.UsageError(f"--npu-workers-per-card {sharing} is not a number from 1 up")
    if sharing > 1 and options.presmoke_cards_per_worker > 1:
        raise pytest.UsageError(
            "--npu-workers-per-card does not go with --npu-cards-per-worker: "
            "collectives do not share their cards"
        )
    in_this_process = "a hung process cannot retry itself, so tests run in workers"
    refusals = {
        "-n 0": (options.numprocesses == 0, in_this_process),
        "--pdb": (options.usepdb or options.trace, in_this_process),
        "--dist each": (options.dist == "each", "a test that is tied to a card cannot be retried"),
        "--tx": (options.tx, "workers run on this host, one to a lease"),
        "--looponfail": (options.looponfail, "it would keep the cards between runs"),
    }
    for flag, (is_given, reason) in refusals.items():
        if is_given:
            raise pytest.UsageError(f"--npu does not go with {flag}: {reason}")
