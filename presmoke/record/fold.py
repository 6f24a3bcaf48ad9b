"""From the events of a run to its record."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from presmoke.model.case import Stage
from presmoke.model.events import (
    NO_EXCUSE,
    AttemptFinished,
    AttemptKept,
    CardChecked,
    CardExcluded,
    CardQuarantined,
    CaseCompared,
    CaseEvent,
    CaseFinished,
    CaseReopened,
    CasesAdded,
    CommitTried,
    ControlStarted,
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
from presmoke.model.outcome import Reason, Status
from presmoke.record import upgrade
from presmoke.record.evidence import Evidence
from presmoke.record.journal import read_journal
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord, Step
from presmoke.util.errors import PresmokeError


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
        fingerprint = start.fingerprint or upgrade.fingerprint_of(start)
        self.record = RunRecord(run_dir, start, [start], list(self.results.values()), fingerprint)
        self.directories = Directories()
        self._comparisons: dict[CaseResult, CaseCompared] = {}
        self.evidence = Evidence(self.record)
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
            case CasesAdded():
                added = {case.key: CaseResult(case) for case in event.cases}
                self.results.update(added)
                record.results += added.values()
                plan = replace(record.start.plan, cases=record.start.plan.cases + event.cases)
                record.start = replace(record.start, plan=plan)
            case HostJoined():
                self._add_host(event)
            case HostLost():
                record.warnings.append(f"host {event.host} was lost: {event.reason}")
            case CardQuarantined():
                card = record.cards[event.host, event.card]
                card.state, card.evidence = "quarantined", event.evidence
                card.quarantined_at = event.time
                self.evidence.note_quarantine(event.host, event.card)
            case ControlStarted():
                self.evidence.note_control_started(event.host, event.card)
            case CardChecked():
                record.cards[event.host, event.card].checks.append(event)
                if event.kind == "control" and event.status is Status.PASS:
                    self.evidence.note_passed_control(event.host, event.card, event.verified)
            case CardExcluded():
                card = record.cards[event.host, event.card]
                card.state, card.evidence = "excluded", event.reason
            case SnapshotTaken():
                record.snapshots.append(event)
            case Sampled():
                record.samples.append(event)
            case Warned() if event.message not in record.warnings:
                record.warnings.append(event.message)
            case CommitTried():
                record.tried_commit = event.commit
            case RunStopped():
                record.stops.append(upgrade.stop_of(event))
            case RunFinished():
                record.has_finished = True
            case RunResumed():
                record.stops, record.has_finished = [], False
                record.warnings = [each for each in record.warnings if NO_EXCUSE not in each]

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
            self.evidence.assign_blame(result)
        # Only now, so that a resumed run still sees a failure, and skips what needs the case.
        for result, comparison in self._comparisons.items():
            result.origin = comparison.origin
            if comparison.let_through:
                result.status, result.kind = Status.SKIP, Reason.KNOWN_FAILURE
                result.reason = result.kind.text(result.reason)
        return record

    def loose_ends(self) -> Iterator[AttemptFinished]:
        """The events that a run which was killed could not write for its open attempts."""
        for result in self.results.values():
            for attempt in (attempt for attempt in result.attempts if attempt.status is None):
                last = attempt.steps[-1]
                only_built = last.rc == 0 and last.stage in (Stage.CLEAN, Stage.BUILD)
                waited = only_built and not attempt.cards
                kind = Reason.NOT_RUN if waited else Reason.INTERRUPTED
                where = attempt.number, attempt.host, attempt.cards
                yield AttemptFinished(
                    time=self.record.ended,
                    case=result.case.id,
                    mode=result.case.mode,
                    host=attempt.host,
                    attempt=attempt.number,
                    cards=attempt.cards,
                    status=Status.SKIP if waited else Status.FAIL,
                    reason=kind.text(),
                    kind=kind,
                    directory=self.directories.name(result.case, *where),
                )

    def _add_host(self, event: HostJoined) -> None:
        self.record.hosts[event.host] = event.info
        self.directories.add_host(event.info)
        for card in event.info.cards:
            self.record.is_virtual |= card.virtual
            self.evidence.add_card(event.host, card)
            known = self.record.cards.setdefault(
                (event.host, card.id), CardRecord(event.host, card)
            )
            if known.state != "quarantined":
                known.state = "excluded" if card.excluded else "ok"
                known.evidence = card.excluded or ""

    def _apply_to_case(self, event: CaseEvent, result: CaseResult) -> None:
        match event:
            case StageStarted() if event.stage is not Stage.CLEANUP:
                # The attempts of a set-up overlap, each on a host or in a shard of its own.
                recent = result.attempts if result.case.is_setup else result.attempts[-1:]
                if all(attempt.number != event.attempt for attempt in recent):
                    files = AttemptFiles.while_running(result.case.file_name, event.attempt)
                    result.attempts.append(Attempt(event.attempt, event.host, event.purpose, files))
                attempt = _attempt(result, event.attempt)
                attempt.steps.append(Step(event.stage, event.command, event.time, event.cards))
                attempt.cards = event.cards or attempt.cards
                if event.cards:
                    self.evidence.note_cards_taken(attempt)
            case StageFinished() if event.stage is not Stage.CLEANUP:
                _attempt(result, event.attempt).steps[-1].finish(event)
            case AttemptFinished():
                attempt = _attempt(result, event.attempt)
                attempt.status, attempt.reason = event.status, event.reason
                attempt.kind = event.kind or upgrade.kind_of(attempt)
                attempt.sign = event.sign or upgrade.sign_of(attempt)
                attempt.had_neighbours, attempt.is_alone = event.had_neighbours, event.is_alone
                self.evidence.note_attempt(attempt)
                attempt.ended = event.time
                attempt.files = AttemptFiles(event.directory, result.case.file_name)
                self.directories.note(attempt.files)
            case AttemptKept():
                attempt = _attempt(result, event.attempt)
                attempt.has_profile, attempt.has_runtime_logs = event.profile, event.runtime_logs
            case ProfileAnalysed():
                _attempt(result, event.attempt).analysis = event.summary
            case CaseFinished() if result.case.is_setup and _outweighs(result, event.status):
                pass
            case CaseFinished():
                result.is_final, result.status, result.reason = True, event.status, event.reason
                result.kind = event.kind or upgrade.reason_from_text(event.status, event.reason)
                result.deciding = _attempt(result, event.attempt) if event.attempt else None
                self._comparisons.pop(result, None)
            case CaseCompared():
                self._comparisons[result] = event
            case CaseReopened() if result.status is Status.PASS:
                result.is_final = False


def _attempt(result: CaseResult, number: int) -> Attempt:
    for attempt in reversed(result.attempts):
        if attempt.number == number:
            return attempt
    raise LookupError(number)


def _outweighs(setup: CaseResult, status: Status) -> bool:
    """A set-up has an outcome on each host, and the worst one counts."""
    order = Status.PASS, Status.SKIP, Status.FAIL
    return setup.is_final and order.index(setup.status) >= order.index(status)


def _derive_outcome(result: CaseResult) -> None:
    result.deciding = result.attempts[-1] if result.attempts else None
    failed = [a for a in result.attempts if a.has_failed]
    if failed:
        result.deciding = failed[-1]
        result.status, result.kind, result.reason = Status.FAIL, failed[-1].kind, failed[-1].reason
    elif any(attempt.kind is not Reason.NOT_RUN for attempt in result.attempts):
        result.status, result.kind = Status.FAIL, Reason.INTERRUPTED
        result.reason = result.kind.text()
    else:
        waited = " while it waited for its turn" if result.attempts else ""
        result.status, result.kind = Status.SKIP, Reason.NOT_RUN
        result.reason = result.kind.text(f": the run ended early{waited}")


def _count_on_cards(result: CaseResult, record: RunRecord) -> None:
    for attempt in result.attempts:
        leased = [step for step in attempt.steps if step.cards]
        for card_id in attempt.cards:
            if card := record.cards.get((attempt.host, card_id)):
                card.busy_s += sum(step.duration_s for step in leased)
                card.failed += attempt.has_failed
                card.passed += attempt.status is Status.PASS
