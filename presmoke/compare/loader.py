"""Read a run that is to be compared: a run directory, a `report.json` or the URL of an upload."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from presmoke.causes.diagnosis import diagnose
from presmoke.cloud.url import is_url
from presmoke.compare.report_file import Report
from presmoke.model.events import Event
from presmoke.model.layout import JOURNAL
from presmoke.record.fold import RecordBuilder
from presmoke.record.journal import read_journal
from presmoke.record.timing_reports import MAX_REPORT_BYTES
from presmoke.report.results_json import REPORT_FORMAT, run_report
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text


class _Format(Struct):
    format: int = REPORT_FORMAT


def load_report(given: str, start: Path, environ: Mapping[str, str]) -> Report:
    """A relative path begins at `start`."""
    if not is_url(given):
        return _read(start / given)
    from presmoke.cloud.download import fetch_run

    with tempfile.TemporaryDirectory(prefix="presmoke-") as downloads:
        return _read(fetch_run(given, Path(downloads), environ))


def _read(path: Path) -> Report:
    file = path / "report.json" if path.is_dir() else path
    if (path / JOURNAL).exists() or not file.exists():
        return report_of(path, read_journal(path))
    text = read_text(file, limit=MAX_REPORT_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_Format).format) > REPORT_FORMAT:
            raise PresmokeError(f"{file}: format {version} needs a newer presmoke")
        return msgspec.json.decode(text, type=Report)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PresmokeError(f"{file}: not the report.json of a whole run: {error}") from None


def report_of(run_dir: Path, events: Sequence[Event]) -> Report:
    """The report of a run that has ended with these events."""
    builder = RecordBuilder(run_dir, events)
    record = builder.finish()
    report = msgspec.json.decode(b"".join(run_report(record)), type=Report)
    report.cann = record.fingerprint.cann
    for reported, result in zip(report.results, record.results, strict=True):
        counting = (a for a in result.attempts if a.has_failed and not builder.evidence.is_void(a))
        reported.signatures = frozenset(diagnose(record, each).signature for each in counting)
    return report
