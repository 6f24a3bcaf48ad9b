"""The plugin that runs the gate once on the selected items, and reports what it records."""

import argparse
import json
import shlex
import tempfile
from collections.abc import Generator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NoReturn

import pytest

from presmoke.model.case import CaseKey
from presmoke.model.events import CaseFinished, Event, Waiting
from presmoke.model.outcome import Status
from presmoke.pytest_plugin.cases.collection import CaseCollector, CaseItem
from presmoke.pytest_plugin.cases.gate import GateProcess
from presmoke.pytest_plugin.cases.results import describe_failure, reports_of
from presmoke.pytest_plugin.options import (
    as_usage_errors,
    in_pytest_terms,
    project_settings,
    shared_flags,
)
from presmoke.pytest_plugin.reports import Publisher, end_as_asked, not_run
from presmoke.pytest_plugin.signals import redirecting_signals
from presmoke.record.directory import fresh_path
from presmoke.record.run import CaseResult, RunRecord
from presmoke.run.selection import select_cases
from presmoke.settings.flags import add_flags
from presmoke.util.interrupts import Interrupted

_COULD_NOT_START = 2


class CaseRunner:
    def __init__(self, config: pytest.Config) -> None:
        options = config.known_args_namespace
        self._arguments = _split(options.presmoke_args)
        self._arguments += [f"--{name}={value}" for name, value in shared_flags(options).items()]
        paths = [config.invocation_params.dir / a.partition("::")[0] for a in options.file_or_dir]
        inside = next((path for path in paths if path.exists()), config.invocation_params.dir)
        with as_usage_errors():
            self._settings = project_settings(_parse(self._arguments), inside.resolve())
            self._cases = [c for c in select_cases(self._settings).cases if not c.is_setup]
            self._collection = CaseCollector(self._settings, self._cases)
        config.pluginmanager.register(self._collection)
        self._reported: dict[CaseKey, Status] = {}
        self._interruption: str | None = None
        self._is_red = False

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, int, int]:
        config.option.numprocesses = 0  # The gate is parallel by itself.
        status = yield
        return status or int(self._is_red)  # Whatever another plugin made of it.

    def pytest_configure(self, config: pytest.Config) -> None:
        self._publisher = Publisher(config)

    def pytest_report_header(self) -> str:
        settings = self._settings
        return (
            f"presmoke: {settings.project_root}, {settings.arch}, {','.join(settings.modes)} mode"
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """Ordinary tests run after the cases. pytest's own loop deals with collection errors."""
        options = session.config.option
        if options.collectonly or (
            session.testsfailed and not options.continue_on_collection_errors
        ):
            return None
        self._session = session
        self._waiting = {i.case.key: i for i in session.items if isinstance(i, CaseItem)}
        if self._waiting:
            with tempfile.TemporaryDirectory(prefix="presmoke-") as scratch:
                self._run_gate(Path(scratch))
            end_as_asked(session)
        others = [item for item in session.items if not isinstance(item, CaseItem)]
        for item, following in zip_longest(others, others[1:]):
            session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            end_as_asked(session)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """Outcomes pass through this hook because the test panels of IDEs listen to it."""
        if not isinstance(item, CaseItem):
            return None
        result, record = self._latest
        cards = result.deciding.cards if result.deciding else ()
        story = result.evidence if len(result.attempts) > 1 else ""
        self._publisher.publish(reports_of(item, result, record), cards, story, result.flaky)
        return True

    def _run_gate(self, scratch: Path) -> None:
        settings = self._settings
        arguments = [*self._arguments, f"--project-root={settings.project_root}"]
        if len(self._waiting) < len(self._cases):
            rows = [{"example": key.id, "mode": key.mode} for key in self._waiting]
            (scratch / "cases.json").write_text(json.dumps(rows))
            arguments.append(f"--cases-from={scratch / 'cases.json'}")
        if maxfail := self._session.config.option.maxfail:
            arguments.append(f"--max-failures={maxfail}")
        run_dir = settings.out or fresh_path(settings.project_root, settings.arch)
        gate = GateProcess(arguments, run_dir, scratch / "console")
        try:
            with redirecting_signals(lambda number: self._interrupt(gate, number)):
                for event in gate.follow():
                    self._handle(event, gate)
        finally:
            gate.stop()
        self._conclude(gate)

    def _interrupt(self, gate: GateProcess, number: int) -> None:
        self._interruption = str(Interrupted(number))
        gate.process.send_signal(number)

    def _handle(self, event: Event, gate: GateProcess) -> None:
        assert gate.builder is not None
        match event:
            case CaseFinished():
                gate.builder.evidence.assign_blame(result := gate.builder.results[event.key])
                self._report(result, gate.builder.record)
            case Waiting():
                self._publisher.say(f"waiting for {event.resource}, held by {event.holder}")
        if self._session.shouldstop and not self._interruption:  # Such as --stepwise.
            self._interruption = str(self._session.shouldstop)
            gate.process.terminate()

    def _report(self, result: CaseResult, record: RunRecord) -> None:
        """A prerequisite that pytest did not select shows only when it fails."""
        key = result.case.key
        item = self._waiting.pop(key, None)
        if item is None and result.status is Status.FAIL and key not in self._reported:
            item = self._collection.items.get(key)
            self._session.testscollected += item is not None
        if item is not None:
            self._reported[key] = result.status
            self._latest = result, record
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)

    def _conclude(self, gate: GateProcess) -> None:
        session, code = self._session, gate.process.returncode
        self._is_red = code != 0
        if gate.builder is None and not self._interruption:
            words = in_pytest_terms(gate.output_tail).removesuffix("execute samples failed").strip()
            self._publisher.fail_run(session, f"the gate did not start (exit code {code})\n{words}")
            if code == _COULD_NOT_START:
                raise pytest.UsageError(words.removeprefix("error: "))
            return
        problems = self._report_the_rest(gate.builder.finish()) if gate.builder else []
        if code and not problems and not session.testsfailed:
            problems.append(f"the gate ended with exit code {code}\n{gate.output_tail}")
        if problems:
            self._publisher.fail_run(session, "\n\n".join(problems))
        if self._interruption:
            session.shouldstop = self._interruption

    def _report_the_rest(self, record: RunRecord) -> list[str]:
        """Report what the gate left open. Returns why it is red, beyond what items show."""
        self._publisher.sum_up(record)
        if self._session.shouldfail:
            return []
        for result in record.failures:
            self._report(result, record)
        if not self._interruption:
            reason = "; ".join(record.problems) or "the gate did not select it"
            for item in self._waiting.values():
                self._publisher.publish(not_run(item.nodeid, item.location, reason))
        unseen = [r for r in record.failures if self._reported.get(r.case.key) is not Status.FAIL]
        return [
            *(["; ".join(record.problems)] if record.problems else []),
            *(f"{r.case.label} failed: {describe_failure(r, record)}" for r in unseen),
        ]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise pytest.UsageError(f"--presmoke-args: {message}")


def _split(texts: Sequence[str] | None) -> list[str]:
    try:
        return [word for text in texts or () for word in shlex.split(text)]
    except ValueError as error:
        raise pytest.UsageError(f"--presmoke-args: {error}") from None


def _parse(arguments: Sequence[str]) -> dict[str, object]:
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_flags(parser)
    flags = vars(parser.parse_args(arguments))
    for name in ("resume", "shard", "rerun_failed"):
        if flags[name] is not None:
            parser.error(f"--{name.replace('_', '-')} is for the gate alone, since pytest selects")
    return flags
