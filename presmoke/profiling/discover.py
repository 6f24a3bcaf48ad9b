"""Find the ranks of one job below a directory."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from presmoke.profiling import kernel_tables
from presmoke.profiling.formats import read_json
from presmoke.profiling.kernel_tables import FRAMEWORK_OUTPUT, MSPROF_OUTPUT, KernelTable
from presmoke.profiling.notes import ReadingNotes
from presmoke.util.errors import PresmokeError

Layout = Literal["pytorch", "mindspore", "msprof"]

MAX_DEPTH = 10


class ChipInfo(Struct, frozen=True):
    hwts_frequency: str | float = ""


class DeviceInfo(Struct, frozen=True):
    """The part of `info.json.N` that is used."""

    rank_id: Annotated[int, Meta(ge=-1, lt=2**20)] = -1
    host: str | int = field(default="", name="hostUid")
    job: str | int = field(default="NA", name="jobInfo")
    chips: tuple[ChipInfo, ...] = field(default=(), name="DeviceInfo")


class Device(Struct, frozen=True):
    """A `PROF_*/device_N` directory."""

    path: Path
    number: int
    info: DeviceInfo

    @property
    def parallel_db(self) -> Path:
        return self.path / "sqlite" / "parallel.db"

    @property
    def label(self) -> str:
        rank = self.info.rank_id
        return f"rank {rank}" if rank >= 0 else f"device {self.number}"


class RankDirectory(Struct, frozen=True):
    path: Path
    layout: Layout
    has_rank_id: bool = False
    """Otherwise its number is ours, and says nothing about its kernels."""

    @property
    def output(self) -> Path:
        """Where the communication files are."""
        return self.path / ("analyze" if self.layout == "msprof" else FRAMEWORK_OUTPUT)

    @property
    def analysis_db(self) -> Path:
        name = "analysis.db" if self.layout == "pytorch" else "communication_analyzer.db"
        return self.output / name

    @property
    def profiler_db(self) -> Path | None:
        if self.layout == "msprof":
            return max(self.path.glob("msprof_[0-9]*.db"), default=None)
        return max(self.output.glob(f"ascend_{self.layout}_profiler*.db"), default=None)

    def check_exported(self) -> None:
        if self.output.is_dir():
            return
        if self.layout != "msprof":
            raise PresmokeError(f"{self.output}: missing; the profiler did not finish")
        exports = (MSPROF_OUTPUT, "msprof_[0-9]*.db", "device_*/sqlite", "device_*/summary")
        if not any(any(self.path.glob(export)) for export in exports):
            advice = f"run msprof --export=on --output={self.path}"
            raise PresmokeError(f"{self.path}: raw data only; {advice}")

    @property
    def kernel_tables(self) -> list[KernelTable]:
        if self.layout == "msprof":
            return kernel_tables.of_msprof(self.path)
        return kernel_tables.of_framework(self.path, self.profiler_db)


class Found(Struct, frozen=True):
    """`other_tables` hold the launches of the processes that have no rank id."""

    ranks: dict[int, RankDirectory]
    devices: list[Device]
    other_tables: list[KernelTable]


def discover(root: Path, notes: ReadingNotes) -> Found:
    if not root.is_dir():
        return Found({}, [], [kernel_tables.of_file(root)])
    directories, tables = _walk(root, notes)
    framework = [each for each in directories if each.layout != "msprof"]
    bare = [each for each in directories if each.layout == "msprof"]
    if len({each.layout for each in framework}) > 1:
        raise PresmokeError(f"{root}: holds PyTorch and MindSpore profiles; analyse them apart")
    devices = {each: _devices(each, notes) for each in bare}
    if framework:
        ranks = _framework_ranks(framework, notes)
        unranked = [each for each in ranks.values() if not each.has_rank_id]
        tables += [replace(t, may_be_copy=True) for each in bare for t in each.kernel_tables]
        if bare:
            notes.warnings.append(
                f"{bare[0].path}: of PROF_ directories beside a framework's profile, "
                "only the kernels are read"
            )
    else:
        ranks = _msprof_ranks(devices, notes)
        unranked = [each for each, some in devices.items() if not some or some[0].info.rank_id < 0]
    for each in unranked:
        with notes.gap_on_error():
            if each not in ranks.values():  # Ranks are checked as they are loaded.
                each.check_exported()
            tables += each.kernel_tables
    all_devices = [each for some in devices.values() for each in some]
    return Found(dict(sorted(ranks.items())), all_devices, tables)


def _walk(root: Path, notes: ReadingNotes) -> tuple[list[RankDirectory], list[KernelTable]]:
    directories, loose, seen = [], [], set()
    pending = [(root, 0)]
    while pending:
        path, depth = pending.pop()
        with notes.gap_on_error():
            # Ranks are often gathered from several hosts by links, which may form a loop.
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            names = sorted(os.listdir(path))
            if layout := _layout(path, names):
                directories.append(RankDirectory(path, layout))
                continue
            loose += kernel_tables.loose(path, names, notes.warnings)
            _check_op_profile(path, names, notes)
            if depth < MAX_DEPTH:
                children = (path / name for name in reversed(names))
                pending += [(child, depth + 1) for child in children if child.is_dir()]
    return directories, loose


def _check_op_profile(path: Path, names: list[str], notes: ReadingNotes) -> None:
    is_output = path.name.startswith("OPPROF_") or any("PipeUtilization" in n for n in names)
    if is_output and not any(path.rglob("OpBasicInfo*.csv")):
        cause = "a simulator run has none" if "simulator" in names else "msprof op did not finish"
        notes.gaps.append(f"{path}: no OpBasicInfo.csv, so no timings; {cause}")


def _layout(path: Path, names: list[str]) -> Layout | None:
    if FRAMEWORK_OUTPUT in names:
        mindspore_db = any((path / FRAMEWORK_OUTPUT).glob("ascend_mindspore_profiler*.db"))
        return "mindspore" if mindspore_db or path.name.endswith("ascend_ms") else "pytorch"
    if path.name.endswith(("ascend_pt", "ascend_ms")) and _number(
        r"profiler_info_(\d+)\.json", names
    ):
        return "mindspore" if path.name.endswith("ms") else "pytorch"
    parts = ("host", "device_", "analyze", MSPROF_OUTPUT)
    if path.name.startswith("PROF_") and any(name.startswith(parts) for name in names):
        return "msprof"
    return None


def _number(pattern: str, names: list[str]) -> str | None:
    """The digits in the first name that matches."""
    return next((match[1] for name in names if (match := re.fullmatch(pattern, name))), None)


def _framework_ranks(
    directories: list[RankDirectory], notes: ReadingNotes
) -> dict[int, RankDirectory]:
    candidates, unranked = defaultdict(list), []
    for each in directories:
        with notes.gap_on_error():
            outputs = sorted(os.listdir(each.output)) if each.output.is_dir() else []
            digits = _number(r"ascend_[a-z]+_profiler_(\d{1,6})\.db", outputs) or _number(
                r"profiler_info_(\d{1,6})\.json", sorted(os.listdir(each.path))
            )
            if digits:
                candidates[int(digits)].append(replace(each, has_rank_id=True))
            else:
                unranked.append(each)
    if not candidates:  # A job on one card has no ranks.
        return dict(enumerate(unranked))
    notes.gaps += [
        f"{each.path}: left out, as no profiler_info_N.json gives its rank" for each in unranked
    ]
    return {rank: _newest(rank, some, notes) for rank, some in candidates.items()}


def _devices(directory: RankDirectory, notes: ReadingNotes) -> list[Device]:
    devices = []
    paths = [
        path for path in directory.path.glob("device_*") if re.fullmatch(r"\d{1,6}", path.name[7:])
    ]
    for path in paths:
        number = int(path.name[7:])
        with notes.gap_on_error(f"device {number}"):
            info = min(path.glob("info.json.*[0-9]"), default=path / f"info.json.{number}")
            devices.append(Device(path, number, read_json(info, DeviceInfo)))
    if not paths:
        notes.warnings.append(f"{directory.path}: no device_N directory, so only kernels are read")
    return sorted(devices, key=lambda device: device.number)


def _msprof_ranks(
    devices: dict[RankDirectory, list[Device]], notes: ReadingNotes
) -> dict[int, RankDirectory]:
    ranked, unranked = defaultdict(list), defaultdict(list)
    for directory, some in devices.items():
        if some and some[0].info.rank_id >= 0:
            ranked[some[0].info.rank_id].append(replace(directory, has_rank_id=True))
        elif some:
            unranked[str(some[0].info.host), some[0].number].append(directory)
    if not ranked:
        in_order = [sorted(unranked[device], key=_age) for device in sorted(unranked)]
        notes.warnings += [
            f"{later.path}: only its kernels are read, as {first.path.name} has the same device"
            for first, *others in in_order
            for later in others
            if later.output.is_dir()
        ]
        return {rank: some[0] for rank, some in enumerate(in_order)}
    for others in unranked.values():
        notes.warnings += [f"{each.path}: no rank_id, so only kernels are read" for each in others]
    return {rank: _newest(rank, some, notes) for rank, some in ranked.items()}


def _newest(rank: int, candidates: list[RankDirectory], notes: ReadingNotes) -> RankDirectory:
    if len(candidates) == 1:
        return candidates[0]
    chosen, *others = sorted(candidates, key=_age, reverse=True)
    notes.warnings.append(
        f"rank {rank} has {len(candidates)} directories: took the newest, {chosen.path.name}, "
        f"and left out {', '.join(each.path.name for each in others)}"
    )
    return chosen


def _age(directory: RankDirectory) -> tuple[int, float]:
    """The timestamp in the name decides, since copying changes a directory's own."""
    stamp = re.search(r"_(\d+)_(ascend_)?[^_]+$", directory.path.name)
    return int(stamp[1]) if stamp else -1, directory.path.stat().st_mtime
