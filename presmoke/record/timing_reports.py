"""Read timings from the reports of an earlier run: ours, or the shell script's."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from presmoke.errors import PresmokeError
from presmoke.files import read_text
from presmoke.model.case import CaseKey, Timing

TIMINGS_FILE = "ALL_CASE_TIMINGS.tsv"
MAX_REPORT_BYTES = 512 * 2**20
_STEP = re.compile(r"(\w+):\s*([0-9.]+)s((?:/[^;]*)?)")


class _Row(NamedTuple):
    key: CaseKey
    arch: str
    virtual: bool | None
    passed_steps: list[tuple[str, float]]


def read_timings(path: Path, arch: str, virtual: bool) -> dict[CaseKey, Timing]:
    """Those that apply to this arch and this kind of card. The script does not say its kind."""
    if path.is_dir():
        files = [path / name for name in ("report.json", TIMINGS_FILE) if (path / name).exists()]
        files = files[:1] or sorted(path.glob("**/results/report.json"))
        if not files:
            raise PresmokeError(f"{path}: holds neither a report.json nor an {TIMINGS_FILE}")
    else:
        files = [path]
    timings = {}
    for file in files:
        text = read_text(file, limit=MAX_REPORT_BYTES).strip()
        try:
            is_json = text.startswith(("{", "["))
            rows = list(_from_json(json.loads(text)) if is_json else _from_table(text))
        except (ValueError, TypeError, AttributeError, RecursionError, csv.Error) as error:
            raise PresmokeError(f"{file}: not a report with timings: {error}") from None
        except KeyError as error:
            raise PresmokeError(f"{file}: not a report with timings: {error} is missing") from None
        for row in rows:
            if row.arch in (arch, "") and row.virtual in (virtual, None) and row.passed_steps:
                timings[row.key] = _timing(row.passed_steps)
    return timings


def _from_json(report: dict[str, Any]) -> Iterator[_Row]:
    for result in report["results"]:
        attempts = result.get("attempts") or [result]
        steps = [step for attempt in attempts for step in attempt.get("steps") or ()]
        yield _Row(
            CaseKey(str(result["example"]), str(result.get("mode", "npu")).lower()),
            result.get("arch", ""),
            report.get("virtual"),
            [(step["kind"], float(step["duration_s"])) for step in steps if step.get("rc", 0) == 0],
        )


def _from_table(text: str) -> Iterator[_Row]:
    csv.field_size_limit(MAX_REPORT_BYTES)
    rows = ([cell.strip() for cell in row] for row in csv.reader(io.StringIO(text), delimiter="\t"))
    header = next((row for row in rows if "example" in map(str.lower, row)), None)
    if header is None:
        raise ValueError("expected tab-separated columns, one of them named example")
    for cells in filter(any, rows):
        row = dict(zip(map(str.lower, header), cells + [""] * len(header), strict=False))
        steps = _STEP.findall(row["steps"])
        yield _Row(
            CaseKey(row["example"], row.get("mode", "").lower() or "npu"),
            row.get("arch", ""),
            {"1": True, "0": False}.get(row.get("virtual", "")),
            [(kind, float(seconds)) for kind, seconds, notes in steps if "rc=" not in notes],
        )


def _timing(steps: Iterable[tuple[str, float]]) -> Timing:
    seconds = {kind: duration for kind, duration in steps if 0 <= duration < math.inf}
    build = seconds.get("clean", 0) + seconds.get("build", 0)
    return Timing(build, seconds.get("run", 0), seconds.get("verify", 0))
