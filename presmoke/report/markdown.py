"""`FINAL_REPORT.md`, and its shorter form for a CI system's own page."""

from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.context import template_values
from presmoke.report.templates import Templates

_ARTIFACTS = {
    "all case timings": "ALL_CASE_TIMINGS.tsv",
    "failures tsv": "FAILURES.tsv",
    "junit xml": "junit.xml",
    "primary JSON": "report.json",
    "primary Markdown": "FINAL_REPORT.md",
    "html report": "report.html",
    "trace": "trace.json",
}


def final_report(record: RunRecord, templates: Templates) -> str:
    return templates.render(
        "FINAL_REPORT.md.j2",
        **template_values(record),
        figures=_figures(record),
        artifacts={name: record.directory / file for name, file in _ARTIFACTS.items()},
    )


def step_summary(record: RunRecord, templates: Templates) -> str:
    return templates.render("step_summary.md.j2", **template_values(record))


def _figures(record: RunRecord) -> dict[str, object]:
    """The run's settings and figures, under the names that the devkit's script gave them."""
    options, slots, counts = record.start.options, summaries.slots_of(record), record.counts
    use = summaries.card_use(record, summaries.working_cards(record))
    return {
        "run": summaries.primary_run(record),
        "card": summaries.card_list(record),
        "arch": record.start.plan.arch,
        "schedule": options.schedule,
        "jobs/npu_slots": f"{options.jobs}/{use.slots}",
        "cpu_run_slots/make_jobs": f"{options.cpu_run_slots}/{options.make_jobs}",
        "resolved jobs/npu_slots": f"{slots.jobs}/{use.slots}",
        "resolved cpu_run_slots/make_jobs": f"{slots.cpu_run_slots}/{slots.make_jobs}",
        "resolved cpu_run_timeout": f"{options.cpu_run_timeout:g}",
        "timeout": f"{options.timeout:g}",
        "cpu_run_timeout": f"{options.cpu_run_timeout:g}",
        "elapsed_sec": round(record.elapsed_s),
        "planned_results": len(record.results),
        "pass/fail/skip": f"{counts['PASS']}/{counts['FAIL']}/{counts['SKIP']}",
        "npu_busy_s": f"{use.busy_s:.3f}",
        "npu_idle_s": f"{use.idle_s:.3f}",
        "npu_utilization": f"{use.utilization:.3f}",
    }
