"""The operators that took the most time, summed over all ranks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from presmoke.model.profile import OperatorTime
from presmoke.profiling.discover import MSPROF_OUTPUT, Found, RankDirectory
from presmoke.profiling.formats import csv_number, read_csv
from presmoke.profiling.notes import Notes, printable
from presmoke.profiling.records import RankProfile
from presmoke.profiling.timeline import newest_export

TOP = 50
# The second header of each is that of kernel_details.csv, the frameworks' copy of op_summary.
_COLUMNS = (("Task Duration(us)", "Duration(us)"), ("OP Type", "Type"), ("Op Name", "Name"))


def top_operators(
    found: Found, ranks: Sequence[RankProfile], notes: Notes
) -> tuple[OperatorTime, ...]:
    """By operator type, which is stable from run to run. Without a summary: communication ops."""
    return _top(_summarised_calls(found, notes)) or _top(_communication_calls(ranks))


def _top(calls: Iterable[tuple[str, float]]) -> tuple[OperatorTime, ...]:
    counts: Counter[str] = Counter()
    totals: dict[str, float] = defaultdict(float)
    for name, duration_us in calls:
        counts[name] += 1
        totals[name] += duration_us
    names = sorted(totals, key=lambda name: (-totals[name], name))[:TOP]
    return tuple(OperatorTime(printable(n), counts[n], round(totals[n], 4)) for n in names)


def _summarised_calls(found: Found, notes: Notes) -> Iterator[tuple[str, float]]:
    files = [
        (f"rank {rank}", path) for rank, each in found.ranks.items() for path in _summaries(each)
    ]
    for directory in found.loose_summaries:
        files += [("", path) for path in newest_export(directory, "op_summary", ".csv")]
    for subject, path in files:
        with notes.gap_on_error(subject):
            for line, (duration, op_type, name) in read_csv(path, _COLUMNS, required=0):
                if op_type or name:
                    yield op_type or name, csv_number(duration, path, line)


def _summaries(directory: RankDirectory) -> list[Path]:
    if directory.layout == "msprof":
        return newest_export(directory.path / MSPROF_OUTPUT, "op_summary", ".csv")
    for place in (directory.output, *directory.path.glob(f"PROF_*/{MSPROF_OUTPUT}")):
        if files := newest_export(place, "op_summary", ".csv"):
            return files
    return list(directory.output.glob("kernel_details.csv"))


def _communication_calls(ranks: Sequence[RankProfile]) -> Iterator[tuple[str, float]]:
    for profile in ranks:
        for series in (profile.times or {}).values():
            for op in series.ops:
                yield op.name.partition("__")[0], op.times.elapsed_ms * 1000
