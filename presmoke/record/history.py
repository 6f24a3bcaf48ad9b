"""What earlier runs took and how they ended, in SQLite."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from presmoke.model.case import CaseKey, Stage, Timing
from presmoke.model.events import RunStarted
from presmoke.model.outcome import Ending, Reason, Status
from presmoke.model.profile import EarlierTimings, KernelTimings
from presmoke.profiling.slowdowns import representatives
from presmoke.record.kernel_timings import timings_of
from presmoke.record.run import CaseResult, RunRecord
from presmoke.util.errors import PresmokeError

RUNS_KEPT = 200
RUNS_ALONE = 30
"""For so many runs a case that needed its card alone gets that. Then it shares again."""
RUNS_CONSULTED = 10
"""A case's last result is looked for in so many runs."""
RUNS_IN_A_BLOCK = 16
"""Passes are indexed by case within each block of runs. That spares `history` a sort of them all,
while a new run changes the index of only one block."""
BUSY_TIMEOUT_S = 5
NEWEST_WEIGHT = 0.5

_FORMAT_1 = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, run_id TEXT UNIQUE NOT NULL, started REAL NOT NULL,
    arch TEXT NOT NULL, virtual INTEGER NOT NULL, git_commit TEXT, verdict TEXT NOT NULL);
CREATE TABLE results (
    run INTEGER NOT NULL, example TEXT NOT NULL, mode TEXT NOT NULL, status TEXT NOT NULL,
    flaky INTEGER NOT NULL, blame TEXT, build_s REAL, run_s REAL, verify_s REAL);
CREATE INDEX results_by_run ON results (run);
CREATE TABLE cards (
    run INTEGER NOT NULL, host TEXT NOT NULL, card INTEGER NOT NULL,
    quarantined INTEGER NOT NULL, blamed INTEGER NOT NULL, attempts INTEGER NOT NULL);
CREATE TABLE timings (
    arch TEXT NOT NULL, virtual INTEGER NOT NULL, example TEXT NOT NULL, mode TEXT NOT NULL,
    build_s REAL, run_s REAL, verify_s REAL,
    PRIMARY KEY (arch, virtual, example, mode)) WITHOUT ROWID
"""
_FORMAT_2 = """
CREATE TABLE kernels (
    run INTEGER NOT NULL, example TEXT NOT NULL, mode TEXT NOT NULL, timings TEXT NOT NULL,
    PRIMARY KEY (run, example, mode))
"""
_FORMAT_3 = f"""
ALTER TABLE results ADD COLUMN cause TEXT;
ALTER TABLE results ADD COLUMN elapsed_s REAL;
ALTER TABLE results ADD COLUMN failed_on TEXT;
CREATE INDEX passes_by_case ON results (
    run / {RUNS_IN_A_BLOCK}, example, mode, run, status, build_s, run_s, verify_s)
    WHERE status = 'PASS';
CREATE TABLE needed_alone (
    arch TEXT NOT NULL, virtual INTEGER NOT NULL, example TEXT NOT NULL, mode TEXT NOT NULL,
    run INTEGER NOT NULL, PRIMARY KEY (arch, virtual, example, mode)) WITHOUT ROWID
"""
_MIGRATIONS = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
"""Each brings a history from the format before it to its own."""
FORMAT = len(_MIGRATIONS)
_AVERAGE = ", ".join(
    f"{c} = coalesce({NEWEST_WEIGHT} * excluded.{c} + {1 - NEWEST_WEIGHT} * {c}, excluded.{c}, {c})"
    for c in ("build_s", "run_s", "verify_s")
)
_INSERT_TIMING = (
    "INSERT INTO timings VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (arch, virtual, example, mode)"
)

Durations = tuple[float | None, float | None, float | None]
"""Of the build, the run and the verify stage. None where one did not pass."""


class _Damaged(PresmokeError):
    """SQLite finds the file corrupt."""


class History:
    """Every method raises PresmokeError when the file is damaged, newer or not writable."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def timings(self, arch: str, virtual: bool) -> dict[CaseKey, Timing]:
        with self.reading() as database:
            query = "SELECT example, mode, build_s, run_s, verify_s FROM timings"
            rows = database.execute(f"{query} WHERE arch = ? AND virtual = ?", (arch, virtual))
            return {
                CaseKey(example, mode): Timing(*(float(value or 0) for value in durations))
                for example, mode, *durations in rows
            }

    def needed_alone(self, arch: str, virtual: bool) -> set[CaseKey]:
        with self.reading() as database:
            query = "SELECT example, mode FROM needed_alone WHERE arch = ? AND virtual = ?"
            return {CaseKey(*row) for row in database.execute(query, (arch, virtual))}

    def last_results(self, arch: str, virtual: bool) -> tuple[str | None, set[CaseKey]]:
        """The commit of the last run of this kind, and the cases whose last result is a failure."""
        recent = "SELECT id FROM runs WHERE arch = ? AND virtual = ? ORDER BY id DESC LIMIT ?"
        # Beside max(), SQLite takes the other columns from the row that has the maximum.
        failed = f"""
            SELECT example, mode FROM (
                SELECT example, mode, status, max(run) FROM results WHERE run IN ({recent})
                GROUP BY example, mode)
            WHERE status = 'FAIL'
        """
        with self.reading() as database:
            query = f"SELECT git_commit FROM runs WHERE id IN ({recent})"
            (commit,) = database.execute(query, (arch, virtual, 1)).fetchone() or (None,)
            rows = database.execute(failed, (arch, virtual, RUNS_CONSULTED))
            return commit, {CaseKey(*row) for row in rows}

    def case_ids(self) -> list[str]:
        with self.reading() as database:
            return [row[0] for row in database.execute("SELECT DISTINCT example FROM results")]

    def kernels(
        self, keys: Iterable[CaseKey], start: RunStarted, virtual: bool, runs: int
    ) -> dict[CaseKey, tuple[EarlierTimings, ...]]:
        """Of each case's latest `runs` other runs of this kind, the oldest first."""
        query = """
            SELECT git_commit, timings FROM runs CROSS JOIN kernels ON run = id
            WHERE example = ? AND mode = ? AND arch = ? AND virtual = ? AND run_id != ?
            ORDER BY id DESC LIMIT ?"""
        about = start.plan.arch, virtual, start.run_id, runs
        with self.reading() as database:
            rows = {k: database.execute(query, (k.id, k.mode, *about)).fetchall() for k in keys}
            return {
                key: tuple(
                    EarlierTimings(commit, msgspec.json.decode(timings, type=KernelTimings))
                    for commit, timings in reversed(some)
                )
                for key, some in rows.items()
            }

    def seed(self, arch: str, virtual: bool, timings: Mapping[CaseKey, Timing]) -> None:
        """What this machine has measured itself stays."""
        rows = [(arch, virtual, k.id, k.mode, t.build, t.run, t.verify) for k, t in timings.items()]
        with self._writing() as database:
            database.executemany(f"{_INSERT_TIMING} DO NOTHING", rows)

    def add(self, record: RunRecord, causes: Mapping[CaseResult, str] = {}) -> None:
        """A resumed run replaces its earlier entry. A damaged file makes way for a new one."""
        try:
            self.timings(record.start.plan.arch, record.is_virtual)  # The next run must read it.
            self._add(record, causes)
        except _Damaged as damage:
            aside = f"{self.path}.damaged-{time.strftime('%Y%m%d_%H%M%S')}-{os.getpid()}"
            with self._errors():
                for suffix in ("-journal", ""):
                    with suppress(FileNotFoundError):
                        os.rename(f"{self.path}{suffix}", aside + suffix)
            self._add(record, causes)
            raise PresmokeError(f"{damage}; it is now {aside}, and a new one has begun") from None

    def _add(self, record: RunRecord, causes: Mapping[CaseResult, str]) -> None:
        start, virtual = record.start, record.is_virtual
        results = {r: durations_of(r) for r in record.results if r.is_final and r.attempts}
        with self._writing() as database:
            _delete_runs(database, "run_id = ?", start.run_id)
            about = start.run_id, start.time, start.plan.arch, virtual, start.commit
            run = database.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*about, record.verdict.value)
            ).lastrowid
            database.executemany(
                "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(run, *_result_row(r, d, causes.get(r))) for r, d in results.items()],
            )
            database.executemany("INSERT INTO cards VALUES (?, ?, ?, ?, ?, ?)", _cards(run, record))
            database.executemany("INSERT INTO kernels VALUES (?, ?, ?, ?)", _kernels(run, record))
            database.executemany(
                f"{_INSERT_TIMING} DO UPDATE SET {_AVERAGE}",
                [
                    (start.plan.arch, virtual, r.case.id, r.case.mode, *d)
                    for r, d in results.items()
                    if any(d)
                ],
            )
            database.executemany(
                "INSERT OR REPLACE INTO needed_alone VALUES (?, ?, ?, ?, ?)",
                [
                    (start.plan.arch, virtual, r.case.id, r.case.mode, run)
                    for r in results
                    if r.needed_alone
                ],
            )
            database.execute(f"DELETE FROM needed_alone WHERE run <= ? - {RUNS_ALONE}", (run,))
            _delete_runs(database, f"id <= ? - {RUNS_KEPT}", run)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A history that is older, or does not exist yet, is migrated in memory."""
        with self._errors(), closing(sqlite3.connect(":memory:")) as copy:
            if self.path.exists():
                with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_S)) as database:
                    if self._format_of(database) == FORMAT:
                        yield database
                        return
                    database.backup(copy)
            self._migrate(copy)
            yield copy

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
            with closing(database):
                database.execute("BEGIN IMMEDIATE")
                self._migrate(database)
                yield database
                database.execute("COMMIT")

    def _migrate(self, database: sqlite3.Connection) -> None:
        done = self._format_of(database)
        for version, script in enumerate(_MIGRATIONS[done:], done + 1):
            for statement in (*script.split(";"), f"PRAGMA user_version = {version}"):
                database.execute(statement)

    def _format_of(self, database: sqlite3.Connection) -> int:
        query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        version, tables = database.execute(query).fetchone()
        if version > FORMAT:
            raise PresmokeError(f"history {self.path}: format {version} needs a newer presmoke")
        if version < 0 or (tables and not version):
            raise PresmokeError(f"history {self.path}: this database is not a presmoke history")
        return int(version)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, msgspec.DecodeError) as error:
            # Its subclasses are for a file that is busy, read-only or on a full disk.
            kind = _Damaged if type(error) is sqlite3.DatabaseError else PresmokeError
            raise kind(f"history {self.path}: {error}") from None


def durations_of(result: CaseResult) -> Durations:
    """Only stages that passed count: a timeout says nothing about how long a case takes."""
    passed: dict[Stage, float] = {}
    for attempt in result.attempts:
        for step in attempt.steps:
            if step.end and step.end.ending is Ending.EXITED and step.rc == 0:
                passed[step.stage] = step.duration_s
    build = passed[Stage.BUILD] + passed.get(Stage.CLEAN, 0) if Stage.BUILD in passed else None
    return build, passed.get(Stage.RUN), passed.get(Stage.VERIFY)


def _result_row(result: CaseResult, durations: Durations, cause: str | None) -> tuple[object, ...]:
    """A failure that was let through is a failure here."""
    status = Status.FAIL if result.kind is Reason.KNOWN_FAILURE else result.status
    elapsed = sum(step.duration_s for attempt in result.attempts for step in attempt.steps)
    failed = (a for a in result.attempts if a.has_failed)
    # One to a card, or the tries that look into a failure would count as further failures.
    cards = sorted({(attempt.host, card) for attempt in failed for card in attempt.cards})
    return (
        *(result.case.id, result.case.mode, status.value, result.flaky, result.blame, *durations),
        cause or result.reason or None,
        round(elapsed, 3),
        msgspec.json.encode(cards).decode() if cards else None,
    )


def _delete_runs(database: sqlite3.Connection, condition: str, value: object) -> None:
    for table in ("results", "cards", "kernels"):
        chosen = f"SELECT id FROM runs WHERE {condition}"
        database.execute(f"DELETE FROM {table} WHERE run IN ({chosen})", (value,))
    database.execute(f"DELETE FROM runs WHERE {condition}", (value,))


def _kernels(run: int | None, record: RunRecord) -> Iterator[tuple[object, ...]]:
    for result in record.results:
        timings = timings_of(record, result.deciding)
        if result.is_final and timings.kernels:
            kept = replace(timings, kernels=tuple(representatives(timings.kernels).values()))
            yield run, result.case.id, result.case.mode, msgspec.json.encode(kept).decode()


def _cards(run: int | None, record: RunRecord) -> Iterator[tuple[object, ...]]:
    quarantined = {ref for ref, card in record.cards.items() if card.state == "quarantined"}
    blamed: Counter[tuple[str, int]] = Counter()
    for result in (result for result in record.results if result.blame == "card"):
        refs = {(a.host, card) for a in result.attempts if a.went_wrong for card in a.cards}
        blamed.update(refs & quarantined or refs)  # A bad card's partners are not to blame.
    for ref, card in record.cards.items():
        yield run, *ref, ref in quarantined, blamed[ref], card.passed + card.failed
