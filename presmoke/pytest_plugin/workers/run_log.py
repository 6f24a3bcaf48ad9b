"""Write a session to its run directory in the gate's own events, with each test as a case."""

import itertools
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

from presmoke.accel.codes import deciding_group, meanings_of
from presmoke.blame.result import CaseInfo, Result
from presmoke.keeper.secrets import mask_file, mask_text, secrets_in
from presmoke.model import events
from presmoke.model.card import HostInfo
from presmoke.model.case import CaseKey, Stage
from presmoke.model.layout import AttemptFiles
from presmoke.model.outcome import Ending, Purpose, Reason, Status
from presmoke.model.plan import PlannedCase
from presmoke.pytest_plugin.workers.attempt import WorkerAttempt, describe_reports, skip_reason
from presmoke.pytest_plugin.workers.catalog import CollectedTest
from presmoke.record.evidence import story
from presmoke.record.recorder import Recorder
from presmoke.record.run import CaseResult

MODE = "npu"
STEM_CHARS = 120
_UNUSUAL = re.compile(r"[^A-Za-z0-9_.+-]+")


class RunLog:
    """A test that `add_tests` was not given, such as the catalog's stand-in, leaves no trace."""

    def __init__(self, recorder: Recorder, host: HostInfo, log_limit: int) -> None:
        self._recorder = recorder
        self._host = host.name
        self._log_limit = log_limit
        self._cases: dict[CaseInfo, PlannedCase] = {}
        self._uses = Counter[str]()
        self._controls = itertools.count(1)
        self._secrets = secrets_in(os.environ)
        self.record = recorder.builder.record
        self.note(events.HostJoined(host=host.name, pid=host.pid, info=host))

    def note(self, event: events.Event) -> None:
        self._recorder.note_quietly(event)

    def stop(self, reason: str, signal: int | None = None, exit_code: int | None = None) -> None:
        """Make the session red, whatever its tests say."""
        reason = mask_text(reason, self._secrets)
        self.note(events.RunStopped(reason=reason, signal=signal, exit_code=exit_code))

    @property
    def error(self) -> str | None:
        """Why the journal cannot be written any more."""
        return self._recorder.journal.error

    def add_tests(self, tests: Iterable[tuple[CaseInfo, CollectedTest]]) -> None:
        added = {test: self._plan(c.nodeid, c.argument, c.tests_cards) for test, c in tests}
        if added:
            self._cases.update(added)
            self.note(events.CasesAdded(cases=tuple(added.values())))

    def add_collector(self, report: pytest.CollectReport, argument: str) -> None:
        """Record a module that failed or skipped itself at import as a case of its own."""
        case = self._plan(report.nodeid or ".", argument, tests_cards=True)
        self.note(events.CasesAdded(cases=(case,)))
        if report.skipped:
            self.note(
                Result(Status.SKIP, Reason.SKIPPED, skip_reason(report)).ending_case(case.key)
            )
            return
        result = Result(Status.FAIL, Reason.NONZERO_RC, attempt=1)
        self._start(case, 1, (), Purpose.FIRST)
        output = describe_reports(f"ERROR collecting {case.id}", [report])
        self._end(case, result, output, pytest.ExitCode.INTERRUPTED.value)
        self.note(result.ending_case(case.key))

    def begin(self, attempt: WorkerAttempt, purpose: Purpose) -> None:
        if attempt.checks is not None:
            self.note(events.ControlStarted(host=self._host, card=attempt.checks))
        elif case := self._cases.get(attempt.test):
            attempt.number = len(self._result_of(case).attempts) + 1
            self._start(case, attempt.number, attempt.cards, purpose)

    def finish(self, attempt: WorkerAttempt, result: Result) -> None:
        if (case := self._cases.get(attempt.test)) is None:
            return
        output = describe_reports(case.id, attempt.reports)
        if attempt.checks is not None:
            self._finish_control(case, attempt, attempt.checks, result, output)
            return
        result = result._replace(attempt=attempt.number)
        files = self._end(case, result, output, attempt.rc, attempt)
        if attempt.runtime_logs and result.status is Status.FAIL:
            self._keep_runtime_logs(case, attempt.number, attempt.runtime_logs, files)

    def conclude(self, test: CaseInfo, result: Result) -> None:
        """`result.attempt` is the journal's number of the deciding attempt."""
        if case := self._cases.get(test):
            self.note(result.ending_case(case.key))

    def key_of(self, test: CaseInfo) -> CaseKey:
        return self._cases[test].key

    def result(self, test: CaseInfo) -> CaseResult:
        return self._result_of(self._cases[test])

    def story(self, test: CaseInfo) -> str:
        return story(self.result(test).attempts, self.record)

    def _result_of(self, case: PlannedCase) -> CaseResult:
        return self._recorder.builder.results[case.key]

    def _plan(self, nodeid: str, argument: str, tests_cards: bool) -> PlannedCase:
        nodeid = mask_text(nodeid, self._secrets)
        self._uses[nodeid] += 1
        name = nodeid if self._uses[nodeid] == 1 else f"{nodeid} ({self._uses[nodeid]})"
        checksum = zlib.crc32(name.encode(errors="replace"))
        stem = f"{_UNUSUAL.sub('_', name)[-STEM_CHARS:]}-{checksum:08x}"
        argument = mask_text(argument, self._secrets)
        return PlannedCase(id=name, mode=MODE, stem=stem, tests_cards=tests_cards, node_id=argument)

    def _start(
        self, case: PlannedCase, number: int, cards: tuple[int, ...], purpose: Purpose
    ) -> None:
        self.note(
            events.StageStarted(
                case=case.id,
                mode=MODE,
                host=self._host,
                attempt=number,
                stage=Stage.RUN,
                cards=cards,
                purpose=purpose,
                command=f"pytest {case.node_id}",
            )
        )

    def _end(
        self,
        case: PlannedCase,
        result: Result,
        output: str,
        rc: int | None,
        attempt: WorkerAttempt | None = None,
    ) -> AttemptFiles:
        """Record the end of an attempt. A collector has no `attempt`."""
        assert result.attempt is not None
        cards, codes = (attempt.cards, attempt.codes) if attempt else ((), [])
        directory = self._recorder.builder.directories.name(case, result.attempt, self._host, cards)
        files = AttemptFiles(directory, case.file_name)
        ending = Ending.INTERRUPTED if result.kind is Reason.INTERRUPTED else Ending.EXITED
        has_hung = attempt is not None and attempt.cut_short_by is Reason.TIMEOUT
        self.note(
            events.StageFinished(
                case=case.id,
                mode=MODE,
                host=self._host,
                attempt=result.attempt,
                stage=Stage.RUN,
                ending=Ending.TIMED_OUT if has_hung else ending,
                rc=rc,
                duration_s=round(result.seconds, 6),
                output=(0, self._write_logs(files, output)),
                stuck=result.stuck,
                codes=tuple(codes),
                meanings=meanings_of(codes),
                code_group=deciding_group(codes),
                hints=attempt.hints if attempt else (),
            )
        )
        self.note(
            events.AttemptFinished(
                case=case.id,
                mode=MODE,
                host=self._host,
                attempt=result.attempt,
                cards=cards,
                status=result.status,
                reason=result.reason,
                kind=result.kind,
                sign=result.sign,
                had_neighbours=result.had_neighbours,
                is_alone=attempt is not None and attempt.is_alone,
                directory=directory,
            )
        )
        return files

    def _finish_control(
        self, case: PlannedCase, attempt: WorkerAttempt, card: int, result: Result, output: str
    ) -> None:
        files = AttemptFiles(f"check_card{card}_attempt{next(self._controls)}", case.file_name)
        log_file = files.log if self._write_logs(files, output) else ""
        self.note(result.ending_control(case.key, self._host, card, attempt.cards, log_file))

    def _write_logs(self, files: AttemptFiles, output: str) -> int:
        """Returns the size of each log. Without output, no file is made."""
        if not output:
            return 0
        data, half = output.encode(errors="replace"), self._log_limit // 2
        if len(data) > self._log_limit:
            data = data[:half] + b"\n[... cut ...]\n" + data[-half:]
        try:
            os.makedirs(self.record.directory / files.stage_logs, exist_ok=True)
            for name in (files.log, files.stage_log(Stage.RUN)):
                (self.record.directory / name).write_bytes(data)
        except OSError as error:
            self.stop(f"the run cannot be recorded: {error.filename}: {error.strerror}")
            return 0
        return len(data)

    def _keep_runtime_logs(
        self, case: PlannedCase, number: int, source: Path, files: AttemptFiles
    ) -> None:
        import shutil

        def copy(original: str, duplicate: str) -> None:
            mask_file(shutil.copyfile(original, duplicate), self._secrets)

        try:
            shutil.copytree(source, self.record.directory / files.runtime_logs, copy_function=copy)
        except OSError as error:
            self.note(events.Warned(message=f"cannot keep the runtime's logs: {error}"))
        self.note(events.AttemptKept(case=case.id, mode=MODE, attempt=number, runtime_logs=True))
