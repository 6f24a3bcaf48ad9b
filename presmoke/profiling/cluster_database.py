"""Write `cluster_analysis.db`, which MindStudio Insight opens."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from presmoke.profiling.cluster import ClusterProfile
from presmoke.profiling.discover import RankDirectory
from presmoke.profiling.formats import Table, open_database, write_database
from presmoke.profiling.from_text import decode_record
from presmoke.profiling.groups import Groups
from presmoke.profiling.matrix import Matrix, total_links
from presmoke.profiling.notes import ReadingNotes
from presmoke.profiling.records import TOTAL, Links, RankProfile, Record, add_records
from presmoke.profiling.step_trace import StepRow

Row = tuple[object, ...]

_OP = "step TEXT, rank_id INTEGER, hccl_op_name TEXT, group_name TEXT"
_GROUPS = "type TEXT, rank_set TEXT, group_name TEXT, group_id TEXT, pg_name TEXT"
_TIMES = (
    f"{_OP}, start_timestamp REAL, elapsed_time REAL, transit_time REAL, wait_time REAL, "
    "synchronization_time REAL, idle_time REAL, synchronization_time_ratio REAL, "
    "wait_time_ratio REAL"
)
_TRAFFIC = (
    f"{_OP}, band_type TEXT, transit_size REAL, transit_time REAL, bandwidth REAL, "
    "large_packet_ratio REAL, package_size REAL, count INTEGER, total_duration REAL"
)
_MATRIX = (
    "step TEXT, hccl_op_name TEXT, group_name TEXT, src_rank REAL, dst_rank REAL, "
    "transport_type TEXT, op_name TEXT, transit_size REAL, transit_time REAL, bandwidth REAL"
)
_STEPS = (
    'step TEXT, type TEXT, "index" TEXT, computing NUMERIC, communication_not_overlapped NUMERIC, '
    "overlapped NUMERIC, communication NUMERIC, free NUMERIC, stage NUMERIC, bubble NUMERIC, "
    "communication_not_overlapped_and_exclude_receive NUMERIC, preparing NUMERIC, "
    "dp_index INTEGER, pp_index INTEGER, tp_index INTEGER"
)


def write_cluster_database(
    path: Path,
    cluster: ClusterProfile,
    groups: Groups,
    matrix: Matrix,
    steps: Sequence[StepRow],
    hosts: dict[str, Table],
) -> None:
    times = (
        (step, profile.rank, name, group, *_time_cells(record, with_ratios=name == TOTAL))
        for profile in cluster.ranks
        for step, name, group, record in _records(profile)
    )
    traffic = (
        (step, profile.rank, name, group, *cells)
        for profile in cluster.ranks
        for step, name, group, record in _records(profile)
        for cells in _traffic_cells(record, profile.from_database)
    )
    group_rows = [
        (group.kind, _rank_set(group.ranks), group.name, group.group_id, group.pg_name)
        for group in groups.values()
    ]
    step_rows = [(*row.cells(_rank_set), *(() if row.position else (0, 0, 0))) for row in steps]
    arguments = {key: value for key, value in cluster.distributed_args.items() if key != "rank"}
    base_info = [("distributed_args", json.dumps(arguments))] if arguments else []
    tables: dict[str, Table] = {
        "CommunicationGroupMapping": (_GROUPS, group_rows),
        "ClusterCommunicationTime": (_TIMES, times),
        "ClusterCommunicationBandwidth": (_TRAFFIC, traffic),
        "ClusterCommunicationMatrix": (_MATRIX, _matrix_rows(matrix)),
        "ClusterStepTraceTime": (_STEPS, step_rows),
        "ClusterBaseInfo": ("key TEXT, value TEXT", base_info),
    }
    write_database(path, tables | hosts)


def host_tables(directories: dict[int, RankDirectory], notes: ReadingNotes) -> dict[str, Table]:
    """Which host and device each rank ran on, where its profiler database says so."""
    hosts, rank_devices = {}, []
    for rank, directory in directories.items():
        if not (path := directory.profiler_db):
            continue
        with notes.gap_on_error(f"rank {rank}"), open_database(path) as database:
            columns = "CAST(hostUid AS TEXT), hostName"
            for uid, name in database.select(columns, "HOST_INFO LIMIT 1", tuple[str, str]):
                hosts[uid] = name
                where = str(directory.path.absolute()).encode(errors="replace").decode()
                devices = database.select("deviceId", "RANK_DEVICE_MAP", tuple[int])
                rank_devices += [(rank, device, uid, where) for (device,) in devices]
    return {
        "HostInfo": ("hostUid TEXT, hostName TEXT", list(hosts.items())),
        "RankDeviceMap": (
            "rankId INTEGER, deviceId INTEGER, hostUid TEXT, profilePath TEXT",
            rank_devices,
        ),
    }


def _rank_set(ranks: tuple[int, ...]) -> str:
    return f"({','.join(map(str, ranks))})"


def _records(profile: RankProfile) -> Iterator[tuple[str, str, str, Record]]:
    records = defaultdict(list)
    for (step, _, group), ops in (profile.times or {}).items():
        names, encoded, _ = ops.series.load()
        for name, record in zip(names, map(decode_record, encoded), strict=True):
            records[step, group].append(record)
            yield step, name, group, record
    for (step, group), some in records.items():
        yield step, TOTAL, group, add_records(some)


def _time_cells(record: Record, *, with_ratios: bool) -> Row:
    times = record.times
    spent = times.elapsed_ms, times.transit_ms, times.wait_ms, times.sync_ms, times.idle_ms
    ratios = (times.sync_ratio, times.wait_ratio) if with_ratios else (0, 0)
    return times.start_us or 0, *spent, *ratios


def _traffic_cells(record: Record, keep_unused: bool) -> Iterator[Row]:
    """A JSON record lists every transport, used or not; a database only those with a row."""
    for transport, traffic in record.traffic.items():
        if keep_unused or traffic.size_mb or traffic.time_ms:
            moved = traffic.size_mb, traffic.time_ms, traffic.bandwidth
            for packet_mb, packets in (traffic.packets or {"0": (0, 0.0)}).items():
                yield transport, *moved, traffic.large_packet_ratio or 0, packet_mb, *packets


def _matrix_rows(matrix: Matrix) -> Iterator[Row]:
    by_group: dict[tuple[str, str], list[tuple[str, Links]]] = defaultdict(list)
    for (step, _, group), ops in matrix.items():
        by_group[step, group] += list(ops.items())
    for (step, group), entries in by_group.items():
        for op, links in (*entries, (TOTAL, total_links(entries))):
            for ends, link in links.items():
                moved = link.size_mb, link.time_ms, link.time_ms and link.size_mb / link.time_ms
                yield step, op, group, *ends, link.transport, link.op_name, *moved
