"""Read the kernel launches of one process, from CSV files, a database or `msprof op`."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from presmoke.model.profile import Method
from presmoke.profiling.csv_file import CsvFile, clean, number, open_csv
from presmoke.profiling.formats import Database, open_database
from presmoke.profiling.records import Number
from presmoke.util.text import one_line

BOUND_ABOVE = 0.8
"""A pipe that is busy for more of a launch's time bounds it, for msprof-analyze and `msprof op`."""

Row = tuple[str, ...]
"""A launch's device, name, input shapes, operator type and core, as stored."""
T = TypeVar("T")

# The headers of op_summary come first, and those of kernel_details.csv second.
_DURATION = ("Task Duration(us)", "Duration(us)")
_START = ("Task Start Time(us)", "Start Time(us)")
_NAME, _TYPE = ("Op Name", "Name"), ("OP Type", "Type")
_ROW = (("Device_id", "Device Id"), _NAME, ("Input Shapes",), _TYPE)
_CORE = ("Task Type", "Accelerator Core")
_COMMUNICATION_CORES = ("HCCL", "COMMUNICATION")
_RATIO = re.compile(r"(?:ai[cv]_)?(mac|cube|vec|scalar|mte[123]|fixpipe)(?:_exe)?_ratio")


class KernelKey(NamedTuple):
    device: int | None
    name: str
    shapes: str


class Series:
    """One kernel's durations in launch order, and what bounds a typical launch of each block."""

    __slots__ = ("bounds", "durations")

    def __init__(self) -> None:
        self.durations = array("d")
        self.bounds: list[str | None] = []


class Launches:
    """Communication counts towards `calls` and `total_us`, by operator type, and is no kernel."""

    def __init__(self) -> None:
        self.kernels: dict[KernelKey, Series] = defaultdict(Series)
        self.calls: Counter[str] = Counter()
        self.total_us: dict[str, float] = defaultdict(float)
        self.method: Method = "level0"
        self.chip: str | None = None
        self.first_start_us = 0.0
        self.left_out = 0
        self.warnings: list[str] = []

    def add(
        self,
        groups: Iterable[tuple[Row, Sequence[float], Sequence[T]]],
        bounds_of: Callable[[list[T]], Iterable[str | None]],
    ) -> None:
        """Each group has its launches' durations, and for each what `bounds_of` finds it by.

        Counters are most of a table, so only those of a group's median launch are read.
        """
        sampled, medians = [], []
        for row, times, launches in groups:
            key, operator, has_details = _identify(row)
            ordered = sorted(times)
            timed = times if ordered[0] > 0 else [time for time in times if time > 0]
            self.left_out += len(times) - len(timed) if operator else len(times)
            if not operator:
                continue
            self.calls[operator] += len(times)
            self.total_us[operator] += sum(timed)
            if key and timed:
                if has_details:
                    self.method = "level1"
                series = self.kernels[key]
                series.durations.extend(timed)
                sampled.append(series)
                medians.append(launches[times.index(ordered[(len(ordered) - 1) // 2])])
        for series, bound in zip(sampled, bounds_of(medians), strict=True):
            series.bounds.append(bound)

    @property
    def fingerprint(self) -> int | None:
        """Equal for two copies of the same launches. None if they have no start time."""
        counts = frozenset((key, len(series.durations)) for key, series in self.kernels.items())
        start_ms = self.first_start_us // 1000
        # A hash of None differs between interpreters, but not between forks of one.
        return hash((start_ms, round(sum(self.total_us.values())), counts)) if start_ms else None


@lru_cache(maxsize=2**14)
def _identify(row: Row) -> tuple[KernelKey | None, str, bool]:
    """The kernel, or None for communication; the operator; and whether it is above Level0."""
    device, name, shapes, op_type, core = (one_line(clean(value)) for value in row)
    if core in _COMMUNICATION_CORES or (not core and name.startswith("hcom_")):
        return None, op_type or name.partition("__")[0], False
    device_id = int(device) if re.fullmatch("[0-9]{1,9}", device) else None
    return KernelKey(device_id, name or op_type, shapes), op_type or name, bool(op_type or core)


def read_csv_export(paths: Sequence[Path]) -> Launches:
    """The slices of an `op_summary`, or a `kernel_details.csv`."""
    launches = Launches()
    for path in paths:
        with open_csv(path, _DURATION) as file:
            bounds_of = partial(_csv_bounds, file, _pipe_columns(file))
            for groups in file.groups((*_ROW, _CORE), _DURATION):
                if groups and not launches.calls:
                    launches.first_start_us = _start_of(file, groups[0].lines[0])
                launches.add(groups, bounds_of)
    return launches


def _start_of(file: CsvFile, line: str) -> float:
    index, (row,) = file.index(_START), file.split([line])
    return 0.0 if index is None or index >= len(row) else number(row[index], file.line_number(line))


@lru_cache(maxsize=1024)
def _pipe_of(counter: str) -> str | None:
    match = _RATIO.fullmatch(counter)
    return match[1].replace("cube", "mac") if match else None


def _pipe_columns(file: CsvFile) -> list[tuple[int, str]]:
    return [(index, pipe) for index, name in enumerate(file.header) if (pipe := _pipe_of(name))]


def _bound(ratios: Iterable[tuple[float, str]]) -> str | None:
    ratio, pipe = max(ratios, default=(0.0, ""))
    return pipe if ratio > BOUND_ABOVE else None


def _csv_bounds(
    file: CsvFile, pipes: list[tuple[int, str]], lines: list[str]
) -> Iterator[str | None]:
    for line, row in zip(lines, file.split(lines), strict=True):
        try:
            ratios = [(float(row[column]), pipe) for column, pipe in pipes]
        except (ValueError, IndexError):  # Some counters are N/A, or left out.
            cells = [(row[at], pipe) for at, pipe in pipes if at < len(row) and clean(row[at])]
            ratios = [(number(cell, file.line_number(line)), pipe) for cell, pipe in cells]
        yield _bound(ratios)


def read_op_profile(paths: Sequence[Path]) -> Launches:
    """The `OpBasicInfo` files of `msprof op`, each with its `PipeUtilization` beside it."""
    launches = Launches()
    columns = (_DURATION, *_ROW[:2], ("Current Freq",), ("Rated Freq",))
    for path in paths:
        pipes = path.with_name(path.name.replace("OpBasicInfo", "PipeUtilization", 1))
        bound = _bound(_mean_ratios(pipes)) if pipes.exists() else None
        with open_csv(path, _DURATION) as file:
            for line, (duration, device, name, clock, rated) in file.rows(columns):
                launches.add(
                    [((device, name, "", "", ""), [number(duration, line)], [bound])], list
                )
                if 0 < number(clock, line) < number(rated, line):
                    slowed = f"the clock was slowed to {clean(clock)} of {clean(rated)} MHz"
                    launches.warnings.append(slowed)
    launches.method = "msprof op"
    return launches


def _mean_ratios(path: Path) -> list[tuple[float, str]]:
    """Over the cores that have a value."""
    values = defaultdict(list)
    with open_csv(path, ("block_id",)) as file:
        pipes = _pipe_columns(file)
        for line, cells in file.rows([["block_id"], *([file.header[i]] for i, _ in pipes)]):
            for pipe, cell in zip(pipes, cells[1:], strict=True):
                if clean(cell):
                    values[pipe].append(number(cell, line))
    return [(sum(some) / len(some), pipe) for (_, pipe), some in values.items()]


def read_database(paths: Sequence[Path]) -> Launches:
    launches = Launches()
    with open_database(paths[0]) as database:
        if not (present := database.columns("COMPUTE_TASK_INFO")):
            return launches
        texts = ", ".join(
            _string(f"info.{column}") if column in present else "''"
            for column in ("name", "inputShapes", "opType", "taskType")
        )
        device = "CAST(deviceId AS TEXT)" if "deviceId" in database.columns("TASK") else "NULL"
        tasks = database.select(
            f"globalTaskId, startNs, endNs, coalesce({device}, ''), {texts}",
            "COMPUTE_TASK_INFO AS info JOIN TASK USING (globalTaskId) ORDER BY startNs",
            tuple[int, int, int, str, str, str, str, str],
        )
        op_type = _string("opType") if "opType" in database.columns("COMMUNICATION_OP") else "''"
        tasks += database.select(
            f"-1, startNs, endNs, '', {_string('opName')}, '', {op_type}, 'HCCL'",
            "COMMUNICATION_OP",
            tuple[int, int, int, str, str, str, str, str],
        )
        launches.first_start_us = min((task[1] for task in tasks), default=0) / 1000
        by_row = defaultdict(list)
        for task in tasks:
            by_row[task[3:]].append(task)
        groups = (
            (row, [(task[2] - task[1]) / 1000 for task in some], [task[0] for task in some])
            for row, some in by_row.items()
        )
        launches.add(groups, partial(_database_bounds, database))
    return launches


def _string(column: str) -> str:
    return f"coalesce((SELECT value FROM STRING_IDS WHERE id = {column}), '')"


def _database_bounds(database: Database, tasks: list[int]) -> list[str | None]:
    ratios: dict[int, list[tuple[float, str]]] = {task: [] for task in tasks}
    chosen = ",".join(map(str, ratios))
    for task, counter, value in database.select(
        f"globalTaskId, {_string('pmu.name')}, pmu.value",
        f"TASK_PMU_INFO AS pmu WHERE globalTaskId IN ({chosen}) AND pmu.value > 0",
        tuple[int, str, Number],
    ):
        if pipe := _pipe_of(counter):
            ratios[task].append((value, pipe))
    return [_bound(ratios[task]) for task in tasks]


def read_chip(path: Path) -> str | None:
    with open_database(path) as database:
        names = database.select("DISTINCT name", "NPU_INFO ORDER BY name", tuple[str | None])
    return one_line(", ".join(name for (name,) in names if name)) or None
