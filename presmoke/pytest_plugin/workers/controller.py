"""The plugin in the process that the user started. It takes the place of xdist's session."""

import asyncio
import gc
import os
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from presmoke.accel.backends import HARDWARE
from presmoke.model.card import listing, name_cards
from presmoke.model.layout import REPORTS_DIR
from presmoke.pytest_plugin import internals
from presmoke.pytest_plugin.options import as_usage_errors, shared_flags
from presmoke.pytest_plugin.reports import Publisher, end_as_asked
from presmoke.pytest_plugin.workers.dispatcher import DispatchLimits
from presmoke.pytest_plugin.workers.machine import discover_machine
from presmoke.pytest_plugin.workers.session import Session
from presmoke.pytest_plugin.workers.verdict import Verdict
from presmoke.record.directory import withdraw_verdict

OBJECTS_BETWEEN_COLLECTIONS = 100_000


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        """Call it before any conftest.py is loaded."""
        # No test runs in this process, and nearly all that it makes lives until its end.
        config.add_cleanup(partial(gc.set_threshold, *gc.get_threshold()))
        config.add_cleanup(gc.unfreeze)
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        options = config.known_args_namespace
        self._verdict: Verdict | None = None
        self._out = Path(os.path.abspath(options.presmoke_out)) if options.presmoke_out else None
        if self._out:
            withdraw_verdict(self._out)  # In case this session does not get as far as its start.
        _check_options(options)
        count, sharing = options.presmoke_cards_per_worker, options.presmoke_workers_per_card
        with as_usage_errors():
            flags = {**shared_flags(options), "npu_slots": sharing}
            self._machine = discover_machine(config, flags)
            if (settings := self._machine.settings).upload or settings.otlp_endpoint:
                from presmoke.run.finish import check_destinations

                check_destinations(settings, os.environ)
        self._cards = cards = self._machine.found.pool.usable
        if not 1 <= count <= len(cards):
            raise pytest.UsageError(
                f"--npu-cards-per-worker {count} is not from 1 to {len(cards)}: "
                f"this run can use {name_cards(card.id for card in cards)}"
            )
        self._limits = DispatchLimits(len(cards) // count * sharing, count, sharing)
        # This process loads conftest.py too. Like a stage without a lease, it sees usable cards.
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in HARDWARE.device_variables(cards[:count]).items():
            patch.setenv(name, value)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, int, int]:
        asked, most = config.option.numprocesses or 1, self._limits.workers
        workers = most if asked in ("auto", "logical") else min(asked, most)
        config.option.numprocesses = min(workers, config.option.maxprocesses or most)
        self._limits = self._limits._replace(workers=config.option.numprocesses)
        try:
            status = yield
        except BaseException as error:
            if self._verdict:
                is_usage_error = isinstance(error, pytest.UsageError)
                self._verdict.finish(int(pytest.ExitCode.USAGE_ERROR) if is_usage_error else 1)
            raise
        return self._verdict.finish(int(status)) if self._verdict else status

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # Cards that are left out count: a test that misses them must fail, and not be skipped.
        pool_size = sum(not card.spare for card in self._machine.info.cards)
        # In a stage, that stage's own limit holds, and it may be the longer one.
        timeout = None if self._machine.is_in_a_stage else self._machine.settings.timeout
        internals.unregister_xdist_session(config, _Distributed(pool_size, timeout))
        self._publisher = Publisher(config)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._verdict = Verdict(session, self._machine, self._publisher, self._out)
        session.config.pluginmanager.register(self._verdict)

    def pytest_report_header(self) -> str:
        chips = listing(dict.fromkeys(card.name for card in self._cards if card.name))
        kind = "virtual" if self._cards[0].virtual else chips
        cards = name_cards(card.id for card in self._cards) + (f" ({kind})" if kind else "")
        limit, count, _ = self._limits
        workers = f"{limit} {'worker' if limit == 1 else 'workers'}"
        each = f" with {count} cards each" if count > 1 else ""
        return f"npu: {cards}, {workers}{each}"

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        verdict, keepers = self._verdict, self._machine.keepers
        assert verdict is not None
        try:
            internals.fixture_teardown(session)  # Refuse here what the workers would fail on.
            tests = Session(session, self._machine, self._limits, self._publisher, verdict.log)
            with as_usage_errors():
                asyncio.run(tests.run(while_workers_start=verdict.warm_up))
        except BaseException as error:
            verdict.log.stop(str(error) or type(error).__name__)
            raise
        finally:
            keepers.stop_all(at_once=False)  # After an error, some are still at work.
            keepers.close()
            verdict.conclude()
            gc.freeze()  # pytest collects several times as it ends.
        end_as_asked(session)
        return True


class _Distributed:
    def __init__(self, pool_size: int, timeout: float | None) -> None:
        # What workers need of the hardware is sent, since they start faster without its modules.
        self._given = {
            "npu_archs": list(HARDWARE.archs),
            "npu_visible_variable": HARDWARE.variables.visible_cards,
            "npu_pool_size": pool_size,
            "npu_timeout": timeout,
            "npu_reports_dir": REPORTS_DIR,
        }

    def pytest_collection(self) -> bool:
        """Only the workers collect."""
        return True

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput.update(self._given, npu_dist=node.config.option.dist)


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
    loops = getattr(options, "looponfail", False)  # It is a plugin of its own.
    refusals = {
        "-n 0": (options.numprocesses == 0, in_this_process),
        "--pdb": (options.usepdb or options.trace, in_this_process),
        "--dist each": (options.dist == "each", "a test that is tied to a card cannot be retried"),
        "--tx": (options.tx, "workers run on this host, one to a lease"),
        "--looponfail": (loops, "it would keep the cards between runs"),
    }
    for flag, (is_given, reason) in refusals.items():
        if is_given:
            raise pytest.UsageError(f"--npu does not go with {flag}: {reason}")
