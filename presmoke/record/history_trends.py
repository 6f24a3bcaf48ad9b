"""What the history says about cases and cards over many runs."""

import math
import sqlite3
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from presmoke.model.case import CaseKey
from presmoke.record.case_names import keys_named
from presmoke.record.history import RUNS_IN_A_BLOCK, History

FORMAT = 1
LASTING_RUNS = 3
"""A case that fails in so many runs in a row is broken, so its failures count against no card."""
MIN_CARD_FAILURES = 3
MIN_STANDARD_DEVIATIONS = 2.5

_Place = tuple[str, int]
"""A host and one of its cards."""
_decode_places = msgspec.json.Decoder(tuple[_Place, ...]).decode
_decode_ids = msgspec.json.Decoder(list[int]).decode


class Window(NamedTuple):
    """The runs to look at: at most the latest `runs`, of those that began at `since` or later."""

    arch: str | None
    runs: int
    since: float


class CaseTrend(Struct, frozen=True):
    example: str
    mode: str
    arch: str
    virtual: bool
    runs: int


class FlakyCase(CaseTrend, frozen=True):
    flaky: int
    """The runs in which it passed only on a later try."""
    blamed_on_a_card: int
    """The flaky runs in which a card was at fault."""
    flips: int
    """The changes between pass and failure on one commit."""
    failures: int
    relapses: int
    """How often it failed anew after it had failed and then passed."""


class BrokenCase(CaseTrend, frozen=True):
    """A case with one stretch of failures that stands out, which may be over."""

    failures: int
    """The runs in that stretch."""
    since_commit: str | None
    since: float
    last_passed_commit: str | None
    cause: str | None
    """Of the last failure."""


class SlowCase(CaseTrend, frozen=True):
    """Means over the runs in which it passed."""

    duration_s: float
    build_s: float | None
    run_s: float | None
    verify_s: float | None


class BlamedCard(Struct, frozen=True):
    host: str
    id: int
    virtual: bool
    runs: int
    blamed: int
    quarantined: int
    attempts: int
    failed: int
    """The attempts that went wrong on it, but for those of broken cases."""
    peers_failure_rate: float | None
    fails_more_than_peers: bool


class Trends(Struct, kw_only=True):
    format: int = FORMAT
    runs: int
    failed_runs: int
    failing: list[BrokenCase] = []
    flakiest: list[FlakyCase] = []
    recovered: list[BrokenCase] = []
    slowest: list[SlowCase] = []
    cards: list[BlamedCard] = []


class PastResult(Struct, frozen=True):
    """One case's outcome in one run."""

    example: str
    mode: str
    arch: str
    virtual: bool
    run_id: str
    started: float
    commit: str | None
    status: str
    flaky: bool
    blame: str | None
    duration_s: float | None
    cause: str | None
    failed_on: tuple[_Place, ...]


class _Run(NamedTuple):
    id: int
    started: float
    arch: str
    virtual: int
    commit: str | None
    verdict: str


class _Mishap(NamedTuple):
    """A failure, or a pass on a later try."""

    run: int
    is_failure: bool
    blame: str | None
    cause: str | None
    failed_on: str | None


def trends_in(history: History, window: Window, limit: int) -> Trends:
    """At most `limit` rows of each kind. Archs are counted apart, and so are virtual cards."""
    with history.reading() as database:
        runs = _runs_in(database, window)
        failed_runs = sum(run.verdict == "FAIL" for run in runs.values())
        trends = Trends(runs=len(runs), failed_runs=failed_runs)
        for arch, virtual in sorted({(run.arch, run.virtual) for run in runs.values()}):
            alike = {
                i: run for i, run in runs.items() if (run.arch, run.virtual) == (arch, virtual)
            }
            tally = _Tally(trends, alike, arch, bool(virtual))
            tally.add_cases(database)
            trends.cards += tally.cards(database)
    trends.failing.sort(key=lambda case: (-case.failures, case.example))
    trends.flakiest.sort(key=lambda case: (-_flakiness(case), -case.flaky, case.example))
    trends.recovered.sort(key=lambda case: (-case.failures, -case.since, case.example))
    trends.slowest.sort(key=lambda case: (-case.duration_s, case.example))
    trends.cards.sort(key=lambda c: (-c.blamed, -c.quarantined, -c.failed, c.host, c.id))
    for rows in (trends.failing, trends.flakiest, trends.recovered, trends.slowest, trends.cards):
        del rows[limit:]
    return trends


def runs_of_case(history: History, window: Window, name: str) -> list[PastResult]:
    """The oldest first. `name` is an id, or else the end of one, with or without matrix values."""
    with history.reading() as database:
        query = f"""
            SELECT example, mode, arch, virtual, run_id, started, git_commit, status, flaky, blame,
                elapsed_s, build_s, run_s, verify_s, cause, failed_on
            FROM results JOIN runs ON id = run
            WHERE instr(example, ?) AND {_among(_runs_in(database, window))}
            ORDER BY example, mode, run"""
        rows, part = [], name.partition("[")[0].partition(" ")[0]
        for *about, elapsed, build, run, verify, cause, places in database.execute(query, [part]):
            seconds = elapsed or sum(filter(None, (build, run, verify))) or None
            values = *about, seconds, cause, _decode_places(places or "[]")
            fields = dict(zip(PastResult.__struct_fields__, values, strict=True))
            rows.append(msgspec.convert(fields, PastResult, strict=False))
    named = keys_named(name, (CaseKey(row.example, row.mode) for row in rows))
    return [row for row in rows if CaseKey(row.example, row.mode) in named]


def _runs_in(database: sqlite3.Connection, window: Window) -> dict[int, _Run]:
    query = """
        SELECT id, started, arch, virtual, git_commit, verdict FROM runs
        WHERE (:arch IS NULL OR arch = :arch) AND started >= :since ORDER BY id DESC LIMIT :runs"""
    return {row[0]: _Run(*row) for row in database.execute(query, window._asdict())}


def _among(runs: Mapping[int, _Run]) -> str:
    """The plus keeps SQLite from the index, which is slower than a scan for most of a table."""
    return f"+run IN ({','.join(map(str, runs))})"


def _flakiness(case: FlakyCase) -> int:
    return case.flaky - case.blamed_on_a_card + max(case.flips, case.relapses)


class _Tally:
    """Adds to `trends` what the runs of one arch and one kind of cards show."""

    def __init__(self, trends: Trends, runs: Mapping[int, _Run], arch: str, virtual: bool) -> None:
        self._trends, self._runs, self._arch, self._virtual = trends, runs, arch, virtual
        self._failed_on = Counter[str | None]()

    def add_cases(self, database: sqlite3.Connection) -> None:
        passes = self._passes(database)
        for (example, mode), blocks in passes.items():
            _, runs, *columns = zip(*blocks, strict=True)
            build, run, verify = (
                round(sum(seconds) / sum(counts), 3) if any(counts) else None
                for seconds, counts in zip(columns[::2], columns[1::2], strict=True)
            )
            total = round(sum(filter(None, (build, run, verify))), 3)
            case = example, mode, self._arch, self._virtual, sum(runs)
            self._trends.slowest.append(SlowCase(*case, total, build, run, verify))
        mishaps: dict[tuple[str, str], list[_Mishap]] = defaultdict(list)
        query = f"""
            SELECT example, mode, run, status = 'FAIL', blame, cause, failed_on FROM results
            WHERE (status = 'FAIL' OR flaky) AND {_among(self._runs)}"""
        for row in database.execute(query):
            mishaps[row[:2]].append(_Mishap._make(row[2:]))
        for key, some in mishaps.items():
            some.sort(key=attrgetter("run"))
            ids = ",".join(block[0] for block in passes.get(key, ()))
            self._add_troubled(*key, sorted(_decode_ids(f"[{ids}]")), some)

    def _passes(self, database: sqlite3.Connection) -> dict[tuple[str, str], list[Any]]:
        """For each case and block: its runs, their number, and each stage's sum and count."""
        query = f"""
            SELECT example, mode, group_concat(run), count(*), total(build_s), count(build_s),
                total(run_s), count(run_s), total(verify_s), count(verify_s)
            FROM results WHERE status = 'PASS' AND run / {RUNS_IN_A_BLOCK} = ?
                AND {_among(self._runs)} GROUP BY example, mode"""
        passes = defaultdict(list)
        for block in {run // RUNS_IN_A_BLOCK for run in self._runs}:
            for row in database.execute(query, [block]):
                passes[row[:2]].append(row[2:])
        return passes

    def cards(self, database: sqlite3.Connection) -> Iterator[BlamedCard]:
        """The cards that were blamed, or that fail more than the others. Call `add_cases` first."""
        failures = Counter[_Place]()
        for places, count in self._failed_on.items():
            for place in _decode_places(places or "[]"):
                failures[place] += count
        query = f"""
            SELECT host, card, count(*), sum(blamed), sum(quarantined), sum(attempts)
            FROM cards WHERE {_among(self._runs)} GROUP BY host, card"""
        rows = database.execute(query).fetchall()
        all_attempts, all_failed = sum(row[-1] for row in rows), failures.total()
        for host, card, runs, blamed, quarantined, attempts in rows:
            failed, of_peers = failures[host, card], all_attempts - attempts
            rate = round((all_failed - failed) / of_peers, 4) if of_peers else None
            is_worse = _stands_out(failed, attempts, all_failed, all_attempts)
            if blamed or quarantined or is_worse:
                figures = runs, blamed, quarantined, attempts, failed, rate, is_worse
                yield BlamedCard(host, card, self._virtual, *figures)

    def _add_troubled(
        self, example: str, mode: str, passes: list[int], mishaps: list[_Mishap]
    ) -> None:
        # Each stretch of failures in a row, by the number of passes before it.
        stretches: dict[int, list[_Mishap]] = defaultdict(list)
        for mishap in mishaps:
            if mishap.is_failure:
                stretches[bisect(passes, mishap.run)].append(mishap)
        later_tries = [mishap for mishap in mishaps if not mishap.is_failure]
        brief = (m for each in stretches.values() if len(each) < LASTING_RUNS for m in each)
        self._failed_on.update(mishap.failed_on for mishap in (*brief, *later_tries))

        runs, flips = self._runs, 0
        for before, stretch in stretches.items():
            if before:
                flips += runs[passes[before - 1]].commit == runs[stretch[0].run].commit
            if before < len(passes):
                flips += runs[passes[before]].commit == runs[stretch[-1].run].commit
        failures = len(mishaps) - len(later_tries)
        case = example, mode, self._arch, self._virtual, len(passes) + failures

        # Failures that go on are a break only if they far outlast what the case did before.
        earlier = [len(stretch) for before, stretch in stretches.items() if before < len(passes)]
        is_failing = len(stretches.get(len(passes), ())) > 2 * max([min(flips, 1), *earlier])
        relapses = max(0, len(stretches) - 1 - is_failing)
        if is_flaky := later_tries or flips or relapses:
            by_a_card = sum(mishap.blame == "card" for mishap in later_tries)
            flaky = FlakyCase(*case, len(later_tries), by_a_card, flips, failures, relapses)
            self._trends.flakiest.append(flaky)
        if is_failing or not is_flaky:
            before, stretch = max(stretches.items())
            first, good = runs[stretch[0].run], runs[passes[before - 1]].commit if before else None
            broken = BrokenCase(
                *case, len(stretch), first.commit, first.started, good, stretch[-1].cause
            )
            (self._trends.failing if is_failing else self._trends.recovered).append(broken)


def _stands_out(failed: int, attempts: int, all_failed: int, all_attempts: int) -> bool:
    """Whether a card fails twice as often as the others, and by more than chance would explain."""
    if failed < MIN_CARD_FAILURES or not 0 < attempts < all_attempts:
        return False
    share = attempts / all_attempts
    deviations = (failed - all_failed * share) / math.sqrt(all_failed * share * (1 - share))
    peers_rate = (all_failed - failed) / (all_attempts - attempts)
    return deviations >= MIN_STANDARD_DEVIATIONS and failed / attempts >= 2 * peers_rate
