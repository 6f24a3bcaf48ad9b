"""Write a seeded, synthetic multi-rank Ascend PyTorch profile (TP x DP x PP).

    python -m tests.profiling.cluster_profile RANKS STEPS OPS_PER_STEP OUT_DIR

Rank order is TP fastest, then DP, then PP. Ops cycle over the rank's TP, DP,
PP (point-to-point) and world groups. The numbers are plausible, not physical.
"""

import argparse
import csv
import json
import math
import random
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Table = tuple[str, list[tuple[Any, ...]]]  # column definitions, rows

EPOCH_US = 1_760_000_000_000_000
RANKS_PER_HOST = 8
GB_PER_S = {"LOCAL": 400.0, "HCCS": 20.0, "RDMA": 12.0}
TRANSPORTS = ("RDMA", "HCCS", "PCIE", "SDMA", "SIO")
SIZES_MB = (0.004096, 1.048576, 8.388608, 33.554432)
SLOW_RANK_DELAY_MS = 3.0
SLOW_LINK_FACTOR = 4.0
COLLECTIVES = ("allReduce", "allGather", "reduceScatter")
# One step of a real training job has so many launches, of so many names and shapes.
REAL_LAUNCHES, KERNEL_KINDS = 2448, 112
OP_TYPES = ("MatMulV3", "FlashAttentionScore", "RmsNorm", "Cast", "Add", "Mul", "Transpose")
KERNEL_HEADER = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,"
    "Start Time(us),Duration(us),Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,"
    "Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,Context ID,"
    "aicore_time(us),aic_total_cycles,aic_mac_time(us),aic_mac_ratio,aic_scalar_time(us),"
    "aic_scalar_ratio,aic_mte1_time(us),aic_mte1_ratio,aic_mte2_time(us),aic_mte2_ratio,"
    "aic_fixpipe_time(us),aic_fixpipe_ratio,aic_icache_miss_rate,aiv_time(us),aiv_total_cycles,"
    "aiv_vec_time(us),aiv_vec_ratio,aiv_scalar_time(us),aiv_scalar_ratio,aiv_mte2_time(us),"
    "aiv_mte2_ratio,aiv_mte3_time(us),aiv_mte3_ratio,aiv_icache_miss_rate,cube_utilization(%)\n"
)
TRACE_HEADER = (
    "Step", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication",
    "Free", "Stage", "Bubble", "Communication(Not Overlapped and Exclude Receive)", "Preparing",
)  # fmt: skip


@dataclass(frozen=True)
class Faults:
    """What to plant: a rank that its peers wait for, and a link between two global ranks."""

    slow_rank: int | None = None
    slow_link: tuple[int, int] | None = None


HEALTHY = Faults()


@dataclass(frozen=True)
class Group:
    """One process group; `name` is the hashed id that follows '@' in op names."""

    group_id: str
    name: str
    pg_name: str
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class Op:
    """One communication op as one rank saw it."""

    step: str
    kind: str
    verb: str
    name: str
    group: Group
    local_rank: int
    local_peer: int
    transport: str
    start_us: float
    size_mb: float
    transit_ms: float
    wait_ms: float
    sync_ms: float
    idle_ms: float

    @property
    def elapse_ms(self) -> float:
        return self.transit_ms + self.wait_ms + self.idle_ms


def group_hash(group_id: str) -> int:
    """Base-29 and base-131 polynomial hashes, each mod 2**32, as one 64-bit number."""
    high, low = (
        sum(ord(c) * pow(base, i, 2**32) for i, c in enumerate(reversed(group_id))) % 2**32
        for base in (29, 131)
    )
    return high * 2**32 + low


def ratio(top: float, bottom: float) -> float:
    return round(top / bottom, 4) if bottom else 0


def build_groups(ranks: int, tp: int, pp: int) -> dict[int, list[Group]]:
    """Return, for each rank, the groups it belongs to."""
    stage = ranks // pp
    layout = [("tp", range(first, first + tp)) for first in range(0, ranks, tp)]
    layout += [
        ("dp", range(base + lane, base + stage, tp))
        for base in range(0, ranks, stage)
        for lane in range(tp)
    ]
    layout += [("pp", range(first, ranks, stage)) for first in range(stage)]
    layout.append(("default_group", range(ranks)))
    by_rank: dict[int, list[Group]] = defaultdict(list)
    for index, (pg_name, members) in enumerate(layout):
        group_id = f"group_name_{index}"
        group = Group(group_id, str(group_hash(group_id)), pg_name, tuple(members))
        for rank in members:
            by_rank[rank].append(group)
    return by_rank


def build_ops(
    rank: int, groups: list[Group], steps: int, per_step: int, seed: int, faults: Faults
) -> list[Op]:
    rng = random.Random(f"{seed}/{rank}")
    active = [group for group in groups if len(group.ranks) > 1] or groups[-1:]
    clock = float(EPOCH_US)
    ops = []
    for step in range(1, steps + 1):
        for index in range(per_step):
            turn, slot = divmod(index, len(active))
            group = active[slot]
            local = group.ranks.index(rank)
            peer = (local + 1) % len(group.ranks)
            if group.pg_name == "pp":
                kind, verb = "p2p", ("send", "receive")[(turn + local) % 2]
            else:
                kind, verb = "collective", COLLECTIVES[turn % len(COLLECTIVES)]
            same_host = rank // RANKS_PER_HOST == group.ranks[peer] // RANKS_PER_HOST
            transport = "HCCS" if same_host else "RDMA"
            size = SIZES_MB[turn % len(SIZES_MB)]
            wait = round(rng.expovariate(2.0), 5)
            if (
                kind == "collective"
                and faults.slow_rank != rank
                and faults.slow_rank in group.ranks
            ):
                wait += SLOW_RANK_DELAY_MS
            gb_per_s = GB_PER_S[transport]
            if faults.slow_link == (rank, group.ranks[peer]):
                gb_per_s /= SLOW_LINK_FACTOR
            op = Op(
                step=f"step{step}",
                kind=kind,
                verb=verb,
                name=f"hcom_{verb}__{group.name[-3:]}_{(step - 1) * per_step + turn}_1",
                group=group,
                local_rank=local,
                local_peer=peer,
                transport=transport,
                start_us=round(clock, 1),
                size_mb=size,
                transit_ms=round(size / gb_per_s * rng.uniform(1.0, 1.3), 5),
                wait_ms=wait,
                sync_ms=round(wait * rng.random(), 5),
                idle_ms=round(rng.uniform(0.001, 0.05), 5),
            )
            ops.append(op)
            clock += op.elapse_ms * 1000 + rng.uniform(100, 900)
    return ops


def time_info(ops: Sequence[Op]) -> Json:
    transit = sum(op.transit_ms for op in ops)
    wait = sum(op.wait_ms for op in ops)
    sync = sum(op.sync_ms for op in ops)
    return {
        "Elapse Time(ms)": sum(op.elapse_ms for op in ops),
        "Transit Time(ms)": transit,
        "Wait Time(ms)": wait,
        "Synchronization Time(ms)": sync,
        "Idle Time(ms)": sum(op.idle_ms for op in ops),
        "Wait Time Ratio": ratio(wait, wait + transit),
        "Synchronization Time Ratio": ratio(sync, sync + transit),
    }


def transfer_info(size_mb: float, time_ms: float) -> Json:
    return {
        "Transit Size(MB)": size_mb,
        "Transit Time(ms)": time_ms,
        "Bandwidth(GB/s)": ratio(size_mb, time_ms),
    }


def bandwidth_info(ops: Sequence[Op]) -> Json:
    """SDMA repeats the HCCS traffic without a size distribution, as real files do."""
    info = {}
    for transport in TRANSPORTS:
        carrier = "HCCS" if transport == "SDMA" else transport
        used = [op for op in ops if op.transport == carrier]
        sizes: dict[str, list[float]] = {}
        for op in used if transport != "SDMA" else ():
            bucket = sizes.setdefault(str(op.size_mb), [0, 0])
            bucket[0] += 1
            bucket[1] += op.transit_ms
        info[transport] = {
            **transfer_info(sum(op.size_mb for op in used), sum(op.transit_ms for op in used)),
            "Large Packet Ratio": 0,
            "Size Distribution": sizes,
        }
    return info


def by_step_and_kind(ops: Sequence[Op]) -> dict[str, dict[str, list[Op]]]:
    tree: dict[str, dict[str, list[Op]]] = {}
    for op in ops:
        tree.setdefault(op.step, {"p2p": [], "collective": []})[op.kind].append(op)
    return tree


def communication_section(ops: Sequence[Op]) -> Json:
    section = {
        f"{op.name}@{op.group.name}": {
            "Communication Time Info": {"Start Timestamp(us)": op.start_us, **time_info([op])},
            "Communication Bandwidth Info": bandwidth_info([op]),
        }
        for op in ops
    }
    if ops:
        section["Total Op Info"] = {
            "Communication Time Info": time_info(ops),
            "Communication Bandwidth Info": bandwidth_info(ops),
        }
    return section


def matrix_section(ops: Sequence[Op]) -> Json:
    """Per op type, group and link: the best, middle and worst samples plus a total."""
    samples: dict[tuple[str, str, str], list[Json]] = defaultdict(list)
    for op in ops:
        for peer, transport, time_ms in (
            (op.local_rank, "LOCAL", round(op.size_mb / GB_PER_S["LOCAL"], 5)),
            (op.local_peer, op.transport, op.transit_ms),
        ):
            samples[op.verb.lower(), op.group.name, f"{op.local_rank}-{peer}"].append(
                {
                    "Transport Type": transport,
                    **transfer_info(op.size_mb, time_ms),
                    "Op Name": op.name,
                }
            )
    section: Json = defaultdict(dict)
    for (verb, group_name, link), rows in samples.items():
        rows.sort(key=lambda row: row["Bandwidth(GB/s)"], reverse=True)
        picks = {"top1": rows[0], "middle": rows[len(rows) // 2]}
        picks.update({f"bottom{n}": rows[-n] for n in (1, 2, 3) if n <= len(rows)})
        picks["total"] = {
            "Transport Type": rows[0]["Transport Type"],
            **transfer_info(
                sum(row["Transit Size(MB)"] for row in rows),
                sum(row["Transit Time(ms)"] for row in rows),
            ),
        }
        for label, row in picks.items():
            section[f"{verb}-{label}@{group_name}"][link] = row
    return section


def step_trace_rows(ops: Sequence[Op]) -> list[tuple[Any, ...]]:
    rows = []
    for step, kinds in by_step_and_kind(ops).items():
        comm = round(sum(op.elapse_ms for part in kinds.values() for op in part) * 1000, 2)
        bubble = round(sum(op.elapse_ms for op in kinds["p2p"] if op.verb == "receive") * 1000, 2)
        compute, free = 50_000.0, 2_000.0
        stage = compute + comm + free - bubble
        number = step.removeprefix("step")
        rows.append((number, compute, comm, 0, comm, free, stage, bubble, comm - bubble, 100.0))
    return rows


def kernel_rows(rank: int, launches: int, seed: int) -> Iterator[tuple[Any, ...]]:
    """Name, type, shapes, start and duration of each launch. Half the kernels launch once."""
    rng, clock = random.Random(f"{seed}/{rank}/kernels"), float(EPOCH_US)
    half = KERNEL_KINDS // 2
    for index in range(launches):
        kind = index if index < KERNEL_KINDS else index % half
        op_type = OP_TYPES[kind % len(OP_TYPES)]
        shapes = f'"4096,{128 * (kind + 1)};{128 * (kind + 1)},1024"'
        duration = round(2 * 1.13 ** (kind % half) * rng.uniform(1.0, 1.04), 3)
        yield f"aclnn{op_type}_{op_type}AiCore_{op_type}", op_type, shapes, clock, duration
        clock += duration + 2


def write_kernel_details(out: Path, rank: int, launches: int, seed: int) -> None:
    """With the columns of CANN 8.3 at Level1, and rows as long as real ones."""
    device = rank % RANKS_PER_HOST
    rows = (
        f"1,{device},4294967295,{30000 + task},2,{name},{op_type},dynamic,AI_VECTOR_CORE,"
        f'{start:.3f}\t,{us:.3f},2.000000,40,0,NO,""{shapes}"",DT_BF16;DT_BF16,ND;ND,'
        f'"""1,4096,1024""",DT_BF16,ND,N/A,0.0,0,{"0.0," * 11}{us * 0.9:.3f},{int(us * 72000)},'
        f"{us * 0.3:.3f},0.333,{us * 0.1:.3f},0.111,{us * 0.8:.3f},0.889,{us * 0.2:.3f},0.222,"
        "0.002,0.000\n"
        for task, (name, op_type, shapes, start, us) in enumerate(kernel_rows(rank, launches, seed))
    )
    (out / "kernel_details.csv").write_text(KERNEL_HEADER + "".join(rows))


def kernel_tables(rank: int, launches: int, seed: int) -> dict[str, Table]:
    ids: dict[str, int] = defaultdict(lambda: len(ids))
    info, tasks, counters = [], [], []
    for task, (name, op_type, shapes, start, us) in enumerate(kernel_rows(rank, launches, seed)):
        info.append((ids[name], task, ids["AI_VECTOR_CORE"], ids[op_type], ids[shapes]))
        start_ns = round(start) * 1000
        tasks.append((start_ns, start_ns + round(us * 1000), rank % RANKS_PER_HOST, task))
        counters += [(task, ids["aiv_vec_ratio"], 0.333), (task, ids["aiv_mte2_ratio"], 0.889)]
    return {
        "COMPUTE_TASK_INFO": (
            "name, globalTaskId INTEGER PRIMARY KEY, taskType, opType, inputShapes",
            info,
        ),
        "TASK": ("startNs, endNs, deviceId, globalTaskId INTEGER", tasks),
        "TASK_PMU_INFO": ("globalTaskId, name, value", counters),
        "STRING_IDS": ("value TEXT, id INTEGER PRIMARY KEY", list(ids.items())),
    }


def write_text(out: Path, ops: Sequence[Op]) -> None:
    tree = by_step_and_kind(ops)
    for file_name, section in (
        ("communication.json", communication_section),
        ("communication_matrix.json", matrix_section),
    ):
        body = {
            step: {k: section(part) for k, part in kinds.items()} for step, kinds in tree.items()
        }
        (out / file_name).write_text(json.dumps(body))
    with (out / "step_trace_time.csv").open("w", newline="") as handle:
        csv.writer(handle).writerows([TRACE_HEADER, *step_trace_rows(ops)])


def write_tables(path: Path, tables: dict[str, Table]) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        for name, (columns, rows) in tables.items():
            marks = ",".join("?" * len(columns.split(",")))
            db.execute(f"CREATE TABLE {name} ({columns})")
            db.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)


def analysis_tables(ops: Sequence[Op]) -> dict[str, Table]:
    times, bands, links = [], [], []
    for op in ops:
        head, tail = (op.name, op.group.name), (op.step, op.kind)
        spent = (op.elapse_ms, op.transit_ms, op.wait_ms, op.sync_ms, op.idle_ms)
        moved = tuple(transfer_info(op.size_mb, op.transit_ms).values())
        times.append((*head, op.start_us, *spent, *tail))
        bands.append((*head, op.transport, *moved, 0, op.size_mb, 1, op.transit_ms, *tail))
        if op.transport == "HCCS":
            bands.append((*head, "SDMA", *moved, 0, 0, 0, 0, *tail))
    for step, kinds in by_step_and_kind(ops).items():
        for kind, part in kinds.items():
            for key, entries in matrix_section(part).items():
                for link, row in entries.items():
                    values = [value for field, value in row.items() if field != "Op Name"]
                    links.append(
                        (*key.split("@"), *link.split("-"), *values, step, kind, row.get("Op Name"))
                    )
    names = "hccl_op_name TEXT, group_name TEXT"
    transfer = "transport_type TEXT, transit_size NUMERIC, transit_time NUMERIC, bandwidth NUMERIC"
    return {
        "CommAnalyzerTime": (
            f"{names}, start_timestamp NUMERIC, elapse_time NUMERIC, transit_time NUMERIC, "
            "wait_time NUMERIC, synchronization_time NUMERIC, idle_time NUMERIC, "
            "step TEXT, type TEXT",
            times,
        ),
        "CommAnalyzerBandwidth": (
            f"{names}, {transfer}, large_packet_ratio NUMERIC, package_size NUMERIC, "
            "count NUMERIC, total_duration NUMERIC, step TEXT, type TEXT",
            bands,
        ),
        "CommAnalyzerMatrix": (
            f"{names}, src_rank TEXT, dst_rank TEXT, {transfer}, "
            "step TEXT, type TEXT, op_name TEXT",
            links,
        ),
        "StepTraceTime": (
            "step TEXT, computing NUMERIC, communication_not_overlapped NUMERIC, "
            "overlapped NUMERIC, communication NUMERIC, free NUMERIC, stage NUMERIC, "
            "bubble NUMERIC, communication_not_overlapped_and_exclude_receive NUMERIC, "
            "preparing NUMERIC",
            step_trace_rows(ops),
        ),
    }


def write_db(
    out: Path, rank: int, ops: Sequence[Op], metadata: Json, kernels: dict[str, Table]
) -> None:
    host, device = divmod(rank, RANKS_PER_HOST)
    write_tables(out / "analysis.db", analysis_tables(ops))
    write_tables(
        out / f"ascend_pytorch_profiler_{rank}.db",
        {
            "META_DATA": (
                "name TEXT, value TEXT",
                [(k, json.dumps(v)) for k, v in metadata.items()],
            ),
            "HOST_INFO": ("hostUid TEXT, hostName TEXT", [(str(1000 + host), f"node{host}")]),
            "RANK_DEVICE_MAP": ("rankId INTEGER, deviceId INTEGER", [(rank, device)]),
            **kernels,
        },
    )


def rank_metadata(rank: int, groups: list[Group]) -> Json:
    sizes = {group.pg_name: len(group.ranks) for group in groups}
    return {
        "distributed_args": {
            "tensor_model_parallel_size": sizes["tp"],
            "pipeline_model_parallel_size": sizes["pp"],
            "data_parallel_size": sizes["dp"],
            "context_parallel_size": 1,
            "expert_model_parallel_size": 1,
            "sequence_parallel": False,
            "rank": rank,
            "world_size": sizes["default_group"],
        },
        "parallel_group_info": {
            group.group_id: {
                "group_name": group.pg_name,
                "group_rank": group.ranks.index(rank),
                "global_ranks": list(group.ranks),
            }
            for group in groups
        },
    }


def generate(
    out_dir: Path,
    ranks: int,
    steps: int,
    ops_per_step: int,
    *,
    database: bool = False,
    seed: int = 0,
    faults: Faults = HEALTHY,
    launches: int = 0,
) -> Path:
    large = ranks >= 64
    tp = math.gcd(ranks, 8 if large else 2)
    pp = math.gcd(ranks // tp, 4 if large else 2)
    for rank, groups in sorted(build_groups(ranks, tp, pp).items()):
        root = rank_directory(out_dir, rank)
        out = root / "ASCEND_PROFILER_OUTPUT"
        out.mkdir(parents=True)
        metadata = rank_metadata(rank, groups)
        (root / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": str(rank)}))
        (root / "profiler_metadata.json").write_text(json.dumps(metadata))
        ops = build_ops(rank, groups, steps, ops_per_step, seed, faults)
        if database:
            kernels = kernel_tables(rank, launches, seed) if launches else {}
            write_db(out, rank, ops, metadata, kernels)
        else:
            write_text(out, ops)
            if launches:
                write_kernel_details(out, rank, launches, seed)
    return out_dir


def rank_directory(out_dir: Path, rank: int) -> Path:
    return out_dir / f"node{rank // RANKS_PER_HOST}_{1000 + rank}_20251009085320000_ascend_pt"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a synthetic Ascend cluster profile.")
    for name in ("ranks", "steps", "ops_per_step"):
        parser.add_argument(name, type=positive)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--format", choices=("text", "db"), default="text")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--launches", type=int, default=REAL_LAUNCHES, help="of kernels, per rank")
    parser.add_argument("--slow-rank", type=int, metavar="RANK")
    parser.add_argument("--slow-link", type=int, nargs=2, metavar=("FROM", "TO"))
    args = parser.parse_args()
    if args.out_dir.exists() and any(args.out_dir.iterdir()):
        parser.error(f"{args.out_dir} is not empty")
    generate(
        args.out_dir,
        args.ranks,
        args.steps,
        args.ops_per_step,
        database=args.format == "db",
        seed=args.seed,
        launches=args.launches,
        faults=Faults(args.slow_rank, args.slow_link and tuple(args.slow_link)),
    )


if __name__ == "__main__":
    main()
