"""What `history` prints for people."""

from collections.abc import Iterator, Sequence

from presmoke.model.case import case_label
from presmoke.record.history_trends import CaseTrend, Trends
from presmoke.report.console.output import Line, Span
from presmoke.util.text import count, duration


def describe_trends(trends: Trends) -> Iterator[Line]:
    yield [f"{count(trends.runs, 'run')}, of which {trends.failed_runs} failed"]
    is_mixed = len({(case.arch, case.virtual) for case in (*trends.flakiest, *trends.slowest)}) > 1

    def name(case: CaseTrend) -> str:
        kind = f" ({case.arch}{', virtual' if case.virtual else ''})" if is_mixed else ""
        return case_label(case.example, case.mode) + kind

    yield from _table(
        "Flakiest cases",
        ("runs", "flaky", "card's fault", "flips", "failed", "case"),
        [
            (c.runs, c.flaky, c.blamed_on_a_card, c.flips, c.failures, name(c))
            for c in trends.flakiest
        ],
    )
    yield from _table(
        "Slowest cases",
        ("runs", "total", "build", "run", "verify", "case"),
        [
            (c.runs, *map(_seconds, (c.duration_s, c.build_s, c.run_s, c.verify_s)), name(c))
            for c in trends.slowest
        ],
    )
    yield from _table(
        "Cards blamed most",
        ("runs", "blamed", "quarantined", "attempts", "card"),
        [
            (c.runs, c.blamed, c.quarantined, c.attempts, f"{kind}card {c.id} of {c.host}")
            for c in trends.cards
            for kind in ["virtual " if c.virtual else ""]
        ],
    )


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds)


def _table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[Line]:
    """Names come last, where their width does not matter."""
    yield from ([], [Span(title, "bold"), "" if rows else ": none"])
    cells = [list(map(str, row)) for row in (columns, *rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, (*figures, name) in enumerate(cells):
        line = "  ".join(["", *map(str.rjust, figures, widths), name])
        yield [Span(line, "" if number else "dim")]
