"""Write the reports, update the history and upload the run."""

from collections.abc import Mapping
from contextlib import suppress

from presmoke.causes.diagnosis import diagnose
from presmoke.causes.groups import headlines_of
from presmoke.model.events import RunFinished, RunStopped
from presmoke.record.directory import tidy
from presmoke.record.fold import fold
from presmoke.record.history import History
from presmoke.record.recorder import Recorder
from presmoke.record.run import CaseResult, RunRecord
from presmoke.report.console import Console
from presmoke.report.templates import Templates
from presmoke.report.write import copy_logs, withdraw_reports, write_reports
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupted, Interrupts


def write_up(recorder: Recorder, templates: Templates) -> RunRecord:
    """A run whose journal or reports could not be written is red, in whatever can be written."""
    journal = recorder.journal
    recorder.note(RunFinished())
    record, problem = recorder.builder.finish(), journal.error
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
        History(settings.history_path).add(record, _causes(record))
    except PresmokeError as error:
        if str(error) not in record.warnings:
            console.warn(str(error))


def _causes(record: RunRecord) -> dict[CaseResult, str]:
    """The headline of each failure, and of the first failed try of each flaky case."""
    tries = {r: next(a for a in r.attempts if a.went_wrong) for r in record.flaky}
    return {r: diagnose(record, a).headline for r, a in tries.items()} | headlines_of(record)


def check_destinations(settings: Settings, environ: Mapping[str, str]) -> None:
    """A mistake in them should show before the run, and not after it."""
    if settings.upload is not None:
        from presmoke.cloud.url import check_url

        check_url(settings.upload)
    if settings.otlp_endpoint is not None:
        from presmoke.cloud.otlp.config import read_config

        read_config(settings.otlp_endpoint, environ)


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
    errands = [("upload", _upload, settings.upload)]
    if not record.start.options.dry_run:  # A dashboard would show it as a run that passed.
        errands.append(("OTLP export", _export, settings.otlp_endpoint))
    interrupts.received.clear()  # A run that was cancelled is still worth keeping.
    for name, send, url in errands:
        if url is not None:
            try:
                with interrupts.raising():
                    console.say(send(record, url, environ))
            except (PresmokeError, OSError, ImportError, Interrupted) as error:
                console.warn(f"the {name} failed, which does not change the verdict: {error}")


def _upload(record: RunRecord, url: str, environ: Mapping[str, str]) -> str:
    from presmoke.cloud.upload import upload_run

    return f"uploaded to {upload_run(record.directory, url, environ)}"


def _export(record: RunRecord, url: str, environ: Mapping[str, str]) -> str:
    from presmoke.bootstrap import extras

    extras.require("otlp")

    from presmoke.cloud.otlp.config import read_config
    from presmoke.cloud.otlp.export import export_run
    from presmoke.report.prometheus import run_gauges

    config = read_config(url, environ)
    try:
        export_run(record, run_gauges(record), config)
    except PresmokeError as error:
        raise PresmokeError(f"{config.server}: {error}") from None
    return f"sent spans and metrics to {config.server}"
