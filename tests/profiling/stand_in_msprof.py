#!/usr/bin/env python3
"""A stand-in for `msprof`, with the awkward habits that its documentation and source describe.

`install(directory)` puts it there as `msprof`. Variables steer what it pretends to have seen:

- `STAND_IN_MSPROF=no-npu`: the program never used the NPU.
- `STAND_IN_MSPROF=export-fails`: raw data is written, but the export fails.
- `STAND_IN_MSPROF=driver-fails`: the program is never started.
- `STAND_IN_MSPROF_OPERATORS=Add=120,MatMul=900`: the op_summary rows, in microseconds. The program
  may write the same text to `$STAND_IN_MSPROF_REPORT` instead.
- `STAND_IN_MSPROF_LOG=FILE`: each call appends its arguments, as a line of JSON.
"""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

REFUSED = re.compile(r"""["'\\`%<>|&$;\x00-\x1f\x7f]""")
OPTIONS = {
    "output", "application", "export", "analyze", "rule", "type", "task-time", "ai-core",
    "aic-metrics", "ascendcl", "runtime-api", "aicpu", "hccl", "l2", "storage-limit", "environment",
}  # fmt: skip
OP = "hcom_allReduce__612_0_1@5862276093215481612"


def install(directory):
    """Returns the path of the program."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "msprof"
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", __file__])} "$@"\n')
    path.chmod(0o755)
    return path


def fail(message):
    print(f"[ERROR] {message}")
    sys.exit(255)


def main(arguments):
    if log := os.environ.get("STAND_IN_MSPROF_LOG"):
        with open(log, "a") as file:
            print(json.dumps(arguments), file=file)
    options = {}
    while arguments and arguments[0].startswith("--"):
        name, _, value = arguments.pop(0)[2:].partition("=")
        if name not in OPTIONS:
            fail(f"unrecognized option --{name}")
        options[name] = value
    output = Path(options.get("output") or os.environ.get("ASCEND_WORK_PATH", ".")).resolve()
    if REFUSED.search(str(output)):
        fail("Argument --output contains invalid character")
    if "on" in (options.get("analyze"), options.get("export")):
        profiles = [output] if output.name.startswith("PROF_") else sorted(output.glob("PROF_*"))
        if not profiles:
            fail("Failed to find profiling data")
        for rank, profile in enumerate(profiles):
            if options.get("analyze") == "on":
                analyze(profile, rank, len(profiles))
            else:
                export(profile)
        return
    # The command is joined and split again, so quoting does not survive.
    collect((options.get("application") or " ".join(arguments)).split(), output)


def collect(command, output):
    trouble = os.environ.get("STAND_IN_MSPROF")
    if not command or any(REFUSED.search(word) for word in command):
        fail("Argument --application is empty or contains invalid character")
    if trouble == "driver-fails":
        fail("Failed to init the driver")
    output.mkdir(parents=True, exist_ok=True)
    report = output / f".operators-{os.getpid()}"
    added = {"PROFILER_SAMPLECONFIG": "{}", "STAND_IN_MSPROF_REPORT": str(report)}
    try:
        status = subprocess.call(command, env=os.environ | added)
    except OSError as error:
        fail(f"Failed to launch the application: {error.strerror}")
    operators = os.environ.get("STAND_IN_MSPROF_OPERATORS", "Add=120,MatMul=900")
    if report.exists():
        operators = report.read_text().strip()
        report.unlink()
    if status == 1:
        if trouble != "no-npu":
            record(output, operators)
        fail("An exception has occurred in process App")
    if status:
        print("[WARN] An exception has occurred in process App")
    if trouble == "no-npu":
        fail("Failed to find profiling data")
    for profile in record(output, operators):
        if trouble == "export-fails":
            print("[WARN] Export failed")
        else:
            export(profile)
        print(f"[INFO] Process profiling data complete. Data is saved in {profile}")


def record(output, operators):
    """Raw data: one directory for each visible card."""
    cards = os.environ.get("ASCEND_RT_VISIBLE_DEVICES") or "0"
    stamp = time.strftime("%Y%m%d%H%M%S") + f"{time.time_ns() // 10**6 % 1000:03}"
    profiles = []
    for card in cards.split(","):
        profile = output / f"PROF_000001_{stamp}_{os.getpid():08}CARD{card}"
        device = profile / f"device_{card}"
        (device / "data").mkdir(parents=True)
        (profile / "host").mkdir()
        (profile / "host" / "operators").write_text(operators)
        info = {"devices": card, "hostUid": "1", "DeviceInfo": [{"hwts_frequency": "50"}]}
        (device / f"info.json.{card}").write_text(json.dumps(info))
        began = {"collectionDateBegin": time.strftime("%Y-%m-%d %H:%M:%S.000000")}
        (device / f"start_info.{card}").write_text(json.dumps(began))
        profiles.append(profile)
    return profiles


def export(profile):
    import sqlite3

    stamp = time.strftime("%Y%m%d%H%M%S")
    operators = [
        item.split("=") for item in (profile / "host" / "operators").read_text().split(",")
    ]
    text = profile / "mindstudio_profiler_output"
    text.mkdir(exist_ok=True)
    with (text / f"op_summary_{stamp}.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        header = (
            "Device_id,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),Block Num"
        )
        writer.writerow(header.split(","))
        writer.writerows((0, name, name, "AI_CORE", "1.5\t", us, 8) for name, us in operators)
    events = [{"name": "Computing", "ph": "X", "dur": float(us)} for _, us in operators]
    (text / f"msprof_{stamp}.json").write_text(json.dumps(events))
    database = sqlite3.connect(profile / f"msprof_{stamp}.db", isolation_level=None)
    database.executescript(
        "PRAGMA synchronous = OFF;"
        "CREATE TABLE IF NOT EXISTS TASK (globalTaskId INTEGER, startNs INTEGER, endNs INTEGER);"
        "CREATE TABLE IF NOT EXISTS COMPUTE_TASK_INFO (globalTaskId INTEGER);"
    )
    clock = 0
    for task, (_, us) in enumerate(operators):
        start, clock = clock, clock + round(float(us) * 1000)
        database.execute("INSERT INTO TASK VALUES (?, ?, ?)", (task, start, clock))
        database.execute("INSERT INTO COMPUTE_TASK_INFO VALUES (?)", (task,))
    database.close()


def analyze(profile, rank, ranks):
    times, matrix = {}, {}
    if ranks > 1:
        moved = {"Transit Size(MB)": 2.0, "Transit Time(ms)": 0.1, "Bandwidth(GB/s)": 20.0}
        times[OP] = {
            "Communication Time Info": {"Elapse Time(ms)": 0.15, "Transit Time(ms)": 0.1},
            "Communication Bandwidth Info": {"HCCS": {**moved, "Size Distribution": {}}},
        }
        matrix[OP] = {
            f"{rank}-{rank}": {"Transport Type": "LOCAL", **moved},
            f"{rank}-{(rank + 1) % ranks}": {"Transport Type": "HCCS", **moved},
        }
    (profile / "analyze").mkdir(exist_ok=True)
    (profile / "analyze" / "communication.json").write_text(json.dumps(times))
    (profile / "analyze" / "communication_matrix.json").write_text(json.dumps(matrix))


if __name__ == "__main__":
    main(sys.argv[1:])
