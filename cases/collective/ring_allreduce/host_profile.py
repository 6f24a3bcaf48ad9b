"""Write one rank's measured timings in the text format of the Ascend PyTorch profiler."""

from __future__ import annotations

import csv
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

GROUP_ID = "group_name_0"
GROUP_HASH = "5862276093215481612"  # How the profiler spells GROUP_ID in op names.
TRANSPORT = "SOCKET"


@dataclass
class Timing:
    """One all-reduce, in seconds and bytes."""

    started: float
    compute_before: float = 0.0
    elapsed: float = 0.0
    wait: float = 0.0
    transit: float = 0.0
    copy: float = 0.0
    copied: int = 0
    sent: list[int] = field(default_factory=list)


def write_profile(directory: Path, rank: int, size: int, steps: list[list[Timing]]) -> None:
    root = directory / f"host_{os.getpid()}_{time.strftime('%Y%m%d%H%M%S')}000_ascend_pt"
    output = root / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True)
    group = {"group_name": "ring", "group_rank": rank, "global_ranks": list(range(size))}
    times, matrix = {}, {}
    for number, timings in enumerate(steps, 1):
        ops = {
            f"hcom_allReduce__{GROUP_HASH[-3:]}_{index}_1@{GROUP_HASH}": op_record(timing)
            for index, timing in enumerate(timings, (number - 1) * len(timings))
        }
        total = {f"allreduce-total@{GROUP_HASH}": links(timings, rank, size)}
        times[f"step{number}"] = {"p2p": {}, "collective": ops}
        matrix[f"step{number}"] = {"p2p": {}, "collective": total}
    files: dict[Path, object] = {
        root / f"profiler_info_{rank}.json": {"rank_id": rank},
        root / "profiler_metadata.json": {
            "taken_on_host": True,
            "parallel_group_info": {GROUP_ID: group},
        },
        output / "communication.json": times,
        output / "communication_matrix.json": matrix,
    }
    for path, content in files.items():
        path.write_text(json.dumps(content))
    rows = [step_row(number, timings) for number, timings in enumerate(steps, 1)]
    with (output / "step_trace_time.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def op_record(timing: Timing) -> object:
    share = timing.transit * 1e3 / len(timing.sent)
    packets = {
        str(size / 1e6): [timing.sent.count(size), timing.sent.count(size) * share]
        for size in set(timing.sent)
    }
    return {
        "Communication Time Info": {
            "Start Timestamp(us)": timing.started * 1e6,
            "Elapse Time(ms)": timing.elapsed * 1e3,
            "Transit Time(ms)": timing.transit * 1e3,
            "Wait Time(ms)": timing.wait * 1e3,
            "Synchronization Time(ms)": 0,
            "Idle Time(ms)": (timing.elapsed - timing.transit - timing.wait) * 1e3,
            "Wait Time Ratio": ratio(timing.wait, timing.wait + timing.transit),
            "Synchronization Time Ratio": 0,
        },
        "Communication Bandwidth Info": {
            TRANSPORT: {
                **transfer(sum(timing.sent), timing.transit),
                "Large Packet Ratio": 0,
                "Size Distribution": packets,
            }
        },
    }


def links(timings: list[Timing], rank: int, size: int) -> object:
    """The link to itself, here the copy into chunks, tells readers which rank this is."""
    copied = transfer(sum(t.copied for t in timings), sum(t.copy for t in timings))
    sent = transfer(sum(sum(t.sent) for t in timings), sum(t.transit for t in timings))
    return {
        f"{rank}-{rank}": {"Transport Type": "LOCAL", **copied},
        f"{rank}-{(rank + 1) % size}": {"Transport Type": TRANSPORT, **sent},
    }


def step_row(number: int, timings: list[Timing]) -> dict[str, float]:
    computing = sum(timing.compute_before for timing in timings) * 1e6
    communication = sum(timing.elapsed for timing in timings) * 1e6
    return {
        "Step": number,
        "Computing": computing,
        "Communication(Not Overlapped)": communication,
        "Overlapped": 0,
        "Communication": communication,
        "Free": 0,
        "Stage": computing + communication,
        "Bubble": 0,
        "Communication(Not Overlapped and Exclude Receive)": communication,
        "Preparing": 0,
    }


def transfer(size: int, seconds: float) -> dict[str, float]:
    return {
        "Transit Size(MB)": size / 1e6,
        "Transit Time(ms)": seconds * 1e3,
        "Bandwidth(GB/s)": ratio(size / 1e9, seconds),
    }


def ratio(part: float, whole: float) -> float:
    return round(part / whole, 4) if whole else 0
