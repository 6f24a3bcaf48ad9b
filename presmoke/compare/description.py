"""What `compare` prints for people."""

from collections.abc import Iterator, Sequence

from presmoke.compare.differences import Change, Comparison, Side
from presmoke.report.console.output import Line, Span
from presmoke.util.text import duration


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
