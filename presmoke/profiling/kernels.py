"""Sum up launches by kernel and by operator type."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from presmoke.model.profile import Kernel, Method, OperatorTime
from presmoke.profiling.kernel_tables import KernelTable
from presmoke.profiling.launches import (
    KernelKey,
    Launches,
    Series,
    read_chip,
    read_csv_export,
    read_database,
    read_op_profile,
)
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.slowdowns import warm_up
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line

TOP_OPERATORS = 50
BATCHES = 5

_READERS = {"csv": read_csv_export, "database": read_database, "msprof op": read_op_profile}


class OperatorTotals:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.total_us: dict[str, float] = defaultdict(float)

    def add(self, name: str, calls: int, total_us: float) -> None:
        self.calls[name] += calls
        self.total_us[name] += total_us

    def update(self, other: "OperatorTotals | Launches") -> None:
        for name, calls in other.calls.items():
            self.add(name, calls, other.total_us[name])

    def top(self) -> tuple[OperatorTime, ...]:
        totals = self.total_us
        names = sorted(totals, key=lambda name: (-totals[name], name))[:TOP_OPERATORS]
        return tuple(OperatorTime(one_line(n), self.calls[n], round(totals[n], 4)) for n in names)


class KernelTotals:
    """What has been read of a job's kernel tables."""

    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self.operators = OperatorTotals()
        self._fingerprints: set[int] = set()

    def update(self, other: "KernelTotals") -> None:
        self.kernels += other.kernels
        self.operators.update(other.operators)
        self._fingerprints |= other._fingerprints

    def read(self, tables: Iterable[KernelTable], rank: int | None, notes: ReadingNotes) -> None:
        """Processes that ran a kernel on the same device share its entry."""
        processes: dict[tuple[KernelKey, Method, str | None], list[Series]] = defaultdict(list)
        for table in sorted(tables, key=lambda table: table.may_be_copy):
            with notes.gap_on_error("" if rank is None else f"rank {rank}"):
                launches = read_launches(table, notes)
                if (fingerprint := launches.fingerprint) is not None:
                    if table.may_be_copy and fingerprint in self._fingerprints:
                        continue
                    self._fingerprints.add(fingerprint)
                self.operators.update(launches)
                for key, series in launches.kernels.items():
                    processes[key, launches.method, launches.chip].append(series)
        self.kernels += [summarise(*about, rank, some) for about, some in processes.items()]


def read_launches(table: KernelTable, notes: ReadingNotes) -> Launches:
    launches = _READERS[table.kind](table.paths)
    if table.database:
        with suppress(PresmokeError):  # The readers that need this file name its damage.
            launches.chip = read_chip(table.database)
    if launches.left_out:
        launches.warnings.append(f"{launches.left_out:,} of its launches lack a name or a duration")
    if table.may_be_copy and not launches.calls:
        launches.warnings.append("holds no launches")
    notes.warnings += [f"{table.paths[0]}: {warning}" for warning in launches.warnings]
    return launches


def summarise(
    key: KernelKey, method: Method, chip: str | None, rank: int | None, processes: list[Series]
) -> Kernel:
    count, total_us, bounds = 0, 0.0, []
    warm: list[float] = []
    for series in processes:
        count += len(series.durations)
        total_us += sum(series.durations)
        warm += series.durations[warm_up(len(series.durations)) :]
        bounds += series.bounds
    ordered, middle, quarter = sorted(warm), len(warm) // 2, len(warm) // 4
    spread_us = ordered[~quarter] - ordered[quarter]
    return Kernel(
        name=key.name,
        shapes=key.shapes,
        count=count,
        total_us=round(total_us, 4),
        median_us=round((ordered[middle] + ordered[~middle]) / 2, 4),
        spread_us=round(spread_us, 4),
        bound=max(dict.fromkeys(bounds), key=bounds.count),
        device=key.device,
        rank=rank,
        method=method,
        chip=chip,
        midmean_us=round(_mean(ordered[quarter:-quarter]), 4) if quarter else None,
        error_us=round(_error(warm, spread_us), 4) if spread_us else 0.0,
    )


def _error(durations: list[float], spread_us: float) -> float:
    """The lesser of two estimates, each of which errs upwards.

    The spread also holds the steady difference between two places that launch the kernel. That
    cancels in the means of batches, which an outlier moves instead.
    """
    by_spread, size = 0.8 * spread_us / math.sqrt(len(durations)), len(durations) // BATCHES
    if size < BATCHES:
        return by_spread
    means = [sum(durations[at : at + size]) / size for at in range(0, size * BATCHES, size)]
    deviation = math.dist(means, [_mean(means)] * BATCHES) / math.sqrt(BATCHES - 1)
    return min(by_spread, deviation / math.sqrt(BATCHES))


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
