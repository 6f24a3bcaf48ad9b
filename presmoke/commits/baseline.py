"""Read the run that this one is compared with."""

from pathlib import Path

import msgspec
from msgspec import Struct

from presmoke.errors import PresmokeError
from presmoke.files import read_text
from presmoke.model.case import CaseKey
from presmoke.model.layout import JOURNAL
from presmoke.model.outcome import Reason, Status
from presmoke.model.profile import Kernel, KernelTimings
from presmoke.record.fold import load_run
from presmoke.record.run import RunRecord
from presmoke.record.timing_reports import MAX_REPORT_BYTES
from presmoke.record.upgrade import reason_from_text
from presmoke.report.results_json import REPORT_FORMAT, run_report


class _Attempt(Struct):
    host: str
    cards: tuple[int, ...]
    status: Status
    log_file: str
    profile: str | None = None


class _Card(Struct):
    host: str
    id: int
    name: str | None = None


class Result(Struct):
    example: str
    mode: str
    status: Status
    reason: str = ""
    rc: int | None = None
    blame: str | None = None
    fingerprint: str | None = None
    """Also set for a known failure that was let through."""
    origin: str | None = None
    log_file: str | None = None
    kernels: tuple[Kernel, ...] = ()
    attempts: tuple[_Attempt, ...] = ()

    @property
    def has_failed(self) -> bool:
        """Also true of a known failure that was let through."""
        return self.status is Status.FAIL or self.origin == "known"

    @property
    def was_blocked(self) -> bool:
        return reason_from_text(self.status, self.reason) is Reason.PREREQUISITE_FAILED


class _Format(Struct):
    format: int = REPORT_FORMAT


class Baseline(Struct):
    """The parts of a `report.json` that a comparison needs."""

    run_id: str
    arch: str
    virtual: bool
    partial: bool
    results: list[Result]
    commit: str | None = None
    cann: str | None = None
    cards: list[_Card] = []

    def by_case(self) -> dict[CaseKey, Result]:
        return {CaseKey(result.example, result.mode): result for result in self.results}

    def kernel_timings(self) -> dict[CaseKey, KernelTimings]:
        """Of the cases that ran to their end with a profile."""
        names = {(card.host, card.id): card.name for card in self.cards}
        timings = {}
        for key, result in self.by_case().items():
            for attempt in (a for a in result.attempts if a.log_file == result.log_file):
                if attempt.status is Status.PASS and (attempt.profile or result.kernels):
                    used = {names.get((attempt.host, card)) for card in attempt.cards}
                    card_name = ", ".join(sorted(filter(None, used))) or None
                    timings[key] = KernelTimings(result.kernels, self.arch, card_name, True)
        return timings


def read_baseline(path: Path) -> Baseline:
    """`path` is a run directory or its `report.json`."""
    if (path / JOURNAL).exists():
        return baseline_of(load_run(path))
    file = path / "report.json" if path.is_dir() else path
    text = read_text(file, limit=MAX_REPORT_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_Format).format) > REPORT_FORMAT:
            raise PresmokeError(f"{file}: format {version} needs a newer presmoke")
        return msgspec.json.decode(text, type=Baseline)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PresmokeError(f"{file}: not the report.json of a whole run: {error}") from None


def baseline_of(record: RunRecord) -> Baseline:
    report = msgspec.json.decode(b"".join(run_report(record)), type=Baseline)
    return msgspec.structs.replace(report, cann=record.fingerprint.cann)
