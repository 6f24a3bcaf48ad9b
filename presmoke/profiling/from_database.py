"""Read a rank's `analysis.db` or `communication_analyzer.db`, and its profiler database."""

from collections import defaultdict

import msgspec
from msgspec import Raw

from presmoke.profiling.formats import Database
from presmoke.profiling.matrix import is_sampled, sample_by_op_type
from presmoke.profiling.records import (
    NO_STEP,
    Count,
    Link,
    Links,
    Metadata,
    Number,
    ReadOps,
    Record,
    Section,
    StepTime,
    Traffic,
    times_with_ratios,
)

_TimeRow = tuple[str, str, str, Number, Number, Number, Number, Number, Number]
_TrafficRow = tuple[str, str, str, str, Number, Number, Number, Number, Number, Count, Number]
_LinkRow = tuple[str, str, str, Count, Count, str, Number, Number, str, Number]
_NOT_TOTALS = "WHERE hccl_op_name NOT LIKE 'total%'"


def has_communication(database: Database) -> bool:
    return bool(database.columns("CommAnalyzerTime") or database.columns("CommAnalyzerMatrix"))


def read_times(database: Database) -> ReadOps | None:
    table = "CommAnalyzerTime"
    if not database.columns(table):
        return None
    traffic = _read_traffic(database)
    numbers = "start_timestamp elapse_time transit_time wait_time synchronization_time idle_time"
    columns = f"{_op_columns(database, table)}, {_or_zero(numbers)}"
    ops = defaultdict(list)
    for row in database.select(columns, f"{table} {_NOT_TOTALS}", _TimeRow):
        record = Record(times_with_ratios(*row[3:]), traffic.pop(row[:3], {}))
        ops[_section(*row[:3])].append((row[2], record, msgspec.json.encode(record)))
    return ops


def _read_traffic(database: Database) -> dict[tuple[str, str, str], dict[str, Traffic]]:
    """The table has a row per packet size, and repeats the op's own figures on each."""
    table = "CommAnalyzerBandwidth"
    numbers = "transit_size transit_time bandwidth large_packet_ratio package_size count"
    columns = (
        f"{_op_columns(database, table)}, transport_type, {_or_zero(numbers + ' total_duration')}"
    )
    by_op: dict[tuple[str, str, str], dict[str, Traffic]] = defaultdict(dict)
    for row in database.select(columns, f"{table} {_NOT_TOTALS}", _TrafficRow):
        traffic = by_op[row[:3]].setdefault(row[3], Traffic(*row[4:8]))
        packet_mb, count, duration = row[8:]
        if count:
            earlier_count, earlier_duration = traffic.packets.get(str(packet_mb), (0, 0.0))
            traffic.packets[str(packet_mb)] = earlier_count + count, earlier_duration + duration
    return by_op


def read_matrix(database: Database) -> dict[Section, dict[str, Links]] | None:
    table = "CommAnalyzerMatrix"
    if not (present := database.columns(table)):
        return None
    op_name = "coalesce(op_name, '')" if "op_name" in present else "''"
    columns = (
        f"{_op_columns(database, table)}, src_rank, dst_rank, coalesce(transport_type, ''), "
        f"{_or_zero('transit_time transit_size')}, {op_name}, {_or_zero('bandwidth')}"
    )
    matrix: dict[Section, dict[str, Links]] = defaultdict(dict)
    for row in database.select(columns, f"{table} {_NOT_TOTALS}", _LinkRow):
        matrix[_section(*row[:3])].setdefault(row[2], {})[row[3:5]] = Link(*row[5:])
    return {
        section: ops if any(map(is_sampled, ops)) else sample_by_op_type(ops)
        for section, ops in matrix.items()
    }


def read_steps(database: Database) -> list[StepTime]:
    numbers = (
        "computing communication_not_overlapped overlapped communication free stage bubble "
        "communication_not_overlapped_and_exclude_receive"
    )
    if "preparing" in database.columns("StepTraceTime"):
        numbers += " preparing"
    return database.select(f"CAST(step AS TEXT), {_or_zero(numbers)}", "StepTraceTime", StepTime)


def read_metadata(database: Database) -> Metadata:
    source = "META_DATA WHERE name IN ('parallel_group_info', 'distributed_args')"
    values = {
        name: Raw(text) for name, text in database.select("name, value", source, tuple[str, str])
    }
    return msgspec.json.decode(msgspec.json.encode(values), type=Metadata)


def _section(step: str, group: str, name: str) -> Section:
    lowered = name.lower()
    is_p2p = "send" in lowered or "receive" in lowered or "recv" in lowered
    return Section(step, "p2p" if is_p2p else "collective", group)


def _op_columns(database: Database, table: str) -> str:
    step = "step" if "step" in database.columns(table) else "NULL"
    return f"coalesce(CAST({step} AS TEXT), '{NO_STEP}'), coalesce(group_name, ''), hccl_op_name"


def _or_zero(columns: str) -> str:
    return ", ".join(f"coalesce({column}, 0)" for column in columns.split())
