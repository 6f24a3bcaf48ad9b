"""Write every report of a run."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.devkit.card_directories import (
    Directory,
    console_logs,
    directories_of,
    meta_text,
)
from presmoke.report.devkit.results import devkit_row, directory_report
from presmoke.report.devkit.status import STATUS_FILE, status_text
from presmoke.report.devkit.tables import failures_table, timings_table
from presmoke.report.junit import junit_xml
from presmoke.report.junit_tests import has_inner_tests, junit_tests_xml
from presmoke.report.markdown import final_report
from presmoke.report.page import report_page
from presmoke.report.prometheus import metrics_text
from presmoke.report.results_json import REPORT_FORMAT, pretty, run_report
from presmoke.report.templates import Templates
from presmoke.report.trace import trace_json
from presmoke.util.files import replacing

_WITH_A_VERDICT = (
    *("effective_rc.txt", "junit.xml", "report.json", "FINAL_REPORT.md", "report.html"),
    *("metrics.prom", "junit-tests.xml"),
)

_Content = str | bytes | Iterator[str] | Iterator[bytes]
"""The large files come in pieces."""


def write_reports(record: RunRecord, templates: Templates) -> None:
    for name, content in _reports(record, templates):
        path = record.directory / name.lstrip("/")
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        with replacing(path) as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                file.write(piece.encode(errors="replace") if isinstance(piece, str) else piece)


def withdraw_reports(run_dir: Path) -> None:
    """Remove the files that state a verdict which no longer holds."""
    for name in (*_WITH_A_VERDICT, STATUS_FILE):
        with suppress(OSError):
            (run_dir / name).unlink()


def copy_logs(record: RunRecord, target: Path) -> None:
    """The logs of each case's deciding attempt, laid out as in `results/logs`."""
    for attempt in filter(None, (result.deciding for result in record.results)):
        logs = (record.directory / attempt.files.log).parent
        for log in (record.directory / name for name in attempt.files.logs()):
            copy = target / log.relative_to(logs)
            if log.is_file() and log.resolve() != copy.resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(log, copy)


def _reports(record: RunRecord, templates: Templates) -> Iterator[tuple[str, _Content]]:
    """Each file's name and content. effective_rc.txt comes last, since callers wait for it."""
    directories = directories_of(record)
    yield "junit.xml", junit_xml(record)
    if has_inner_tests(record):
        yield "junit-tests.xml", junit_tests_xml(record)
    yield "report.json", run_report(record)
    yield "report.html", report_page(record, templates)
    yield "FINAL_REPORT.md", final_report(record, templates)
    yield "ALL_CASE_TIMINGS.tsv", timings_table(record)
    yield "FAILURES.tsv", failures_table(record)
    yield "trace.json", trace_json(record)
    yield "metrics.prom", metrics_text(record)
    suggestions = templates.render("suggestions.md.j2", suggestions=record.start.plan.suggestions)
    for directory in directories:
        for name, content in _reports_of(directory, record, templates, suggestions):
            yield f"{directory.name}/{name}", content
    yield STATUS_FILE, status_text(record, directories)
    yield "effective_rc.txt", f"{record.exit_code}\n"


def _reports_of(
    directory: Directory, record: RunRecord, templates: Templates, suggestions: str
) -> Iterator[tuple[str, _Content]]:
    yield "meta.txt", meta_text(record, directory)
    yield from console_logs(directory)
    rows = [devkit_row(record, *entry, base=f"{record.directory}/") for entry in directory.entries]
    report = directory_report(record, rows, directory.cards(record), directory.host)
    report["format"] = REPORT_FORMAT
    wanted = record.start.options.report_format
    if wanted in ("all", "json"):
        yield "results/report.json", pretty(report)
    if wanted in ("all", "markdown"):
        values = {"name": directory.name, "report": report, "notes": summaries.notes(record)}
        yield "results/report.md", templates.render("report.md.j2", **values)
    yield "results/suggestions.md", suggestions
