"""The attempts that are filed in each `full_card*` and `retry_*` directory, and its own files."""

import shlex
from collections.abc import Iterator

from msgspec import Struct

from presmoke.model.layout import Directories
from presmoke.model.outcome import Status
from presmoke.record.run import Attempt, CardRecord, CaseResult, RunRecord
from presmoke.report import summaries
from presmoke.util.text import local_time, one_line


class Directory(Struct):
    name: str
    host: str | None
    card_ids: tuple[int, ...]
    entries: list[tuple[CaseResult, Attempt | None]] = []

    @property
    def is_retry(self) -> bool:
        return self.name.startswith("retry_")

    @property
    def attempts(self) -> list[Attempt]:
        return [attempt for _, attempt in self.entries if attempt]

    @property
    def card(self) -> str:
        return ",".join(map(str, self.card_ids))

    @property
    def rc(self) -> int:
        return int(any((a or result).status is Status.FAIL for result, a in self.entries))

    def span(self, record: RunRecord) -> tuple[float, float]:
        if not self.is_retry:
            return record.start.time, record.ended
        return min(a.steps[0].started for a in self.attempts), max(a.ended for a in self.attempts)

    def cards(self, record: RunRecord) -> list[CardRecord]:
        refs = ((self.host or "", card_id) for card_id in self.card_ids)
        return [record.cards[ref] for ref in refs if ref in record.cards]

    def arguments(self, record: RunRecord) -> str:
        if self.is_retry:
            case = self.entries[0][0].case
            return shlex.join([case.node_id] if case.node_id else ["--exact-filter", case.id])
        return shlex.join(record.start.options.selection)


def directories_of(record: RunRecord) -> list[Directory]:
    """The run's directories. Every card of the pool has one, also if it got no case."""
    names = Directories(record.hosts.values())
    found: dict[str, Directory] = {}
    for host in record.hosts.values():
        for card in host.pool:
            name = names.for_first_attempts(host.name, [card.id])
            found[name] = Directory(name, host.name, (card.id,))
    fallback = names.for_first_attempts(None, [])
    home = found.setdefault(fallback, Directory(fallback, next(iter(record.hosts), None), (0,)))
    for result in record.results:
        if not result.attempts:
            home.entries.append((result, None))
        for attempt in result.attempts:
            name = attempt.files.directory
            if name not in found:
                found[name] = Directory(name, attempt.host, attempt.cards or home.card_ids)
            found[name].entries.append((result, attempt))
    return list(found.values())


def meta_text(record: RunRecord, directory: Directory) -> str:
    start, options = record.start, record.start.options
    slots = summaries.slots_of(record, directory.host)
    began, ended = directory.span(record)
    before = {
        "name": directory.name,
        "started_at": local_time(began),
        "project_root": start.project_root,
        "git": start.commit or "",
        "arch": start.plan.arch,
        "modes": ",".join(start.plan.modes),
        "schedule": options.schedule,
        "schedule_report": options.schedule_report,
        "schedule_file": options.schedule_file,
        "strict_schedule": int(options.strict_schedule),
        "jobs": slots.jobs,
        "npu_slots": slots.npu_slots,
        "cpu_run_slots": slots.cpu_run_slots,
        "make_jobs": slots.make_jobs,
        "timeout": f"{options.timeout:g}",
        "cpu_run_timeout": f"{options.cpu_run_timeout:g}",
        "werror": int(options.werror),
        "card": directory.card,
        "extra_args": directory.arguments(record),
        "runner_mode": "case-runner",
        "host": directory.host or "",
        "virtual": int(record.is_virtual),
    }
    after = {
        "finished_at": local_time(ended),
        "rc": directory.rc,
        "elapsed_sec": round(ended - began),
    }
    lines = [
        *(f"{key}={one_line(str(value))}" for key, value in before.items()),
        *_snapshots(record, directory, "before"),
        *(f"{key}={value}" for key, value in after.items()),
        *_snapshots(record, directory, "after"),
    ]
    for snapshot in record.snapshots if not directory.is_retry else ():
        if snapshot.host == directory.host and _explains(snapshot.occasion, record, directory):
            lines += _wrapped(snapshot.occasion, snapshot.text)
    return "\n".join(lines) + "\n"


def _explains(occasion: str, record: RunRecord, directory: Directory) -> bool:
    """Whether a snapshot from the middle of the run belongs in this directory."""
    if occasion == "quarantine":
        return any(card.state == "quarantined" for card in directory.cards(record))
    return occasion not in ("before", "after") and bool(directory.rc)


def _snapshots(record: RunRecord, directory: Directory, occasion: str) -> list[str]:
    texts = [s.text for s in record.snapshots if (s.host, s.occasion) == (directory.host, occasion)]
    return _wrapped(occasion, texts[-1] if texts else "no snapshot was taken")


def _wrapped(occasion: str, text: str) -> list[str]:
    return [f"npu_smi_{occasion}_begin", text.rstrip("\n"), f"npu_smi_{occasion}_end"]


def console_logs(directory: Directory) -> Iterator[tuple[str, str]]:
    """`stdout.log` has a line for each attempt, and `stderr.log` those of the failed ones."""
    lines = []
    for result, attempt in directory.entries:
        outcome = attempt or result
        status = outcome.status.value if outcome.status else ""
        lines.append(one_line(f"{status} {result.case.label} {outcome.reason}".rstrip()) + "\n")
    yield "stdout.log", "".join(lines)
    yield "stderr.log", "".join(line for line in lines if line.startswith(Status.FAIL.value))
