"""Annotations and the step summary, for GitHub Actions."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from presmoke.causes.groups import Cause, causes_of, let_through
from presmoke.causes.readers.compilers import DIAGNOSTIC
from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.markdown import step_summary
from presmoke.report.templates import Templates
from presmoke.util.text import count, one_line, shorten

MAX_ANNOTATIONS = 10
"""GitHub shows no more than this many errors, and as many warnings, for a step."""
MAX_SUMMARY_BYTES = 2**20
"""GitHub drops a step summary that is longer than this."""


def annotations(record: RunRecord, environ: Mapping[str, str]) -> Iterator[str]:
    """An error for each cause and problem; a warning for each bad card, flaky case and such."""
    workspace = Path(environ.get("GITHUB_WORKSPACE") or record.start.project_root)
    errors = [_command("error", [problem], title="presmoke") for problem in record.problems]
    errors += (_error(record, cause, workspace) for cause in causes_of(record)[:MAX_ANNOTATIONS])
    warnings = []
    if known := let_through(record):
        title = f"{count(len(known), 'known failure')} let through"
        warnings.append(_command("warning", [summaries.names(known)], title=title))
    warnings += [
        _command("warning", [card.evidence], title=f"{name} quarantined")
        for card in summaries.quarantined(record)
        for name in [summaries.place(record, card.host, [card.card.id])]
    ]
    warnings += (_command("warning", [warning], title="presmoke") for warning in record.warnings)
    warnings += (
        _command("warning", [result.evidence], title=f"{result.case.label} is flaky")
        for result in record.flaky
    )
    if record.nothing_ran and not errors:
        warnings.append(_command("warning", summaries.notes(record), title="presmoke"))
    yield from errors[:MAX_ANNOTATIONS]
    yield from warnings[:MAX_ANNOTATIONS]


def append_step_summary(record: RunRecord, templates: Templates, path: str) -> None:
    text = step_summary(record, templates).encode(errors="replace")
    with open(path, "ab") as file:
        room = max(0, MAX_SUMMARY_BYTES - file.tell())
        file.write(text if len(text) <= room else text[: text.rfind(b"\n", 0, room) + 1])


def _error(record: RunRecord, cause: Cause, workspace: Path) -> str:
    first, results = cause.first, cause.results
    others = f" and {count(len(results) - 1, 'other case')}" if len(results) > 1 else ""
    lines = [cause.headline]
    lines += [f"{summaries.FAULTS[first.blame]}; {first.evidence}"] if first.evidence else []
    lines += [summaries.names(results)] if others else []
    lines.append(f"reproduce: {summaries.reproduce(record, first)}")
    lines.append(f"by hand: {summaries.exec_command(record, first)}")
    title = f"{first.case.label}{others} failed" + (f" ({first.origin})" if first.origin else "")
    return _command("error", lines, title=title, **_source_location(cause.headline, workspace))


def _source_location(headline: str, workspace: Path) -> dict[str, str]:
    """The file and line of a compiler's error, if its path is absolute and in the workspace."""
    if found := DIAGNOSTIC.match(headline):
        file = Path(os.path.normpath(found["file"]))
        if file.is_absolute() and file.is_relative_to(workspace):
            return {"file": str(file.relative_to(workspace)), "line": found["line"]}
    return {}


def _command(name: str, lines: list[str], **properties: str) -> str:
    pairs = (
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{name} {','.join(pairs)}::{'%0A'.join(map(_escape, lines))}\n"


def _escape(text: str) -> str:
    """Escape text for a workflow command, and defuse the older `##[` syntax in it."""
    return shorten(one_line(text), 1000).replace("%", "%25").replace("##[", "## [")
