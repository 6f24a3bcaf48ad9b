"""From the events of a run to its record."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from presmoke.errors import PresmokeError
from presmoke.model.case import Stage
from presmoke.model.events import (
    AttemptFinished,
    AttemptKept,
    CardExcluded,
    CardQuarantined,
    CaseEvent,
    CaseFinished,
    CaseReopened,
    Event,
    HostJoined,
    HostLost,
    ProfileAnalysed,
    RunFinished,
    RunResumed,
    RunStarted,
    RunStopped,
    Sampled,
    SnapshotTaken,
    StageFinished,
    StageStarted,
    Warned,
)
from presmoke.model.layout import JOURNAL, AttemptFiles, Directories
from presmoke.model.outcome import INTERRUPTED, NOT_RUN, Status
from presmoke.record.evidence import assign_blame
from presmoke.record.journal import read_journal
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord, Step


def load_run(run_dir: Path) -> RunRecord:
    return fold(run_dir, read_journal(run_dir))


def fold(run_dir: Path, events: Sequence[Event]) -> RunRecord:
    return RecordBuilder(run_dir, events).finish()


class RecordBuilder:
    """Applies events one by one, so it also serves to follow a run as it goes."""

    def __init__(self, run_dir: Path, events: Sequence[Event]) -> None:
        start = events[0]
        assert isinstance(start, RunStarted)
        self.results = {case.key: CaseResult(case) for case in start.plan.cases}
        self.record = RunRecord(run_dir, start, [start], list(self.results.values()))
        self.directories = Directories()
        for event in events[1:]:
            try:
                self.apply(event)
            except LookupError:
                name = type(event).__struct_config__.tag
                message = f"a {name} event at time {event.time} does not fit the ones before it"
                raise PresmokeError(f"{run_dir / JOURNAL}: {message}") from None

    def apply(self, event: Event) -> None:
        record = self.record
        if not isinstance(event, RunResumed):
            record.elapsed_s += max(0.0, event.time - record.ended)
        record.events.append(event)
        match event:
            case CaseEvent():
                self._apply_to_case(event, self.results[event.key])
            case HostJoined():
                self._add_host(event)
            case HostLost():
                record.warnings.append(f"host {event.host} was lost: {event.reason}")
            case CardQuarantined():
                card = record.cards[event.host, event.card]
                card.state, card.evidence = "quarantined", event.evidence
                card.quarantined_at = event.time
            case CardExcluded():
                card = record.cards[event.host, event.card]
                card.state, card.evidence = "excluded", event.reason
            case SnapshotTaken():
                record.snapshots.append(event)
            case Sampled():
                record.samples.append(event)
            case Warned() if event.message not in record.warnings:
                record.warnings.append(event.message)
            case RunStopped():
                record.stops.append(event)
            case RunFinished():
                record.has_finished = True
            case RunResumed():
                record.stops, record.has_finished = [], False

    def finish(self) -> RunRecord:
        """Derive what the events leave open. Call it once, after the last of them."""
        for event in list(self.loose_ends()):
            self.apply(event)
        record = self.record
        for result in record.results:
            if not result.is_final:
                _derive_outcome(result)
            _count_on_cards(result, record)
        for result in record.results:
            assign_blame(result, record)
        return record

    def loose_ends(self) -> Iterator[AttemptFinished]:
        """The events that a run which was killed could not write for its open attempts."""
        for result in self.results.values():
            for attempt in (attempt for attempt in result.attempts if attempt.status is None):
                last = attempt.steps[-1]
                only_built = last.rc == 0 and last.stage in (Stage.CLEAN, Stage.BUILD)
                waited = only_built and not attempt.cards
                where = attempt.number, attempt.host, attempt.cards
                yield AttemptFinished(
                    time=self.record.ended,
                    case=result.case.id,
                    mode=result.case.mode,
                    host=attempt.host,
                    attempt=attempt.number,
                    cards=attempt.cards,
                    status=Status.SKIP if waited else Status.FAIL,
                    reason=NOT_RUN if waited else INTERRUPTED,
                    directory=self.directories.name(result.case, *where),
                )

    def _add_host(self, event: HostJoined) -> None:
        self.record.hosts[event.host] = event.info
        self.directories.add_host(event.info)
        for card in event.info.cards:
            known = self.record.cards.setdefault(
                (event.host, card.id), CardRecord(event.host, card)
            )
            if known.state != "quarantined":
                known.state = "excluded" if card.excluded else "ok"
                known.evidence = card.excluded or ""

    def _apply_to_case(self, event: CaseEvent, result: CaseResult) -> None:
        match event:
            case StageStarted() if event.stage is not Stage.CLEANUP:
                if not result.attempts or result.attempts[-1].number != event.attempt:
                    files = AttemptFiles.while_running(result.case.file_name, event.attempt)
                    result.attempts.append(Attempt(event.attempt, event.host, event.purpose, files))
                attempt = result.attempts[-1]
                attempt.steps.append(Step(event.stage, event.command, event.time, event.cards))
                attempt.cards = event.cards or attempt.cards
            case StageFinished() if event.stage is not Stage.CLEANUP:
                _attempt(result, event.attempt).steps[-1].finish(event)
            case AttemptFinished():
                attempt = _attempt(result, event.attempt)
                attempt.status, attempt.reason = event.status, event.reason
                attempt.ended = event.time
                attempt.files = AttemptFiles(event.directory, result.case.file_name)
                self.directories.note(attempt.files)
            case AttemptKept():
                attempt = _attempt(result, event.attempt)
                attempt.has_profile, attempt.has_runtime_logs = event.profile, event.runtime_logs
            case ProfileAnalysed():
                _attempt(result, event.attempt).analysis = event.summary
            case CaseFinished():
                result.is_final, result.status, result.reason = True, event.status, event.reason
                result.deciding = _attempt(result, event.attempt) if event.attempt else None
            case CaseReopened():
                result.is_final = False


def _attempt(result: CaseResult, number: int) -> Attempt:
    for attempt in reversed(result.attempts):
        if attempt.number == number:
            return attempt
    raise LookupError(number)


def _derive_outcome(result: CaseResult) -> None:
    result.deciding = result.attempts[-1] if result.attempts else None
    if any(attempt.reason != NOT_RUN for attempt in result.attempts):
        result.status, result.reason = Status.FAIL, INTERRUPTED
    else:
        waited = " while it waited for its turn" if result.attempts else ""
        result.status, result.reason = Status.SKIP, f"{NOT_RUN}: the run ended early{waited}"


def _count_on_cards(result: CaseResult, record: RunRecord) -> None:
    for attempt in result.attempts:
        leased = [step for step in attempt.steps if step.cards]
        for card_id in attempt.cards:
            if card := record.cards.get((attempt.host, card_id)):
                card.busy_s += sum(step.duration_s for step in leased)
                card.failed += attempt.went_wrong and attempt.status is Status.FAIL
                if attempt.status is Status.PASS:
                    card.passed += 1
                    card.last_pass = max(card.last_pass, leased[0].started)
