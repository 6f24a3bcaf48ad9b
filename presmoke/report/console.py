"""What a run prints."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from presmoke.model.card import name_cards
from presmoke.model.events import (
    AttemptFinished,
    CardExcluded,
    CardQuarantined,
    CaseFinished,
    Event,
    HostLost,
    RunStopped,
    StageStarted,
    Waiting,
    Warned,
)
from presmoke.model.outcome import Status
from presmoke.record.evidence import explain_codes
from presmoke.record.fold import Folder
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report import facts
from presmoke.report.excerpts import step_output
from presmoke.report.text import one_line

SUCCESS_LINE = "execute samples success"
FAILURE_LINE = "execute samples failed"
_RULE = "=" * 40


class Console:
    """Call `begin`, then `show` with each event after the folder has it, and always `close`."""

    def __init__(self, verbose: bool = False, quiet: bool = False) -> None:
        self._verbose = verbose
        self._quiet = quiet

    def begin(self, folder: Folder) -> None:
        self._folder = folder
        record = folder.record
        cards = f"cards {facts.card_list(record)}" if facts.card_list(record) else "no cards"
        if record.is_virtual:
            cards += " (virtual)"
        self.say(f"presmoke: {record.start.project_root}, {len(record.results)} cases, {cards}")

    def show(self, event: Event) -> None:
        match event:
            case StageStarted() if self._verbose:
                where = f" on {name_cards(event.cards)}" if event.cards else ""
                label = self._folder.results[event.key].case.label
                self.say(f"START {label}: {event.stage.value}{where}")
            case AttemptFinished() if event.status is Status.FAIL:
                where = f" on {name_cards(event.cards)}" if event.cards else ""
                label = self._folder.results[event.key].case.label
                self.say(f"TRY {event.attempt} {label}: {event.reason}{where}")
            case CaseFinished() if event.status is Status.FAIL or not self._quiet:
                result = self._folder.results[event.key]
                reason = f": {event.reason}" if event.reason else ""
                self.say(
                    f"{event.status.value} [{result.duration_s:7.2f}s] {result.case.label}{reason}"
                )
            case CardQuarantined():
                self.say(f"card {event.card} quarantined: {event.evidence}")
            case CardExcluded():
                self.warn(f"card {event.card} is left out: {event.reason}")
            case Waiting():
                self.say(f"waiting for {event.resource}, held by {event.holder}")
            case HostLost():
                self.warn(f"host {event.host} was lost: {event.reason}")
            case RunStopped():
                self.say(f"stopping: {event.reason}")
            case Warned():
                self.warn(event.message)

    def close(self) -> None:
        """The run's events are over."""

    def summarise(self, record: RunRecord) -> None:
        counts, use = record.counts, facts.card_use(record, facts.working_cards(record))
        plan, slots = record.start.plan, facts.slots_of(record)
        self.say(_RULE)
        self.say("Presmoke Summary:")
        for line in (
            f"Output: {record.directory}",
            f"Final Report: {record.directory}/FINAL_REPORT.md",
            f"Timings: {record.directory}/ALL_CASE_TIMINGS.tsv",
            f"Failures: {record.directory}/FAILURES.tsv",
            f"Effective RC: {record.exit_code}",
            f"Primary run: {facts.primary_run(record)}",
            f"Arch/Card: {plan.arch}/{facts.card_list(record)}",
            f"Mode/Schedule: {','.join(plan.modes)}/{record.start.options.schedule}",
            f"Jobs/NPU slots: {slots.jobs}/{use.slots}",
            f"Elapsed: {record.elapsed_s:.0f}s",
            f"Cases: total={len(record.results)} pass={counts['PASS']} fail={counts['FAIL']} "
            f"skip={counts['SKIP']}",
            f"npu: busy={use.busy_s:.3f}s idle={use.idle_s:.3f}s util={use.utilization:.3%}",
            *facts.notes(record),
        ):
            self.say(f"  {line}")
        if record.failures:
            self.say("  Failed cases:")
        for result in record.failures:
            self._describe_failure(record, result)
        self.say(_RULE)

    def last_line(self, passed: bool) -> None:
        _write(sys.stdout if passed else sys.stderr, SUCCESS_LINE if passed else FAILURE_LINE)

    def say(self, line: str) -> None:
        _write(sys.stdout, one_line(line))

    def warn(self, message: str) -> None:
        _write(sys.stderr, f"warning: {one_line(message)}")

    def _describe_failure(self, record: RunRecord, result: CaseResult) -> None:
        attempt = result.deciding
        rc, seconds = attempt.rc if attempt else None, f"{result.duration_s:.1f}s"
        self.say(f"    {result.case.label} reason={result.reason} rc={rc} duration={seconds}")
        if attempt:
            for line in (result.evidence, *explain_codes(attempt, record)):
                self.say(f"      {line}")
            for line in step_output(record, attempt, attempt.steps[-1], 0, 2000).splitlines()[-10:]:
                self.say(f"      | {line}")
        self.say(f"      reproduce: {facts.reproduce(record, result)}")


def _write(stream: TextIO, line: str) -> None:
    """A closed pipe or a full disk silences the console; the run goes on."""
    try:
        stream.write(line + "\n")
        stream.flush()
    except OSError:
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
