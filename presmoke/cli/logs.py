"""Print a case's output so far, while it runs or afterwards."""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from presmoke.cli.status import GONE, add_run_argument, named_run
from presmoke.model import events
from presmoke.model.case import CaseKey
from presmoke.model.layout import AttemptFiles
from presmoke.model.outcome import Purpose
from presmoke.model.plan import PlannedCase
from presmoke.record.case_names import keys_named
from presmoke.record.journal import JournalReader
from presmoke.record.live import note_outcome
from presmoke.record.log_tail import read_block, text_lines, whole_lines
from presmoke.report.console.output import Line, Output, Span
from presmoke.suite.remarks import closest_hint
from presmoke.util.errors import PresmokeError

POLL_S = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="its id, or the end of that")
    add_run_argument(parser)
    parser.add_argument(
        "-f", "--follow", action="store_true", help="go on until the case or the run ends"
    )


def execute(args: argparse.Namespace) -> int:
    run_dir = named_run(args)
    reader, logs = JournalReader(run_dir), CaseLogs(run_dir, args.case)
    output, remarks = Output(sys.stdout), Output(sys.stderr)
    while True:
        logs.note(reader.read())
        is_last = not (args.follow and reader.is_live) or logs.has_ended
        for line in logs.new_lines(is_last):
            print(output.render(line))  # A closed pipe ends the command, unlike a run.
        sys.stdout.flush()
        if is_last:
            break
        time.sleep(POLL_S)
    logs.require_a_case()
    remarks.print([remark] for remark in logs.remarks())
    if not (reader.is_live or logs.run_has_finished):
        remarks.print([[GONE]])
    return 0


class _Log(Struct):
    title: str
    places: list[str]
    """Where the attempt writes it, and once the attempt has ended, where it is filed."""
    offset: int = 0


class CaseLogs:
    """The logs of all attempts of the cases that `name` stands for, as the events reveal them."""

    def __init__(self, run_dir: Path, name: str) -> None:
        self._run_dir, self._name = run_dir, name
        self._planned: list[PlannedCase] = []
        self._cases: dict[CaseKey, PlannedCase] = {}
        self._logs: dict[tuple[CaseKey, int], _Log] = {}
        self._outcomes: dict[CaseKey, events.CaseFinished] = {}
        self._shown: _Log | None = None
        self.run_has_finished = False

    @property
    def has_ended(self) -> bool:
        all_filed = all(len(log.places) > 1 for log in self._logs.values())
        all_decided = bool(self._cases) and len(self._outcomes) == len(self._cases)
        return self.run_has_finished or (all_filed and all_decided)

    def note(self, news: Iterable[events.Event]) -> None:
        for event in news:
            match event:
                case events.CaseEvent() if event.key in self._cases:
                    self._note_of_case(event, self._cases[event.key])
                case events.RunStarted():
                    self._plan(event.plan.cases)
                    if not event.options.is_pytest:  # A session learns of its tests later.
                        self.require_a_case()
                case events.CasesAdded():
                    self._plan(event.cases)
                case events.RunFinished() | events.RunResumed():
                    self.run_has_finished = isinstance(event, events.RunFinished)

    def require_a_case(self) -> None:
        if not self._cases:
            hint = closest_hint(self._name, (case.id for case in self._planned))
            raise PresmokeError(f"{self._run_dir} has no case {self._name}{hint}")

    def new_lines(self, is_last: bool) -> Iterator[Line]:
        for log in self._logs.values():
            is_complete = is_last or len(log.places) > 1
            while data := whole_lines(
                read_block(self._run_dir, log.places, log.offset), is_complete
            ):
                log.offset += len(data)
                if self._shown is not log:
                    self._shown = log
                    yield [Span(f"==> {log.title} <==", "bold")]
                yield from ([line] for line in text_lines(data))

    def remarks(self) -> Iterator[str]:
        begun = {key for key, _ in self._logs}
        for key in self._cases:
            if outcome := self._outcomes.get(key):
                reason = f": {outcome.reason}" if outcome.reason else ""
                yield f"{outcome.status.value} {key.label}{reason}"
            else:
                yield f"{key.label} has not {'ended' if key in begun else 'started'}"

    def _plan(self, cases: Iterable[PlannedCase]) -> None:
        self._planned += cases
        named = keys_named(self._name, (case.key for case in self._planned))
        self._cases.update({case.key: case for case in self._planned if case.key in named})

    def _note_of_case(self, event: events.CaseEvent, case: PlannedCase) -> None:
        match event:
            case events.StageStarted() if (case.key, event.attempt) not in self._logs:
                why = "" if event.purpose is Purpose.FIRST else f" ({event.purpose.value})"
                title = f"{case.label}, attempt {event.attempt}{why.replace('_', ' ')}"
                running = AttemptFiles.while_running(case.file_name, event.attempt)
                self._logs[case.key, event.attempt] = _Log(title, [running.log])
            case events.AttemptFinished() if log := self._logs.get((case.key, event.attempt)):
                log.places.append(AttemptFiles(event.directory, case.file_name).log)
            case events.CaseFinished():
                note_outcome(self._outcomes, event, case.is_setup)
            case events.CaseReopened():
                self._outcomes.pop(case.key, None)
