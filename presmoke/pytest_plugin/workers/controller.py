"""The plugin in the process that the user started. It takes the place of xdist's session."""

import asyncio
import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from presmoke.cards.leases import device_variables
from presmoke.host.discover_host import discover_host
from presmoke.keeper.client import Keepers
from presmoke.model.card import listing, name_cards
from presmoke.pytest_plugin.options import (
    as_usage_errors,
    in_pytest_terms,
    project_settings,
    shared_flags,
)
from presmoke.pytest_plugin.reports import Publisher, end_as_asked
from presmoke.pytest_plugin.workers.session import Session
from presmoke.report.summaries import VIRTUAL_NOTE


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        """Call it before any conftest.py is loaded."""
        options = config.known_args_namespace
        _check_options(options)
        self._count: int = options.presmoke_cards_per_worker
        self._keepers = Keepers()
        config.add_cleanup(self._keepers.close)
        with as_usage_errors():
            flags = {**shared_flags(options), "npu_slots": 1}
            self._settings = project_settings(flags, config.rootpath)
            self._found = discover_host(self._keepers, self._settings, os.environ, True)
        self._cards = self._found.pool.usable
        ids = [card.id for card in self._cards]
        if not 1 <= self._count <= len(ids):
            raise pytest.UsageError(
                f"--npu-cards-per-worker {self._count} is not from 1 to {len(ids)}: "
                f"this run can use {name_cards(ids)}"
            )
        # This process loads conftest.py too. Like a stage without a lease, it sees usable cards.
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in device_variables(ids[: self._count]).items():
            patch.setenv(name, value)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        asked, most = config.option.numprocesses or 1, len(self._cards) // self._count
        workers = most if asked in ("auto", "logical") else min(asked, most)
        self._limit = config.option.numprocesses = min(workers, config.option.maxprocesses or most)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        plugins = config.pluginmanager
        for name in ("dsession", "terminaldistreporter"):
            plugins.unregister(name=name)
        # Plugins such as pytest-cov know a distributed session by this name.
        plugins.register(_Distributed(), "dsession")
        self._publisher = Publisher(config)
        if self._cards[0].virtual:
            self._publisher.remarks.append(VIRTUAL_NOTE)

    def pytest_report_header(self) -> list[str]:
        chips = listing(dict.fromkeys(card.name for card in self._cards if card.name))
        kind = "virtual" if self._cards[0].virtual else chips
        cards = name_cards(card.id for card in self._cards) + (f" ({kind})" if kind else "")
        workers = f"{self._limit} {'worker' if self._limit == 1 else 'workers'}"
        each = f" with {self._count} cards each" if self._count > 1 else ""
        warnings = [f"npu: warning: {in_pytest_terms(w)}" for w in self._found.pool.warnings]
        return [f"npu: {cards}, {workers}{each}", *warnings]

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        run = Session(session, self._settings, self._found, self._publisher)
        try:
            with as_usage_errors():
                asyncio.run(run.run(self._keepers, _scratch_directory(session.config), self._limit))
        finally:
            self._keepers.stop_all(at_once=False)  # After an error, some are still at work.
            self._keepers.close()
        end_as_asked(session)
        return True


class _Distributed:
    def pytest_collection(self) -> bool:
        """Only the workers collect."""
        return True

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["npu_dist"] = node.config.option.dist


def _check_options(options: Any) -> None:
    if not hasattr(options, "numprocesses"):
        raise pytest.UsageError("--npu needs pytest-xdist, which is not loaded")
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


def _scratch_directory(config: pytest.Config) -> Path:
    """Beside those of `tmp_path`, where pytest keeps the last few runs and removes older ones."""
    factory = getattr(config, "_tmp_path_factory", None)
    return Path(factory.mktemp("npu") if factory else tempfile.mkdtemp(prefix="pytest-npu-"))
