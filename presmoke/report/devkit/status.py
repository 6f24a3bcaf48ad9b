"""`status.txt`: the milestones of the run, under the shell script's names."""

from collections.abc import Iterator, Sequence

from presmoke.model.events import (
    CardQuarantined,
    CaseEvent,
    RunResumed,
    RunStarted,
    RunStopped,
    VendorsCleaning,
)
from presmoke.model.outcome import Reason
from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.devkit.card_directories import Directory
from presmoke.util.text import local_time, one_line

STATUS_FILE = "status.txt"

_Line = tuple[float, str]


def opening_status(record: RunRecord) -> str:
    """The text of `status.txt` while the run goes on."""
    return _format(list(_from_events(record)))


def status_text(record: RunRecord, directories: Sequence[Directory]) -> str:
    lines = list(_from_events(record))
    # The script cleans before it runs, and readers of this file rely on that order.
    ready = max(time for time, text in lines[:3] if text.startswith(("presmoke_start", "vendors")))
    lines += _retry_summary(record, directories)
    for directory in directories:
        lines += ((max(time, ready), text) for time, text in _of_directory(record, directory))
    lines.sort(key=lambda line: line[0])
    lines.append((record.ended, f"final_report_written {record.directory}/FINAL_REPORT.md"))
    done = f"presmoke_done out_root={record.directory} effective_rc={record.exit_code}"
    return _format([*lines, (record.ended, done)])


def _format(lines: Sequence[_Line]) -> str:
    return "".join(f"[{local_time(time)}] {one_line(text)}\n" for time, text in lines)


def _from_events(record: RunRecord) -> Iterator[_Line]:
    for event in record.events:
        match event:
            case CaseEvent():  # Nearly all are.
                pass
            case RunStarted():
                yield event.time, f"presmoke_start out_root={record.directory}"
            case RunResumed():
                yield event.time, "presmoke_resume"
            case RunStopped():
                yield event.time, f"presmoke_stop reason={event.reason}"
            case CardQuarantined():
                yield event.time, f"card_quarantined card={event.card} evidence={event.evidence}"
            case VendorsCleaning():
                fields = {"dir": event.directory, "reason": event.reason}
                shown = "".join(f" {key}={value}" for key, value in fields.items() if value)
                yield event.time, f"vendors_clean_{event.phase}{shown}"


def _retry_summary(record: RunRecord, directories: Sequence[Directory]) -> Iterator[_Line]:
    timed_out = [r for r in record.results if r.attempts and r.attempts[0].kind is Reason.TIMEOUT]
    retries = [directory.span(record)[0] for directory in directories if directory.is_retry]
    if retries:
        yield min(retries), f"retry_timeouts count={sum(len(r.attempts) > 1 for r in timed_out)}"
    else:
        reason = "no_retry_cards" if record.start.options.retries else "retries_off"
        yield record.ended, f"retry_skip reason={reason if timed_out else 'no_timeouts'}"


def _of_directory(record: RunRecord, directory: Directory) -> Iterator[_Line]:
    plan, options = record.start.plan, record.start.options
    slots = summaries.slots_of(record, directory.host)
    began, ended = directory.span(record)
    where = f"name={directory.name} card={directory.card}"
    retried = directory.entries if directory.is_retry else []
    for result, _ in retried:
        yield began, f"retry_start example={result.case.id} card={directory.card}"
    how = (
        f"arch={plan.arch} modes={','.join(plan.modes)} jobs={slots.jobs} "
        f"npu_slots={slots.npu_slots} cpu_run_slots={slots.cpu_run_slots} "
        f"make_jobs={slots.make_jobs} timeout={options.timeout:g} "
        f"cpu_run_timeout={options.cpu_run_timeout:g} schedule={options.schedule} "
        f"werror={int(options.werror)} args={directory.arguments(record)}"
    )
    yield began, f"run_start {where} {how}"
    yield ended, f"run_done {where} rc={directory.rc} elapsed_sec={round(ended - began)}"
    for result, attempt in retried:
        status = (attempt.status if attempt else None) or result.status
        yield (
            ended,
            f"retry_done example={result.case.id} card={directory.card} status={status.value}",
        )
