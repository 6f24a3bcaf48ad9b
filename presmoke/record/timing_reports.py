"""Read timings from the reports of an earlier run: ours, or the shell script's."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from presmoke.model.case import CaseKey, Timing
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

TIMINGS_FILE = "ALL_CASE_TIMINGS.tsv"
MAX_REPORT_BYTES = 512 * 2**20
MAX_STEP_SECONDS = 10**9
_STEP = re.compile(r"\s*(\w+):\s*([^s/]+)s(/.*|\s*)")


class _Step(Struct):
    kind: str
    duration_s: Annotated[float, Meta(ge=0, le=MAX_STEP_SECONDS)]
    rc: int | None = 0


class _Attempt(Struct):
    steps: list[_Step] | None = None


class _Result(Struct):
    example: str
    mode: str = "npu"
    arch: str = ""
    steps: list[_Step] | None = None
    attempts: list[_Attempt] | None = None


class _Report(Struct):
    results: list[_Result]
    virtual: bool | None = None
    """The shell script does not say."""


def read_timings(path: Path, arch: str, virtual: bool | None) -> dict[CaseKey, Timing]:
    """Those of this arch and this kind of card; with `virtual=None`, of either kind."""
    timings = {}
    for file in _report_files(path):
        for report in _read(file):
            if None not in (virtual, report.virtual) and virtual != report.virtual:
                continue
            for result in report.results:
                attempts: Sequence[_Attempt | _Result] = result.attempts or [result]
                passed = [step for each in attempts for step in each.steps or () if step.rc == 0]
                if passed and result.arch in (arch, ""):
                    timings[CaseKey(result.example, result.mode.lower())] = _timing(passed)
    return timings


def _report_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [path / name for name in ("report.json", TIMINGS_FILE) if (path / name).exists()]
    files = files[:1] or sorted(path.glob("**/results/report.json"))
    if not files:
        raise PresmokeError(f"{path}: holds neither a report.json nor an {TIMINGS_FILE}")
    return files


def _read(file: Path) -> list[_Report]:
    text = read_text(file, limit=MAX_REPORT_BYTES)
    try:
        if text.lstrip().startswith(("{", "[")):
            return [msgspec.json.decode(text, type=_Report)]
        return list(_from_table(text))
    except (ValueError, msgspec.MsgspecError, RecursionError, csv.Error) as error:
        raise PresmokeError(f"{file}: not a report with timings: {error}") from None


def _from_table(text: str) -> Iterator[_Report]:
    """A report for each row, since each says for itself whether its cards were virtual."""
    csv.field_size_limit(MAX_REPORT_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter="\t")
    rows = ([cell.strip() for cell in row] for row in reader)
    header = next((row for row in rows if {"example", "steps"} <= set(map(str.lower, row))), None)
    if header is None:
        raise ValueError("expected tab-separated columns, among them example and steps")
    for cells in filter(any, rows):
        row = dict(zip(map(str.lower, header), cells + [""] * len(header), strict=False))
        try:
            steps = [_step(part) for part in row["steps"].split(";") if part.strip()]
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
        result = _Result(row["example"], row.get("mode") or "npu", row.get("arch", ""), steps)
        yield _Report([result], {"1": True, "0": False}.get(row.get("virtual", "")))


def _step(text: str) -> _Step:
    match = _STEP.fullmatch(text)
    if match is None:
        raise ValueError(f"expected a step such as run:1.5s, not {text.strip()[:60]!r}")
    fields = {"kind": match[1], "duration_s": float(match[2]), "rc": int("rc=" in match[3])}
    return msgspec.convert(fields, _Step)


def _timing(steps: Sequence[_Step]) -> Timing:
    seconds = {step.kind: step.duration_s for step in steps}
    build = seconds.get("clean", 0) + seconds.get("build", 0)
    return Timing(build, seconds.get("run", 0), seconds.get("verify", 0))
