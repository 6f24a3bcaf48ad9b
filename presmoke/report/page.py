"""`report.html`. Templates render what a reader needs first; scripts draw the rest from data."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import urlencode

from markupsafe import Markup

from presmoke.model.events import CardChecked
from presmoke.model.outcome import Status
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.report.context import template_values
from presmoke.report.excerpts import excerpt
from presmoke.report.kernel_charts import kernel_charts
from presmoke.report.page_data import page_data
from presmoke.report.templates import Templates
from presmoke.util.text import duration, iso_time

CHECK_OUTPUT_BYTES = 1500
MAX_SNAPSHOTS = 12
"""How many npu-smi snapshots from the middle of the run are shown."""
# No value can hold a NUL once it is escaped, so the page splits here and nowhere else.
_DATA = "\0"
_OCCASIONS = {
    "before": "before the run",
    "after": "after the run",
    "timeout": "after a timeout",
    "memory": "after a memory error",
    "quarantine": "at a quarantine",
}


def report_page(record: RunRecord, templates: Templates) -> Iterator[bytes]:
    counts, is_green = record.counts, record.verdict is Status.PASS
    page = templates.render(
        "report.html.j2",
        **template_values(record),
        tone="EMPTY" if is_green and record.nothing_ran else record.verdict.value,
        tallies=[
            ("FAIL", counts["FAIL"], "failed"),
            ("PASS", counts["PASS"], "passed"),
            ("FLAKY", len(record.flaky), "flaky"),
            ("SKIP", counts["SKIP"], "skipped"),
        ],
        subtitle=_subtitle(record),
        troubled_cards=summaries.card_trouble(record),
        snapshots=list(_snapshots(record)),
        about=[(name, value) for name, value in _about(record) if value],
        kernel_charts=kernel_charts(record),
        link=_link,
        check_output=partial(_check_output, record),
        data=Markup(_DATA),
    )
    before, has_data, after = page.encode(errors="replace").partition(_DATA.encode())
    yield before
    yield from page_data(record) if has_data else ()
    yield after


def _check_output(record: RunRecord, check: CardChecked) -> str:
    """The end of a failed check's log, which a copy of the page cannot link to."""
    has_log = check.log_file and check.status is Status.FAIL
    return excerpt(record.directory / check.log_file, 0, CHECK_OUTPUT_BYTES) if has_log else ""


def _link(result: CaseResult) -> str:
    return "#" + urlencode({"case": result.case.id, "mode": result.case.mode}, errors="replace")


def _subtitle(record: RunRecord) -> str:
    start = record.start
    parts = [start.plan.arch, ", ".join(start.plan.modes), duration(record.elapsed_s)]
    if cards := summaries.working_cards(record):
        use = summaries.card_use(record, cards)
        parts.append(f"cards {use.utilization:.0%} busy")
    parts += [f"commit {start.commit[:10]}"] if start.commit else []
    return " · ".join([*parts, f"shard {start.shard}"] if start.shard else parts)


def _snapshots(record: RunRecord) -> Iterator[tuple[str, str]]:
    ends = [s for s in record.snapshots if s.occasion in ("before", "after")]
    others = [s for s in record.snapshots if s.occasion not in ("before", "after")]
    for snapshot in sorted(ends + others[:MAX_SNAPSHOTS], key=lambda snapshot: snapshot.time):
        title = f"npu-smi {_OCCASIONS.get(snapshot.occasion, snapshot.occasion)}"
        title += f" on {snapshot.host}" if len(record.hosts) > 1 else ""
        yield f"{title}, at {duration(max(0, snapshot.time - record.start.time))}", snapshot.text


def _about(record: RunRecord) -> Iterator[tuple[str, object]]:
    start, where = record.start, record.start.environment
    yield "Started", iso_time(start.time)
    yield "Exit code", str(record.exit_code)
    yield "Project", start.project_root
    yield "Commit", start.commit
    yield "Selection", " ".join(start.options.selection)
    yield "Hosts", ", ".join(record.hosts)
    machine = (where.provider, where.instance_type, where.zone or where.region, where.platform)
    yield "Machine", ", ".join(part for part in machine if part and part != "unknown")
    yield "Job", where.job
    yield "Run", f"{start.run_id}, presmoke {start.version}"
    yield from (("Warning", warning) for warning in record.warnings)
