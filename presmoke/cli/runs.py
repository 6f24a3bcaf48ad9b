"""What the subcommands that read finished runs have in common."""

import os
from pathlib import Path

from presmoke.cloud.url import is_url
from presmoke.record.directory import tidy
from presmoke.record.run import RunRecord
from presmoke.report.console import Console
from presmoke.report.templates import Templates
from presmoke.report.write import write_reports


def local_run(given: str, download_into: Path) -> Path:
    """The directory of a run that is named by a path, or by the URL of an upload."""
    if not is_url(given):
        return Path(os.path.abspath(given))
    from presmoke.cloud.download import fetch_run

    return fetch_run(given, download_into, os.environ).absolute()


def publish(record: RunRecord, templates: Templates, console: Console) -> int:
    """Write the reports, and end as the gate would have."""
    tidy(record)
    write_reports(record, templates)
    console.summarise(record, templates)
    console.last_line(passed=record.exit_code == 0)
    return record.exit_code
