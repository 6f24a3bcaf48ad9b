"""One run directory from the runs of `--shard`."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from presmoke.model.card import listing
from presmoke.model.case import CaseKey
from presmoke.model.events import (
    AttemptFinished,
    CardChecked,
    CaseEvent,
    Event,
    RunFinished,
    RunResumed,
    RunStarted,
    RunStopped,
)
from presmoke.model.layout import ARTIFACTS_DIR, AttemptFiles
from presmoke.model.outcome import Status
from presmoke.model.plan import Shard
from presmoke.record import own_files
from presmoke.record.journal import Journal
from presmoke.record.run import RunRecord
from presmoke.util.errors import PresmokeError
from presmoke.util.text import count as count_of
from presmoke.util.text import listed

_WHOLE = Shard(1, 1)


def merge_runs(runs: Sequence[RunRecord], journal: Journal) -> None:
    """Copy the shards' files beside `journal`, and write their events into it."""
    accepted, stops = _sort_out(runs)
    start = _merged_start(accepted)
    journal.append(start)
    events: list[Event] = []
    taken: set[str] = set()
    attempts: Counter[CaseKey] = Counter()
    for run, began in zip(accepted, _beginnings(accepted, start.time), strict=True):
        names = _Names(_shard(run).index, taken)
        _copy_files(run, journal.path.parent, names)
        events += (_numbered_after(event, attempts) for event in _events_of(run, began, names))
        attempts.update(
            {r.case.key: max(a.number for a in r.attempts) for r in run.results if r.attempts}
        )
    events.sort(key=lambda event: event.time)
    ended = events[-1].time if events else start.time
    for event in (*events, *(replace(stop, time=ended) for stop in stops), RunFinished(time=ended)):
        journal.append(event)


def refuse_pytest_session(run: RunRecord) -> RunRecord:
    """Returns the run, if the gate made it."""
    if run.start.options.is_pytest:
        raise PresmokeError(
            f"{run.directory} is a pytest session; run its failures again with `pytest --npu --lf`"
        )
    return run


def untested_cases(run: RunRecord) -> tuple[CaseKey, ...]:
    """The skipped cases that keep a run red, or one of the shards that it was merged from."""
    driverless = {host.name for host in run.hosts_without_a_driver}
    on_those = (r for r in run.results if any(a.cards and a.host in driverless for a in r.attempts))
    own = (r.case.key for r in (*run.untested, *on_those) if r.status is Status.SKIP)
    return tuple(dict.fromkeys([*own, *(key for stop in run.stops for key in stop.untested)]))


def _shard(run: RunRecord) -> Shard:
    return run.start.shard or _WHOLE


def _sort_out(runs: Sequence[RunRecord]) -> tuple[list[RunRecord], list[RunStopped]]:
    """The runs that are distinct shards of one plan, and why the whole cannot be green."""
    usual = min(runs, key=lambda run: sum(bool(_differences(run, other)) for other in runs))
    shards: dict[Shard, RunRecord] = {}
    stops = []
    for run in runs:
        shard = _shard(run)
        others = next(filter(None, (_differences(run, r) for r in (usual, *shards.values()))), None)
        if others:
            reason = f"{run.directory} is from another plan, by its {listing(others)}"
            stops.append(RunStopped(reason=reason))
        elif shards.setdefault(shard, run) is not run:
            both = f"{shards[shard].directory} and {run.directory}"
            stops.append(RunStopped(reason=f"shard {shard} is repeated: {both}"))
        else:
            stops += (
                replace(s, reason=f"shard {shard}: {s.reason}", signal=None) for s in run.stops
            )
            if not run.has_finished:
                stops.append(RunStopped(reason=f"shard {shard} was killed, or is still going"))
            elif untested := untested_cases(run):  # Another shard's pass would hide them.
                causes = "; ".join(run.problems) or "no case passed"
                stops.append(RunStopped(reason=f"shard {shard}: {causes}", untested=untested))
    count = _shard(usual).count
    expected = [Shard(index, count) for index in range(1, count + 1)]
    missing = (shard for shard in expected if shard not in shards)
    for shard in missing:
        labels = usual.start.plan.other_shards.get(shard.index)
        lacking = f", with {count_of(len(labels), 'case')}: {listed(labels, 5)}" if labels else ""
        stops.append(RunStopped(reason=f"shard {shard} is missing{lacking}", lacks_cases=True))
    return [shards[shard] for shard in expected if shard in shards], stops


def _differences(run: RunRecord, other: RunRecord) -> list[str]:
    names = run.fingerprint.differences_from(other.fingerprint)
    if run.start.plan.digest != other.start.plan.digest:
        names.append("selection or split")
    if _shard(run).count != _shard(other).count:
        names.append("number of shards")
    return names


def _merged_start(runs: Sequence[RunRecord]) -> RunStarted:
    first = runs[0].start
    definitions = {key: value for run in runs for key, value in run.fingerprint.cases.items()}
    files = runs[0].fingerprint.files
    if files and files.inputs is not None:
        each = (run.fingerprint.files.inputs or {} for run in runs if run.fingerprint.files)
        files = replace(files, inputs={path: d for inputs in each for path, d in inputs.items()})
    return replace(
        first,
        time=min(run.start.time for run in runs),
        run_id=os.urandom(6).hex(),
        plan=replace(
            first.plan,
            other_shards={},
            cases=tuple({c.key: c for run in runs for c in run.start.plan.cases}.values()),
        ),
        shard=None,
        options=replace(
            first.options, fail_on_flaky=any(run.start.options.fail_on_flaky for run in runs)
        ),
        fingerprint=replace(runs[0].fingerprint, cases=definitions, files=files),
    )


def _beginnings(runs: Sequence[RunRecord], began: float) -> list[float]:
    """When each shard begins in the merged run.

    The clocks of two machines need not agree, so shards begin together. Only those of one host
    keep their order, without the pauses between them.
    """
    found: dict[RunRecord, float] = {}
    for run in sorted(runs, key=lambda run: run.start.time):
        before = (other for other in found if other.hosts.keys() & run.hosts.keys())
        offsets = (found[r] + min(r.elapsed_s, run.start.time - r.start.time) for r in before)
        found[run] = max(offsets, default=began)
    return [found[run] for run in runs]


class _Names:
    """Gives a shard's directories and probe logs names that no earlier shard has taken."""

    def __init__(self, index: int, taken: set[str]) -> None:
        self._index, self._taken = index, taken
        self._given: dict[str, str] = {}

    def of_directory(self, name: str) -> str:
        return self._take(name, f"{name}_shard{self._index}")

    def of_check_file(self, check: CardChecked, path: str) -> str:
        if check.case is None:
            stem, suffix = os.path.splitext(path)
            return path and self._take(path, f"{stem}_shard{self._index}{suffix}")
        directory, slash, rest = path.partition("/")
        return path and self.of_directory(directory) + slash + rest

    def _take(self, name: str, otherwise: str) -> str:
        if name not in self._given:
            self._given[name] = otherwise if name in self._taken else name
            self._taken.add(self._given[name])
        return self._given[name]


def _copy_files(run: RunRecord, target: Path, names: _Names) -> None:
    """Those of its attempts and checks. The reports are written anew."""
    for result in run.results:
        artifacts = f"{ARTIFACTS_DIR}/{result.case.file_name}"
        _copy(run.directory, artifacts, target / artifacts)
        for attempt in result.attempts:
            name = attempt.files.name
            copies = AttemptFiles(names.of_directory(attempt.files.directory), name).everything()
            unfiled = [] if run.has_finished else [AttemptFiles.while_running(name, attempt.number)]
            for files in (attempt.files, *unfiled):
                for old, new in zip(files.everything(), copies, strict=True):
                    _copy(run.directory, old, target / new)
    for check in (check for card in run.cards.values() for check in card.checks):
        for path in own_files.of_check(check):
            _copy(run.directory, path, target / names.of_check_file(check, path))


def _copy(run_dir: Path, name: str, copy: Path) -> None:
    source = f"{run_dir}/{name}"
    if os.path.isdir(source):
        shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True)
    elif os.path.isfile(source):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, copy)


def _events_of(run: RunRecord, began: float, names: _Names) -> Iterator[Event]:
    """In their order, on the merged run's clock, and with the files' new names."""
    now, last = began, run.start.time
    for event in run.events:
        now += 0.0 if isinstance(event, RunResumed) else max(0.0, event.time - last)
        last = event.time
        if isinstance(event, AttemptFinished):
            event = replace(event, directory=names.of_directory(event.directory))
        elif isinstance(event, CardChecked):
            event = replace(event, log_file=names.of_check_file(event, event.log_file))
        if not isinstance(event, RunStarted | RunResumed | RunStopped | RunFinished):
            yield replace(event, time=round(now, 6))


def _numbered_after(event: Event, earlier: Counter[CaseKey]) -> Event:
    """A set-up runs in several shards, and its attempts count on from those of the earlier ones."""
    number = getattr(event, "attempt", None)
    if isinstance(event, CaseEvent) and number and earlier[event.key]:
        return replace(event, attempt=number + earlier[event.key])
    return event
