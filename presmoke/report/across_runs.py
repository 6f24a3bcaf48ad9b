"""What `compare` and `history` print for people."""

from collections.abc import Iterator, Sequence

from presmoke.model.case import case_label
from presmoke.record.comparison import Change, Comparison, Side
from presmoke.record.history_trends import CaseTrend, Trends
from presmoke.report.console.output import Line, Span
from presmoke.util.text import count, duration


def describe_comparison(comparison: Comparison) -> Iterator[Line]:
    yield _side("before", comparison.before)
    yield _side("after", comparison.after)
    yield from ([Span(f"note: {note}", "yellow")] for note in comparison.notes)
    slower = [
        f"{s.label}: {s.stage} {duration(s.before_s)} -> {duration(s.after_s)} ({s.ratio:.1f}x)"
        for s in comparison.slower
    ]
    kernels = [
        f"{s.kernel_label} {s.before_us:.1f} -> {s.after_us:.1f} us ({s.ratio:.2f}x)"
        for s in comparison.slower_kernels
    ]
    sections = [
        ("New failures", "bold red", _changes(comparison.new_failures)),
        ("Fixed", "bold green", _changes(comparison.fixed)),
        ("Still failing", "red", _changes(comparison.still_failing)),
        ("Newly flaky", "yellow", _changes(comparison.newly_flaky)),
        ("Newly skipped", "yellow", _changes(comparison.newly_skipped)),
        ("Added", "bold", _changes(comparison.added)),
        ("Removed", "bold", _changes(comparison.removed)),
        ("Slower", "yellow", slower),
        ("Slower kernels", "yellow", kernels),
        ("Vanished kernels", "yellow", [k.kernel_label for k in comparison.vanished_kernels]),
    ]
    for title, style, lines in sections:
        if lines:
            yield from ([], [Span(f"{title} ({len(lines)})", style)])
            yield from ([f"  {line}"] for line in lines)
    if not any(lines for _, _, lines in sections):
        yield from ([], ["No outcome changed, and nothing is slower beyond noise."])


def _side(which: str, side: Side) -> Line:
    counts = "{PASS} passed, {FAIL} failed, {SKIP} skipped".format(**side.summary)
    commit = f", commit {side.commit[:10]}" if side.commit else ""
    about = f"{side.verdict.value}, {counts} in {duration(side.elapsed_s)}{commit}"
    return [Span(f"{which + ':':8}", "bold"), f"{side.run} ({about})"]


def _changes(changes: Sequence[Change]) -> list[str]:
    return [f"{c.label}: {c.reason}" if c.reason else c.label for c in changes]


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
