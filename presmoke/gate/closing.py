"""What follows the last stage: the reports, the history, and copies elsewhere."""

from collections.abc import Mapping
from contextlib import suppress

from presmoke.errors import PresmokeError
from presmoke.gate.interrupts import Interrupted, Interrupts
from presmoke.gate.recorder import Recorder
from presmoke.model.events import RunFinished, RunStopped
from presmoke.record.directory import tidy
from presmoke.record.fold import fold
from presmoke.record.history import History
from presmoke.record.run import RunRecord
from presmoke.report.console import Console
from presmoke.report.templates import Templates
from presmoke.report.write import copy_logs, withdraw_reports, write_reports
from presmoke.settings.table import Settings


def write_up(recorder: Recorder, templates: Templates) -> RunRecord:
    """A run whose journal or reports could not be written is red, in whatever can be written."""
    journal = recorder.journal
    recorder.note(RunFinished())
    record, problem = recorder.folder.finish(), journal.error
    if problem is None and not journal.is_in_place():
        problem = f"{journal.path} was removed"
    if problem is None:
        try:
            tidy(record)
            write_reports(record, templates)
        except OSError as error:
            problem = f"{error.filename or record.directory}: {error.strerror}"
        else:
            return record
    withdraw_reports(record.directory)
    journal.take_back_last()
    journal.append(RunStopped(reason=f"the run cannot be recorded: {problem}"))
    journal.append(RunFinished())
    record = fold(record.directory, journal.events)
    with suppress(OSError):
        write_reports(record, templates)
    return record


def keep_history(record: RunRecord, settings: Settings, console: Console) -> None:
    try:
        History(settings.history_path).add(record)
    except PresmokeError as error:
        if str(error) not in record.warnings:
            console.warn(str(error))


def send_copies(
    record: RunRecord,
    settings: Settings,
    environ: Mapping[str, str],
    console: Console,
    interrupts: Interrupts,
) -> None:
    """None of this bears on the verdict."""
    if settings.log_dir is not None:
        try:
            copy_logs(record, settings.log_dir)
        except OSError as error:
            console.warn(f"cannot copy the logs to {settings.log_dir}: {error.strerror}")
    if settings.upload is not None:
        from presmoke.cloud.progress import showing_progress
        from presmoke.cloud.upload import upload_run

        interrupts.received.clear()  # A run that was cancelled is still worth keeping.
        try:
            with interrupts.raising(), showing_progress("uploading") as progress:
                url = upload_run(record.directory, settings.upload, environ, progress)
        except (PresmokeError, Interrupted) as error:
            console.warn(f"the upload failed, which does not change the verdict: {error}")
        else:
            console.say(f"uploaded to {url}")
