"""Read the kernel launches of one process, from CSV files, a database or `msprof op`."""

import math
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from presmoke.model.profile import Method
from presmoke.profiling.csv_file import Block, CsvFile, clean, number, open_csv
from presmoke.profiling.formats import Database, open_database
from presmoke.profiling.notes import printable
from presmoke.profiling.records import Number

BOUND_ABOVE = 0.8
"""A pipe that is busy for more of a launch's time bounds it, for msprof-analyze and `msprof op`."""

Row = tuple[str, str, str, str, str]
"""A launch's device, name, input shapes, operator type and core, as stored."""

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
        rows: Iterable[Row],
        durations: Sequence[float],
        bounds_at: Callable[[list[int]], Iterable[str | None]],
    ) -> None:
        """Counters are most of a table, so only those of each kernel's median launch are read."""
        indexes_of = defaultdict(list)
        for index, row in enumerate(rows):
            indexes_of[row].append(index)
        sampled, medians, duration_at = [], [], durations.__getitem__
        for row, indexes in indexes_of.items():
            key, operator, has_details = _identify(row)
            if not operator:
                self.left_out += len(indexes)
                continue
            times = list(map(duration_at, indexes))
            self.calls[operator] += len(times)
            self.total_us[operator] += sum(times)
            if key is None:
                continue
            if has_details:
                self.method = "level1"
            indexes.sort(key=duration_at)
            if not durations[indexes[0]]:
                self.left_out += times.count(0)
                if not (times := [time for time in times if time]):
                    continue
            series = self.kernels[key]
            series.durations.fromlist(times)
            sampled.append(series)
            medians.append(indexes[(len(indexes) - 1) // 2])
        for series, bound in zip(sampled, bounds_at(medians), strict=True):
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
    device, name, shapes, op_type, core = (printable(clean(value)) for value in row)
    if core in _COMMUNICATION_CORES or (not core and name.startswith("hcom_")):
        return None, op_type or name.partition("__")[0], False
    device_id = int(device) if re.fullmatch("[0-9]{1,9}", device) else None
    return KernelKey(device_id, name or op_type, shapes), op_type or name, bool(op_type or core)


def read_csv_export(paths: Sequence[Path]) -> Launches:
    """The slices of an `op_summary`, or a `kernel_details.csv`."""
    launches = Launches()
    for path in paths:
        with open_csv(path, _DURATION) as file:
            pipes = _pipe_columns(file)
            for block in file.blocks((_DURATION, *_ROW, _CORE)):
                if not launches.calls:
                    launches.first_start_us = _first_start(file, block)
                rows = zip(*block.columns[1:], strict=True)
                launches.add(rows, _durations(block), partial(_csv_bounds, file, pipes, block))
    return launches


def _durations(block: Block) -> list[float]:
    try:
        durations = list(map(float, block.columns[0]))
    except ValueError:
        durations = [math.nan]
    if min(durations) >= 0 and sum(durations) <= 1e30:
        return durations
    return [max(0.0, time) for time in map(number, block.columns[0], block.line_numbers)]


def _first_start(file: CsvFile, block: Block) -> float:
    index, (row,) = file.index(_START), file.split(block.lines[:1])
    return 0.0 if index is None or index >= len(row) else number(row[index], block.line_numbers[0])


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
    file: CsvFile, pipes: list[tuple[int, str]], block: Block, indexes: list[int]
) -> Iterable[str | None]:
    for index, row in zip(indexes, file.split(block.lines[i] for i in indexes), strict=True):
        try:
            yield _bound([(float(row[column]), pipe) for column, pipe in pipes])
        except (ValueError, IndexError):  # Some counters are N/A, or left out.
            line = block.line_numbers[index]
            yield _bound((number(row[at], line), pipe) for at, pipe in pipes if at < len(row))


def read_op_profile(paths: Sequence[Path]) -> Launches:
    """The `OpBasicInfo` files of `msprof op`, each with its `PipeUtilization` beside it."""
    launches = Launches()
    slowed = set()
    for path in paths:
        pipes = path.with_name(path.name.replace("OpBasicInfo", "PipeUtilization", 1))
        bound = _bound(_mean_ratios(pipes)) if pipes.exists() else None
        with open_csv(path, _DURATION) as file:
            for block in file.blocks((_DURATION, *_ROW[:2], ("Current Freq",), ("Rated Freq",))):
                _, devices, names, *clocks = block.columns
                rows = [(d, name, "", "", "") for d, name in zip(devices, names, strict=True)]
                launches.add(rows, _durations(block), partial(_for_each, bound))
                for line, current, rated in zip(block.line_numbers, *clocks, strict=True):
                    if 0 < number(current, line) < number(rated, line):
                        slowed.add(f"{clean(current)} of {clean(rated)} MHz")
    launches.method = "msprof op"
    launches.warnings += [f"the clock was slowed to {clock}" for clock in sorted(slowed)]
    return launches


def _for_each(bound: str | None, indexes: list[int]) -> list[str | None]:
    return [bound] * len(indexes)


def _mean_ratios(path: Path) -> list[tuple[float, str]]:
    """Over the cores that have a value."""
    values: dict[tuple[int, str], list[float]] = defaultdict(list)
    with open_csv(path, ("block_id",)) as file:
        pipes = _pipe_columns(file)
        for block in file.blocks([("block_id",), *([file.header[i]] for i, _ in pipes)]):
            for pipe, column in zip(pipes, block.columns[1:], strict=True):
                cells = zip(column, block.line_numbers, strict=True)
                values[pipe] += [number(cell, line) for cell, line in cells if clean(cell)]
    return [(sum(some) / len(some), pipe) for (_, pipe), some in values.items() if some]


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
        launches.add(
            (task[3:] for task in tasks),
            [max(0, task[2] - task[1]) / 1000 for task in tasks],
            lambda indexes: _database_bounds(database, [tasks[index][0] for index in indexes]),
        )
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
    return printable(", ".join(name for (name,) in names if name)) or None
