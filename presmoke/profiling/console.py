"""An analysis as a few lines of text."""

from collections.abc import Iterator

from presmoke.model.profile import Kernel
from presmoke.profiling.analysis import Analysis
from presmoke.profiling.notes import count
from presmoke.profiling.slowdowns import Identity, identity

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
    for finding in analysis.findings[:MAX_FINDINGS]:
        yield f"  ! {finding.message}"
    if len(analysis.findings) > MAX_FINDINGS:
        yield f"  ! and {len(analysis.findings) - MAX_FINDINGS} more on the page"
    if analysis.advice:
        said = {finding.message for finding in analysis.findings}
        yield from (f"  {line}" for line in analysis.advice.suggestion if line not in said)
    if analysis.overlap is not None:
        yield f"  Overlap: {analysis.overlap:.0%} of communication ran beside computation."
    if analysis.operators:
        yield "  Top operators:"
    for operator in analysis.operators[:TOP_OPERATORS]:
        time, calls = duration(operator.total_us), count(operator.calls, "call")
        yield f"  {time:>12}  {calls:>13}  {operator.name}"
    if analysis.kernels:
        yield "  Top kernels, with their median:"
    for kernel in top_kernels(analysis, TOP_OPERATORS):
        time, calls = duration(kernel.median_us), count(kernel.count, "call")
        bound = f", bound by {kernel.bound}" if kernel.bound else ""
        yield f"  {time:>12}  {calls:>13}  {kernel.label}{bound}"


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
