"""An analysis as a few lines of text."""

from collections.abc import Iterator

from presmoke.model.profile import Kernel
from presmoke.profiling.analysis import Analysis
from presmoke.profiling.slowdowns import Identity, identity
from presmoke.util.text import abridged, count

TOP_OPERATORS = 5
MAX_FINDINGS = 20


def describe(analysis: Analysis) -> Iterator[str]:
    if analysis.cases:
        for case in analysis.cases:
            yield from describe(case)
            yield ""
        return
    yield f"{analysis.name}: {headline(analysis)}"
    for note in analysis.notes:
        yield f"  {note}"
    messages = [finding.message for finding in analysis.findings]
    yield from (f"  ! {line}" for line in abridged(messages, MAX_FINDINGS))
    if analysis.advice:
        yield from (f"  {line}" for line in analysis.advice.suggestion if line not in messages)
    if analysis.overlap is not None:
        yield f"  Overlap: {analysis.overlap:.0%} of communication ran beside computation."
    if analysis.operators:
        yield "  Top operators:"
    for operator in analysis.operators[:TOP_OPERATORS]:
        yield _row(operator.total_us, operator.calls, operator.name)
    if analysis.kernels:
        yield "  Top kernels, with their median:"
    for kernel in top_kernels(analysis, TOP_OPERATORS):
        bound = f", bound by {kernel.bound}" if kernel.bound else ""
        yield _row(kernel.median_us, kernel.count, f"{kernel.label}{bound}")


def _row(microseconds: float, calls: int, name: str) -> str:
    return f"  {duration(microseconds):>12}  {count(calls, 'call'):>13}  {name}"


def top_kernels(analysis: Analysis, limit: int) -> list[Kernel]:
    """The largest totals, each from one device only."""
    largest: dict[Identity, Kernel] = {}
    for kernel in analysis.kernels:
        largest.setdefault(identity(kernel), kernel)
        if len(largest) == limit:
            break
    return list(largest.values())


def headline(analysis: Analysis) -> str:
    """Such as `8 ranks, 5 communication groups, no findings`."""
    parts = [
        count(len(things), noun)
        for things, noun in (
            (analysis.cases, "case"),
            (analysis.ranks, "rank"),
            (analysis.groups, "communication group"),
        )
        if things
    ]
    parts.append(count(len(analysis.findings), "finding") if analysis.findings else "no findings")
    return ", ".join(parts if analysis.complete else [*parts, "incomplete"])


def duration(microseconds: float) -> str:
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:,.2f} s"
    return f"{microseconds / 1e3:.2f} ms" if microseconds >= 1e3 else f"{microseconds:.1f} us"
