"""Load every rank of a job, each from its own best source, and name what is missing."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from presmoke.profiling import from_database, from_text, timeline
from presmoke.profiling.discover import Found, RankDirectory
from presmoke.profiling.formats import open_database, read_json, reading
from presmoke.profiling.kernel_tables import MSPROF_OUTPUT
from presmoke.profiling.kernels import KernelTotals, OperatorTotals
from presmoke.profiling.matrix import store_links
from presmoke.profiling.notes import ReadingNotes, name_ranks
from presmoke.profiling.records import (
    DeclaredGroup,
    Links,
    Metadata,
    Mode,
    RankOps,
    RankProfile,
    ReadOps,
    Section,
    StepTime,
    add_records,
)
from presmoke.profiling.spool import Spool, spooling
from presmoke.profiling.workers import running

_TIMES_FILE = "communication.json"
_MATRIX_FILE = "communication_matrix.json"


class ClusterProfile(Struct):
    """`declared` maps group ids to the first definition that a rank's metadata gave."""

    ranks: list[RankProfile] = []
    declared: dict[str, DeclaredGroup] = {}
    distributed_args: dict[str, Any] = {}
    taken_on_host: bool = False
    kernels: KernelTotals = field(default_factory=KernelTotals)
    communication_ops: OperatorTotals = field(default_factory=OperatorTotals)

    @property
    def has_communication(self) -> bool:
        return any(rank.times or rank.matrix for rank in self.ranks)


class _Part(Struct):
    """What one rank adds to the cluster."""

    profile: RankProfile | None = None
    kernels: KernelTotals = field(default_factory=KernelTotals)
    communication_ops: OperatorTotals = field(default_factory=OperatorTotals)
    notes: ReadingNotes = field(default_factory=ReadingNotes)
    is_damaged: bool = False


def load_cluster(found: Found, mode: Mode, scratch: Path, notes: ReadingNotes) -> ClusterProfile:
    cluster, undamaged = ClusterProfile(), {}
    tasks = [partial(_load_part, *entry, mode, scratch) for entry in found.ranks.items()]
    with running(tasks, len(tasks)) as parts:
        for part, (rank, directory) in zip(parts, found.ranks.items(), strict=True):
            with notes.gap_on_error(f"rank {rank}"):
                _add_metadata(cluster, directory)
            notes.update(part.notes)
            cluster.kernels.update(part.kernels)
            cluster.communication_ops.update(part.communication_ops)
            if part.profile:
                cluster.ranks.append(part.profile)
            if not part.is_damaged:
                undamaged[rank] = directory
    _name_absent_data(cluster, undamaged, notes)
    cluster.kernels.read(found.other_tables, None, notes)
    return cluster


def name_absent_ranks(cluster: ClusterProfile, present: set[int], notes: ReadingNotes) -> None:
    """Only metadata proves that a rank existed. A hole in the numbering merely suggests it."""
    expected = {rank for group in cluster.declared.values() for rank in group.global_ranks}
    world_size = cluster.distributed_args.get("world_size")
    if isinstance(world_size, int) and world_size <= 2**20:
        expected.update(range(world_size))
    if absent := expected - present:
        notes.gaps.append(f"{name_ranks(absent)}: missing from a job of {len(expected)} ranks")
    elif skipped := set(range(max(present, default=0))) - present:
        notes.warnings.append(f"{name_ranks(skipped)}: not in the profile, though higher ranks are")


def _load_part(rank: int, directory: RankDirectory, mode: Mode, scratch: Path) -> _Part:
    part, read = _Part(), None
    with part.notes.gap_on_error(f"rank {rank}"):
        directory.check_exported()
        read = _read_rank(rank, directory, mode, part.notes)
    part.is_damaged = bool(part.notes.gaps)
    if read is None:
        return part
    from_db, times, matrix, steps = read
    # Outside any `gap_on_error`: a full disk is no gap in the profile.
    with spooling(scratch) as spool:
        ops = None if times is None else _store_ops(times, spool)
        links = None if matrix is None else {s: store_links(matrix[s], spool) for s in matrix}
    part.profile = RankProfile(rank, from_db, ops, links, steps)
    if directory.has_rank_id:
        with part.notes.gap_on_error(f"rank {rank}"):
            part.kernels.read(directory.kernel_tables, rank, part.notes)
    if not part.kernels.operators.calls:
        for name, record, _ in chain.from_iterable((times or {}).values()):
            part.communication_ops.add(name.partition("__")[0], 1, record.times.elapsed_ms * 1000)
    return part


def _store_ops(times: ReadOps, spool: Spool) -> dict[Section, RankOps]:
    stored = {}
    for section, ops in times.items():
        names, records, encoded = zip(*ops, strict=True)
        total = add_records(records)
        waits = {name: record.times.waited_ms for name, record, _ in ops}
        stored[section] = RankOps(
            spool.store((names, encoded, msgspec.json.encode(total))),
            spool.store((waits, total.times.waited_ms)),
        )
    return stored


def _read_rank(
    rank: int, directory: RankDirectory, mode: Mode, notes: ReadingNotes
) -> tuple[bool, ReadOps | None, dict[Section, dict[str, Links]] | None, list[StepTime]]:
    """Whether the rank is database input, and its times, matrix and steps."""
    subject = f"rank {rank}"
    want_times, want_matrix = mode != "communication_matrix", mode != "communication_time"
    times_file, matrix_file = directory.output / _TIMES_FILE, directory.output / _MATRIX_FILE
    times = matrix = None
    steps: list[StepTime] = []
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
    has_no_text = not times_file.exists() and directory.profiler_db is not None
    return in_database or has_no_text, times, matrix, steps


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


def _add_metadata(cluster: ClusterProfile, directory: RankDirectory) -> None:
    if _has_content(path := directory.path / "profiler_metadata.json"):
        from_file = read_json(path, Metadata)
    else:
        from_file = Metadata()
    if database_path := directory.profiler_db:
        with open_database(database_path) as database:
            _merge(cluster, from_database.read_metadata(database))
    with reading(path):
        _merge(cluster, from_file)


def _merge(cluster: ClusterProfile, metadata: Metadata) -> None:
    cluster.distributed_args = cluster.distributed_args or metadata.distributed_args or {}
    cluster.taken_on_host |= metadata.taken_on_host
    for group_id, raw in metadata.parallel_group_info.items():
        if group_id not in cluster.declared:
            cluster.declared[group_id] = msgspec.json.decode(raw, type=DeclaredGroup, strict=False)


def _name_absent_data(
    cluster: ClusterProfile, undamaged: dict[int, RankDirectory], notes: ReadingNotes
) -> None:
    """A file that is absent or empty is a gap only when other ranks have theirs."""
    for file, table, data in (
        (_TIMES_FILE, "CommAnalyzerTime", [each.times for each in cluster.ranks]),
        (_MATRIX_FILE, "CommAnalyzerMatrix", [each.matrix for each in cluster.ranks]),
    ):
        if not any(data):
            continue
        for profile, part in zip(cluster.ranks, data, strict=True):
            if part is None and (directory := undamaged.get(profile.rank)):
                path = directory.output / file
                if profile.from_database:
                    path = directory.analysis_db
                cause = f"no table {table}" if _has_content(path) else "missing or empty"
                notes.gaps.append(f"rank {profile.rank}: {path}: {cause}")
