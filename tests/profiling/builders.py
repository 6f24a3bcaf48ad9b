"""Small profiles whose right answers can be worked out on paper, and a way to analyse them."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tests.profiling.agreement import tables
from tests.profiling.cluster_profile import rank_directory
from tests.support.samples import CHECKOUT

# double_hash("group_name_0"), as seen in real profiles.
GROUP = "5862276093215481612"
STEP_HEADER = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free"


@dataclass
class Analysed:
    exit_code: int
    stdout: str
    stderr: str
    out: Path

    @property
    def summary(self):
        return json.loads(self.stdout)

    @property
    def findings(self):
        return [(each["kind"], *each["ranks"]) for each in self.summary["findings"]]

    @property
    def warnings(self):
        return "\n".join(self.summary["warnings"])

    @property
    def page(self):
        return (self.out / "findings.html").read_text()

    def file(self, name):
        return json.loads((self.out / "cluster_analysis_output" / name).read_text())

    def rows(self, table, database="cluster_analysis_output/cluster_analysis.db"):
        return tables(self.out / database)[table][1]


def presmoke_analyze(*arguments, cwd=CHECKOUT):
    argv = [sys.executable, "-m", "presmoke", "analyze", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    done = subprocess.run(argv, capture_output=True, text=True, cwd=cwd, env=environment)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def analyze(directory, *arguments, out=None):
    out = out or directory.with_name(f"{directory.name}.out")
    done = presmoke_analyze(directory, "--json", "--out", out, *arguments)
    return Analysed(done.returncode, done.stdout, done.stderr, out)


def generated_file(root, rank, name):
    return rank_directory(root, rank) / "ASCEND_PROFILER_OUTPUT" / name


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def write_sql(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {script}")


def snapshot(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def record(wait=0.0, transit=1.0, size=10.0):
    return {
        "Communication Time Info": {
            "Start Timestamp(us)": 5.0,
            "Elapse Time(ms)": wait + transit,
            "Transit Time(ms)": transit,
            "Wait Time(ms)": wait,
            "Synchronization Time(ms)": wait / 2,
            "Idle Time(ms)": 0,
        },
        "Communication Bandwidth Info": {
            "HCCS": {
                "Transit Size(MB)": size,
                "Transit Time(ms)": transit,
                "Size Distribution": {str(size): [1, transit]},
            }
        },
    }


def link(size=10.0, time=1.0, transport="HCCS"):
    return {
        "Transport Type": transport,
        "Transit Size(MB)": size,
        "Transit Time(ms)": time,
        "Bandwidth(GB/s)": size / time,
    }


def text_rank(root, rank, *, ops=None, p2p=None, links=None, steps=None, metadata=None, tail="pt"):
    directory = root / f"worker_{rank}_20250101000000000_ascend_{tail}"
    output = directory / "ASCEND_PROFILER_OUTPUT"
    write(directory / f"profiler_info_{rank}.json", {})
    write(directory / "profiler_metadata.json", metadata or {})
    write(output / "communication.json", {"step1": {"collective": ops or {}, "p2p": p2p or {}}})
    write(output / "communication_matrix.json", {"step1": {"collective": links or {}, "p2p": {}}})
    if steps:
        write(output / "step_trace_time.csv", f"{STEP_HEADER}\n{steps}\n")
    return directory


def msprof_device(root, device, *, rank=None, host="1", megahertz="100", stamp=None):
    """Returns the PROF directory."""
    directory = root / f"PROF_000001_{stamp or 20250101000000000 + device}_{host}X"
    info = {"hostUid": host, "jobInfo": "NA", "DeviceInfo": [{"hwts_frequency": megahertz}]}
    write(
        directory / f"device_{device}/info.json.{device}",
        info if rank is None else {**info, "rank_id": rank},
    )
    write(directory / f"device_{device}/start_info.{device}", {"collectionDateBegin": "2025-01-01"})
    (directory / "mindstudio_profiler_output").mkdir()
    return directory


def launches_csv(path, rows, header="Op Name,Task Duration(us)"):
    return write(path, "".join(f"{line}\n" for line in (header, *rows)))
