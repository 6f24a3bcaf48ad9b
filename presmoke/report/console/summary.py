"""The closing summary: the verdict, the causes, and then the fields of the devkit's script.

In a project with the script's layout, other programs read those fields, so they come first.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from presmoke.causes.diagnosis import failing_attempt
from presmoke.causes.groups import Cause, causes_of
from presmoke.model.outcome import Status
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.report.console.commentary import log_lines
from presmoke.report.console.output import Line, Span
from presmoke.report.excerpts import Quote, quote_failure
from presmoke.util.text import abridged, count

TAIL_LINES = 5
STACK_LINES = 15
LISTED = 10
"""How many causes get their logs, and how many lines a section has. The reports have all."""
DEVKIT_CASES = "scripts/presmoke/cases"
_RULE = "=" * 40
_ORIGIN_STYLES = {"new": "bold red", "known": ""}


def summary(record: RunRecord) -> Iterator[Line]:
    verdict, causes, fields = (
        _verdict(record),
        _causes(record),
        ([f"  {x}"] for x in _devkit_fields(record)),
    )
    is_devkit = Path(record.start.project_root, DEVKIT_CASES).is_dir()
    yield [_RULE]
    yield [Span("Presmoke Summary:", "bold")]
    yield from chain(fields, causes, verdict) if is_devkit else chain(verdict, causes, [[]], fields)
    yield [f"  Open {record.directory}/report.html"]
    yield [_RULE]


def _verdict(record: RunRecord) -> Iterator[Line]:
    headline = summaries.headline(record)
    style = "bold green" if record.verdict is Status.PASS else "bold red"
    yield [Span(f"  {record.verdict.value}: {headline}", style)]
    for note in summaries.notes(record):
        if note.lower() not in headline.lower():
            yield [Span(f"  {note}", "yellow")]


def _causes(record: RunRecord) -> Iterator[Line]:
    if record.failures:
        yield [Span("  Failed cases:", "bold red")]
    for number, cause in enumerate(causes_of(record)):
        for result in cause.headlines:
            yield from _failure(record, result, cause, number < LISTED and result is cause.first)
    flaky = [f"{r.case.label}: {r.evidence} ({summaries.FAULTS[r.blame]})" for r in record.flaky]
    yield from _section("Passed on a later try", flaky)
    yield from _section("Cards", summaries.card_trouble(record))
    yield from _section("Profile findings", list(_findings(record)))
    yield from _section("Warnings", record.warnings)


def _devkit_fields(record: RunRecord) -> Iterator[str]:
    counts, use = record.counts, summaries.card_use(record, summaries.working_cards(record))
    plan, cost = record.start.plan, summaries.cost(record)
    yield f"Output: {record.directory}"
    yield f"Final Report: {record.directory}/FINAL_REPORT.md"
    yield f"Timings: {record.directory}/ALL_CASE_TIMINGS.tsv"
    yield f"Failures: {record.directory}/FAILURES.tsv"
    yield f"Effective RC: {record.exit_code}"
    yield f"Primary run: {summaries.primary_run(record)}"
    yield f"Arch/Card: {plan.arch}/{summaries.card_list(record)}"
    yield f"Mode/Schedule: {','.join(plan.modes)}/{record.start.options.schedule}"
    yield f"Jobs/NPU slots: {summaries.slots_of(record).jobs}/{use.slots}"
    yield f"Elapsed: {record.elapsed_s:.0f}s"
    outcomes = f"pass={counts['PASS']} fail={counts['FAIL']} skip={counts['SKIP']}"
    yield f"Cases: total={len(record.results)} {outcomes}"
    yield f"npu: busy={use.busy_s:.3f}s idle={use.idle_s:.3f}s util={use.utilization:.3%}"
    if cost.total.amount is not None:
        total, idle, lost = (
            summaries.spent(s, cost) for s in (cost.total, cost.idle, cost.timeouts)
        )
        yield f"Cost: {total}, of which idle cards {idle} and timeouts {lost}"


def _failure(record: RunRecord, result: CaseResult, cause: Cause, with_log: bool) -> Iterator[Line]:
    attempt = failing_attempt(result)
    figures = f"rc={attempt.rc if attempt else None} duration={result.duration_s:.1f}s"
    yield ["    ", Span(result.case.label, "bold"), f" reason={result.reason} {figures}"]
    others = len(cause.headlines) - 1
    shared = f" (shared with {count(others, 'other case')})" if others else ""
    yield [Span("      cause: ", "dim"), Span(cause.headlines[result], "red"), shared]
    if result.origin:
        yield [Span("      origin: ", "dim"), Span(result.origin, _ORIGIN_STYLES[result.origin])]
    if result.evidence:
        yield [Span("      blame: ", "dim"), f"{summaries.FAULTS[result.blame]}; {result.evidence}"]
    if attempt:
        yield from ([f"      {line}"] for line in summaries.remarks_on(attempt, record))
    if attempt and with_log:
        quotes = quote_failure(record, attempt, 0, TAIL_LINES)
        yield from log_lines(quotes if quotes != [Quote(cause.headline, True)] else [], mark=">")
        for line in summaries.hang_of(attempt).splitlines()[:STACK_LINES]:
            yield [Span("      hung: ", "dim"), line]
    yield [Span("      reproduce: ", "dim"), summaries.reproduce(record, result)]
    yield [Span("      by hand: ", "dim"), summaries.exec_command(record, result)]


def _findings(record: RunRecord) -> Iterator[str]:
    for result, _, analysis in summaries.analyses(record):
        yield from (f"{result.case.label}: {finding.message}" for finding in analysis.findings)


def _section(title: str, lines: list[str]) -> Iterator[Line]:
    if lines:
        yield [Span(f"  {title}:", "yellow")]
        yield from ([f"    {line}"] for line in abridged(lines, LISTED))
