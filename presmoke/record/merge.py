"""One run directory from the runs of `--shard`."""

import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from presmoke.model.card import listing
from presmoke.model.events import (
    AttemptFinished,
    Event,
    RunFinished,
    RunResumed,
    RunStarted,
    RunStopped,
)
from presmoke.model.layout import ARTIFACTS_DIR, AttemptFiles
from presmoke.model.plan import Shard
from presmoke.record.journal import Journal
from presmoke.record.run import RunRecord

_WHOLE = Shard(1, 1)


def merge_runs(runs: Sequence[RunRecord], journal: Journal) -> None:
    """Copy the shards' files beside `journal`, and write their events into it."""
    accepted, problems = _sort_out(runs)
    first = accepted[0].start
    plan = replace(first.plan, cases=tuple(c for run in accepted for c in run.start.plan.cases))
    options = replace(first.options, fail_on_flaky=any(r.start.options.fail_on_flaky for r in runs))
    began = min(run.start.time for run in accepted)
    run_id = uuid.uuid4().hex[:12]
    journal.append(
        replace(first, time=began, run_id=run_id, plan=plan, shard=None, options=options)
    )

    events: list[Event] = []
    taken: set[str] = set()
    for run in accepted:
        events += _copy_shard(run, journal.path.parent, taken)
    events.sort(key=lambda event: event.time)
    ended = events[-1].time if events else time.time()
    for event in (*events, *(RunStopped(time=ended, reason=problem) for problem in problems)):
        journal.append(event)
    journal.append(RunFinished(time=ended))


def _sort_out(runs: Sequence[RunRecord]) -> tuple[list[RunRecord], list[str]]:
    """The runs that are distinct shards of one plan, and why the whole cannot be green."""
    usual = Counter(tuple(_identity(run).values()) for run in runs).most_common(1)[0][0]
    reference = next(_identity(run) for run in runs if tuple(_identity(run).values()) == usual)
    shards: dict[Shard, RunRecord] = {}
    problems = []
    for run in runs:
        shard = run.start.shard or _WHOLE
        others = [name for name, value in _identity(run).items() if value != reference[name]]
        if others:
            problems.append(f"{run.directory} is from another plan, by its {listing(others)}")
        elif shards.setdefault(shard, run) is not run:
            both = f"{shards[shard].directory} and {run.directory}"
            problems.append(f"shard {shard} is repeated: {both}")
        else:
            problems += (f"shard {shard}: {stop.reason}" for stop in run.stops)
            problems += [] if run.has_finished else [f"shard {shard} was killed, or is still going"]
    count = next(iter(shards)).count
    expected = [Shard(index, count) for index in range(1, count + 1)]
    problems += (f"shard {shard} is missing" for shard in expected if shard not in shards)
    return [shards[shard] for shard in expected if shard in shards], problems


def _identity(run: RunRecord) -> dict[str, object]:
    start = run.start
    return {
        "arch": start.plan.arch,
        "selection": start.plan.digest,
        "commit": start.commit,
        "number of shards": (start.shard or _WHOLE).count,
        "--stages": start.options.stages,
        "--dry-run": start.options.dry_run,
    }


def _copy_shard(run: RunRecord, target: Path, taken: set[str]) -> Iterator[Event]:
    """Yields the shard's events, with the directories that its attempts now have."""
    directories = {a.files.directory for result in run.results for a in result.attempts}
    index = (run.start.shard or _WHOLE).index
    renamed = {name: f"{name}_shard{index}" if name in taken else name for name in directories}
    taken.update(renamed.values())
    for old, new in {**renamed, ARTIFACTS_DIR: ARTIFACTS_DIR}.items():
        if (run.directory / old).is_dir():
            shutil.copytree(run.directory / old, target / new, symlinks=True, dirs_exist_ok=True)
    for result in run.results if not run.has_finished else ():
        for attempt in result.attempts:
            home = target / renamed[attempt.files.directory]
            _copy_unfiled_logs(run, attempt.number, attempt.files, home)
    for event in run.events:
        if isinstance(event, AttemptFinished):
            yield replace(event, directory=renamed[event.directory])
        elif not isinstance(event, RunStarted | RunResumed | RunStopped | RunFinished):
            yield event


def _copy_unfiled_logs(run: RunRecord, number: int, files: AttemptFiles, target: Path) -> None:
    unfiled = AttemptFiles.while_running(files.name, number)
    for log in unfiled.logs():
        if (run.directory / log).is_file():
            copy = target / Path(log).relative_to(unfiled.directory)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(run.directory / log, copy)
