"""Load every rank of a job, each from its own best source, and name what is missing."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from presmoke.errors import PresmokeError
from presmoke.profiling import from_database, from_text, timeline
from presmoke.profiling.discover import MSPROF_OUTPUT, RankDirectory
from presmoke.profiling.formats import open_database, read_json, reading
from presmoke.profiling.notes import Notes, name_ranks
from presmoke.profiling.records import DeclaredGroup, Metadata, Mode, RankProfile, StepTime

_TIMES_FILE = "communication.json"
_MATRIX_FILE = "communication_matrix.json"


class Cluster(Struct):
    """`declared` maps group ids to the first definition that a rank's metadata gave."""

    ranks: list[RankProfile] = []
    declared: dict[str, DeclaredGroup] = {}
    distributed_args: dict[str, Any] = {}
    taken_on_host: bool = False

    @property
    def has_communication(self) -> bool:
        return any(rank.times or rank.matrix for rank in self.ranks)


def load_cluster(directories: dict[int, RankDirectory], mode: Mode, notes: Notes) -> Cluster:
    cluster = Cluster()
    damaged = set()
    for rank, directory in directories.items():
        with notes.gap_on_error(f"rank {rank}"):
            _add_metadata(cluster, directory)
        gaps_before = len(notes.gaps)
        with notes.gap_on_error(f"rank {rank}"):
            cluster.ranks.append(_load_rank(rank, directory, mode, notes))
        if len(notes.gaps) > gaps_before:
            damaged.add(rank)
    _name_absent_data(cluster, {r: d for r, d in directories.items() if r not in damaged}, notes)
    return cluster


def name_absent_ranks(cluster: Cluster, present: set[int], notes: Notes) -> None:
    """Only metadata proves that a rank existed. A hole in the numbering merely suggests it."""
    expected = {rank for group in cluster.declared.values() for rank in group.global_ranks}
    world_size = cluster.distributed_args.get("world_size")
    if isinstance(world_size, int) and world_size <= 2**20:
        expected.update(range(world_size))
    if absent := expected - present:
        notes.gaps.append(f"{name_ranks(absent)}: missing from a job of {len(expected)} ranks")
    elif skipped := set(range(max(present, default=0))) - present:
        notes.warnings.append(f"{name_ranks(skipped)}: not in the profile, though higher ranks are")


def _load_rank(rank: int, directory: RankDirectory, mode: Mode, notes: Notes) -> RankProfile:
    subject = f"rank {rank}"
    want_times, want_matrix = mode != "communication_matrix", mode != "communication_time"
    times_file, matrix_file = directory.output / _TIMES_FILE, directory.output / _MATRIX_FILE
    times = matrix = None
    steps: list[StepTime] = []
    _check_exported(directory)
    in_database = False
    if directory.analysis_db.exists():
        with notes.gap_on_error(subject), open_database(directory.analysis_db) as database:
            in_database = from_database.has_communication(database) or not times_file.exists()
            if in_database:
                steps = from_database.read_steps(database)
                times = from_database.read_times(database) if want_times else None
                matrix = from_database.read_matrix(database) if want_matrix else None
    if not in_database:
        flat = directory.layout == "msprof"
        with notes.gap_on_error(subject):
            if want_times and _has_content(times_file):
                times = from_text.read_times(times_file, flat=flat)
        with notes.gap_on_error(subject):
            if want_matrix and _has_content(matrix_file):
                matrix = from_text.read_matrix(matrix_file, flat=flat)
    with notes.gap_on_error(subject):
        steps = steps or _load_steps(directory)
    has_no_text = directory.profiler_db is not None and not times_file.exists()
    return RankProfile(rank, in_database or has_no_text, times, matrix, steps)


def _check_exported(directory: RankDirectory) -> None:
    path = directory.path
    if directory.output.is_dir():
        return
    if directory.layout != "msprof":
        raise PresmokeError(f"{directory.output}: missing; the profiler did not finish")
    if not (
        (path / MSPROF_OUTPUT).is_dir()
        or directory.profiler_db
        or any(path.glob("device_*/sqlite"))
    ):
        raise PresmokeError(f"{path}: raw data only; run msprof --export=on --output={path}")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _load_steps(directory: RankDirectory) -> list[StepTime]:
    table = directory.output / "step_trace_time.csv"
    if _has_content(table):
        return from_text.read_steps(table)
    if directory.layout != "pytorch" and (path := directory.profiler_db):
        with open_database(path) as database:
            return [timeline.step_from_tasks(database)]
    if (directory.path / MSPROF_OUTPUT).is_dir():
        return [timeline.step_from_trace(directory.path / MSPROF_OUTPUT)]
    return []


def _add_metadata(cluster: Cluster, directory: RankDirectory) -> None:
    if _has_content(path := directory.path / "profiler_metadata.json"):
        from_file = read_json(path, Metadata)
    else:
        from_file = Metadata()
    if database_path := directory.profiler_db:
        with open_database(database_path) as database:
            _merge(cluster, from_database.read_metadata(database))
    with reading(path):
        _merge(cluster, from_file)


def _merge(cluster: Cluster, metadata: Metadata) -> None:
    cluster.distributed_args = cluster.distributed_args or metadata.distributed_args or {}
    cluster.taken_on_host |= metadata.taken_on_host
    for group_id, raw in metadata.parallel_group_info.items():
        if group_id not in cluster.declared:
            cluster.declared[group_id] = msgspec.json.decode(raw, type=DeclaredGroup, strict=False)


def _name_absent_data(cluster: Cluster, undamaged: dict[int, RankDirectory], notes: Notes) -> None:
    """A file that is absent or empty is a gap only when other ranks have theirs."""
    for file, table, data in (
        (_TIMES_FILE, "CommAnalyzerTime", [each.times for each in cluster.ranks]),
        (_MATRIX_FILE, "CommAnalyzerMatrix", [each.matrix for each in cluster.ranks]),
    ):
        if not any(data):
            continue
        for profile, part in zip(cluster.ranks, data, strict=True):
            if part is None and (directory := undamaged.get(profile.rank)):
                place = directory.output / file
                if profile.from_database:
                    place = directory.analysis_db
                cause = f"no table {table}" if _has_content(place) else "missing or empty"
                notes.gaps.append(f"rank {profile.rank}: {place}: {cause}")
