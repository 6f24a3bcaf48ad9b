"""What the history says: the flakiest and the slowest cases, and the cards blamed most."""

from typing import TypeVar

from msgspec import Struct, convert

from presmoke.record.history import History

FORMAT = 1

_Row = TypeVar("_Row", bound=Struct)

_RECENT = """
WITH recent AS (
    SELECT * FROM runs WHERE :arch IS NULL OR arch = :arch ORDER BY id DESC LIMIT :runs)
"""
_RESULTS = "results JOIN recent ON recent.id = results.run"
# A flip is a change between PASS and FAIL that no other commit explains.
_FLAKIEST = f"""
, outcomes AS (
    SELECT example, mode, arch, virtual, status, flaky, blame,
        coalesce(status != lag(status) OVER earlier
            AND git_commit IS lag(git_commit) OVER earlier, 0) AS flipped
    FROM {_RESULTS} WHERE status != 'SKIP'
    WINDOW earlier AS (PARTITION BY example, mode, arch, virtual ORDER BY run))
SELECT example, mode, arch, virtual, count(*), sum(flaky), sum(flaky AND blame IS 'card'),
    sum(flipped), sum(status = 'FAIL')
FROM outcomes GROUP BY example, mode, arch, virtual HAVING sum(flaky) + sum(flipped) > 0
ORDER BY sum(flaky AND blame IS NOT 'card') + sum(flipped) DESC, sum(flaky) DESC, example
LIMIT :limit
"""
_SLOWEST = f"""
SELECT example, mode, arch, virtual, count(*),
    round(coalesce(avg(build_s), 0) + coalesce(avg(run_s), 0) + coalesce(avg(verify_s), 0), 3) AS s,
    round(avg(build_s), 3), round(avg(run_s), 3), round(avg(verify_s), 3)
FROM {_RESULTS} WHERE status = 'PASS' GROUP BY example, mode, arch, virtual
ORDER BY s DESC, example LIMIT :limit
"""
_CARDS = """
SELECT host, card, virtual, count(*), sum(blamed), sum(quarantined), sum(attempts)
FROM cards JOIN recent ON recent.id = cards.run GROUP BY host, card, virtual
HAVING sum(blamed) + sum(quarantined) > 0
ORDER BY sum(blamed) DESC, sum(quarantined) DESC, host, card LIMIT :limit
"""


class CaseTrend(Struct, frozen=True):
    example: str
    mode: str
    arch: str
    virtual: bool
    runs: int


class FlakyCase(CaseTrend, frozen=True):
    flaky: int
    """In so many runs it passed only on a later try."""
    blamed_on_a_card: int
    """Of those."""
    flips: int
    failures: int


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


class Trends(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    runs: int
    failed_runs: int
    flakiest: list[FlakyCase]
    slowest: list[SlowCase]
    cards: list[BlamedCard]


def trends_in(history: History, arch: str | None, runs: int, limit: int) -> Trends:
    """Over the latest `runs`, with at most `limit` rows of each kind."""
    values = {"arch": arch, "runs": runs, "limit": limit}
    with history.reading() as database:

        def rows(query: str, kind: type[_Row]) -> list[_Row]:
            found = database.execute(_RECENT + query, values)
            named = [dict(zip(kind.__struct_fields__, row, strict=True)) for row in found]
            return [convert(row, kind, strict=False) for row in named]

        counts = "SELECT count(*), coalesce(sum(verdict = 'FAIL'), 0) FROM recent"
        total, failed = database.execute(_RECENT + counts, values).fetchone()
        return Trends(
            runs=total,
            failed_runs=failed,
            flakiest=rows(_FLAKIEST, FlakyCase),
            slowest=rows(_SLOWEST, SlowCase),
            cards=rows(_CARDS, BlamedCard),
        )
