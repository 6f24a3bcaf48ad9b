"""Find and read a run that may still be going, with no lock and no write."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from presmoke.model.case import CaseKey, Stage
from presmoke.model.events import (
    AttemptFinished,
    CaseCompared,
    CaseFinished,
    CaseReopened,
    CasesAdded,
    Event,
    RunFinished,
    RunResumed,
    RunStarted,
    RunStopped,
    StageFinished,
    StageStarted,
    Waiting,
)
from presmoke.model.layout import JOURNAL, REPORTS_DIR
from presmoke.model.outcome import Status
from presmoke.record.fold import fold
from presmoke.record.in_use import is_in_use
from presmoke.record.journal import JournalReader
from presmoke.util.errors import PresmokeError
from presmoke.util.files import write_atomically

FORMAT = 1
_LATEST_RUN_FILE = "latest_run"


class RunningStage(Struct, frozen=True):
    case: str
    mode: str
    stage: Stage
    attempt: int
    host: str
    cards: tuple[int, ...]
    seconds: float


class Failure(Struct, frozen=True):
    case: str
    mode: str
    reason: str


class RunStatus(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    directory: str
    state: Literal["running", "finished", "gone"]
    """`gone` is a run whose process ended before the run did."""
    verdict: Status | None = None
    """None while it is running."""
    elapsed_s: float
    total: int
    counts: dict[str, int]
    running: list[RunningStage] = []
    waiting: str | None = None
    """What it waits for, if it has started nothing since it said so."""
    failures: list[Failure]
    problems: list[str]


def remember_as_latest(own_dir: Path, run_dir: Path) -> None:
    """Let `latest_run` find a run that lies outside the default directory."""
    with suppress(OSError):
        write_atomically(own_dir / _LATEST_RUN_FILE, os.fsencode(run_dir.absolute()))


def remembered_run(own_dir: Path) -> Path | None:
    with suppress(OSError):
        run_dir = Path(os.fsdecode((own_dir / _LATEST_RUN_FILE).read_bytes()))
        if (run_dir / JOURNAL).is_file():
            return run_dir
    return None


def latest_run(own_dir: Path) -> Path:
    """The project's run that wrote last, among those that are going if there are any."""
    journals = list((own_dir.parent / REPORTS_DIR).glob(f"*/{JOURNAL}"))
    if remembered := remembered_run(own_dir):
        journals.append(remembered / JOURNAL)
    ranks = {}
    for journal in journals:
        with suppress(OSError):
            ranks[journal.parent] = is_in_use(journal), journal.stat().st_mtime_ns
    if not ranks:
        raise PresmokeError(f"{own_dir.parent} has no run yet; name a run directory")
    return max(ranks, key=ranks.__getitem__)


def status_of(run_dir: Path, now: float) -> RunStatus:
    reader = JournalReader(run_dir)
    events = reader.read()
    if reader.is_live and not isinstance(events[-1], RunFinished):
        return _status_so_far(run_dir, events, now)
    record = fold(run_dir, events)
    return RunStatus(
        directory=str(run_dir),
        state="finished" if record.has_finished else "gone",
        verdict=record.verdict,
        elapsed_s=round(record.elapsed_s, 3),
        total=len(record.results),
        counts=record.counts,
        failures=[Failure(r.case.id, r.case.mode, r.reason) for r in record.failures],
        problems=record.problems,
    )


def note_outcome(ended: dict[CaseKey, CaseFinished], event: CaseFinished, is_setup: bool) -> None:
    """A set-up ends once on each host, and a pass does not undo a failure on another."""
    earlier = ended.get(event.key)
    if not (is_setup and earlier and earlier.status is Status.FAIL):
        ended[event.key] = event


def _status_so_far(run_dir: Path, events: Sequence[Event], now: float) -> RunStatus:
    """Skims the events, since a whole record of a large run would take seconds to build."""
    start = events[0]
    assert isinstance(start, RunStarted)
    total, began = len(start.plan.cases), start.time
    setups = {case.key for case in start.plan.cases if case.is_setup}
    stages: dict[tuple[str, str, int], StageStarted] = {}
    ended: dict[CaseKey, CaseFinished] = {}
    let_through: dict[CaseKey, bool] = {}
    stops: list[str] = []
    waiting = None
    for number, event in enumerate(events):
        if type(event) is StageStarted:
            stages[event.case, event.mode, event.attempt] = event
            waiting = None if event.cards else waiting
        elif type(event) is StageFinished or type(event) is AttemptFinished:
            stages.pop((event.case, event.mode, event.attempt), None)
        elif type(event) is CaseFinished:
            note_outcome(ended, event, event.key in setups)
        elif type(event) is CaseReopened:
            if event.key in ended and ended[event.key].status is Status.PASS:
                del ended[event.key]
        elif type(event) is CaseCompared:
            let_through[event.key] = event.let_through
        elif type(event) is CasesAdded:
            total += len(event.cases)
        elif type(event) is Waiting:
            waiting = f"{event.resource}, held by {event.holder}"
        elif type(event) is RunStopped:
            stops.append(event.reason)
        elif type(event) is RunResumed:
            began += event.time - events[number - 1].time
            stages, let_through, stops, waiting = {}, {}, [], None
    statuses = {key: Status.SKIP if let_through.get(key) else e.status for key, e in ended.items()}
    tally = Counter(statuses.values())
    return RunStatus(
        directory=str(run_dir),
        state="running",
        elapsed_s=round(max(0.0, now - began), 3),
        total=total,
        counts={status.value: tally[status] for status in Status},
        running=[
            RunningStage(
                e.case, e.mode, e.stage, e.attempt, e.host, e.cards, round(max(0, now - e.time), 3)
            )
            for e in stages.values()
        ],
        waiting=waiting,
        failures=[
            Failure(key.id, key.mode, ended[key].reason)
            for key, status in statuses.items()
            if status is Status.FAIL
        ],
        problems=list(dict.fromkeys(stops)),
    )
