"""Kernel tables in all their forms."""

import csv
import json
import random
import shutil
from collections import defaultdict

import pytest

from presmoke.profiling import csv_file, workers
from presmoke.profiling.jobs import analyse
from tests.profiling.builders import analyze, generated_file, launches_csv, msprof_device, write
from tests.profiling.cluster_profile import generate
from tests.support.samples import SAMPLES, needs_samples

SETS = SAMPLES / "kernels"
EXPECTED = json.loads((SETS / "expected.json").read_text()) if SETS.is_dir() else {}
TIMED = "Device_id,Op Name,Task Start Time(us),Task Duration(us)"
OP_INFO = "Op Name,Op Type,Task Duration(us),Device Id,Current Freq,Rated Freq,"


@pytest.fixture
def read(tmp_path):
    return lambda source: analyse(source, tmp_path / "out", "all")[0]


def counts(analysis):
    return {(k.name, k.device): (k.count, k.total_us) for k in analysis.kernels}


@needs_samples
@pytest.mark.parametrize("name", EXPECTED)
def test_each_real_set_gives_its_launches_and_its_largest_kernels(name, read):
    analysis, by_name = read(SETS / name), defaultdict(list)
    for kernel in analysis.kernels:
        by_name[kernel.name].append(kernel)
    assert analysis.complete and not analysis.findings
    assert sum(kernel.count for kernel in analysis.kernels) == EXPECTED[name]["launches"]
    for expected in EXPECTED[name]["kernels"]:
        found = by_name[expected["name"]]
        assert sum(kernel.count for kernel in found) == expected["count"]
        assert sum(k.total_us for k in found) == pytest.approx(expected["total_us"], abs=0.002)


@needs_samples
def test_real_level0_names_are_merged_and_real_shapes_kept_apart(read):
    for name in ("level0_hcom", "db_pytorch_l0"):
        top = read(SETS / name).operators[0]
        assert (top.name, top.calls) == ("hcom_allReduce", 4)
    kernels = read(SETS / "cann83_training").kernels
    matmuls = [k for k in kernels if k.name == "aclnnMatmul_MatMulV3Common_MatMulV3"]
    assert len(matmuls) == 10 and {k.bound for k in matmuls} <= {"mac", "mte2", "fixpipe", None}
    assert next(k.bound for k in kernels if k.shapes == "375815680" and "Zeros" in k.name) == "mte3"


def test_a_lone_file_gives_medians_without_the_warm_up_and_the_bounding_pipe(tmp_path):
    header = "Name,Accelerator Core,Duration(us),Input Shapes,aic_mac_ratio,aiv_mte2_ratio"
    rows = [f'mm,AI_CORE,{us},"""8,8;8,8""",0.85,0' for us in [90] * 10 + [10, 11, 12] * 3 + [11]]
    rows += ['mm,AI_CORE,40,"""64,8;8,8""",0.8,0.7', '"copy<int,2>",MIX_AIV,3,NULL,N/A,0.9']
    rows += ["hcom_allReduce__868_3_1,HCCL,500,N/A,N/A,N/A"]
    result = analyze(launches_csv(tmp_path / "my table.csv", rows, header))
    fields = ("name", "shapes", "count", "total_us", "median_us", "spread_us", "bound")
    assert [tuple(map(kernel.get, fields)) for kernel in result.summary["kernels"]] == [
        ("mm", "8,8;8,8", 20, 1010, 11, 2, "mac"),
        ("mm", "64,8;8,8", 1, 40, 40, 0, None),
        ("copy<int,2>", "", 1, 3, 3, 0, "mte2"),
    ]
    assert result.exit_code == 0 and "copy&lt;int,2&gt;" in result.page


def test_two_steady_groups_of_launches_are_no_noise_but_jitter_is(tmp_path, read):
    rng = random.Random(0)
    rows = [f"steady,{us}" for us in [20, 40] * 55]
    rows += [f"jitter,{rng.uniform(10, 50)}" for _ in range(110)]
    kernels = {k.name: k for k in read(launches_csv(tmp_path / "a.csv", rows)).kernels}
    assert (kernels["steady"].midmean_us, kernels["steady"].error_us) == (30, 0)
    assert 0.5 < kernels["jitter"].error_us < 2


def test_processes_add_up_and_devices_stay_apart(tmp_path, read):
    for stamp, rows in (
        (1, ["0,add,1e15,9", "0,add,2e15,2", "4,add,3e15,5"]),
        (2, ["0,add,4e15,4"]),
    ):
        directory = msprof_device(tmp_path / "job", 0, stamp=stamp)
        launches_csv(directory / "mindstudio_profiler_output/op_summary.csv", rows, TIMED)
    shutil.copy(directory / "mindstudio_profiler_output/op_summary.csv", tmp_path / "job")
    analysis = read(tmp_path / "job")
    assert counts(analysis) == {("add", 0): (3, 15), ("add", 4): (1, 5)}
    assert analysis.kernels[0].median_us == 3 and analysis.warnings == ()


def test_a_database_reads_like_the_text_and_both_together_count_once(tmp_path, read):
    text = generate(tmp_path / "text", 2, 1, 4, launches=300)
    database = generate(tmp_path / "database", 2, 1, 4, launches=300, database=True)
    kernels = read(text).kernels
    assert sum(kernel.count for kernel in kernels) == 600 and kernels[0].bound == "mte2"
    assert read(database).kernels == kernels
    shutil.copytree(database, text, dirs_exist_ok=True)
    shutil.copy(generated_file(text, 1, "kernel_details.csv"), text)
    assert read(text).kernels == kernels
    assert len(read(generated_file(text, 0, "ascend_pytorch_profiler_0.db")).kernels) == 112


def test_msprof_op_is_read_and_what_it_left_unfinished_is_named(tmp_path, read):
    output = tmp_path / "job/OPPROF_20250101000000_A"
    for launch, us in enumerate((7, 8, 12)):
        directory = output / f"device3/gemm/{launch}"
        launches_csv(directory / "OpBasicInfo_1.csv", [f"gemm,mix,{us},3,800,1800,"], OP_INFO)
        pipes = ["0,cube0,0.95,NA,", "0,vector0,NA,0.99,", "0,vector1,NA,0.1,", "1,cube0,0.75,NA,"]
        header = "block_id,sub_block_id,aic_cube_ratio,aiv_vec_ratio,"
        launches_csv(directory / "PipeUtilization_1.csv", pipes, header)
    write(tmp_path / "job/OPPROF_20250101000001_B/simulator/core0/trace.json", {})
    analysis = read(tmp_path / "job")
    (kernel,) = analysis.kernels
    assert (kernel.count, kernel.median_us, kernel.bound, kernel.device) == (3, 8, "mac", 3)
    assert kernel.method == "msprof op" and "800 of 1800 MHz" in analysis.warnings[1]
    assert not analysis.complete and "_B: no OpBasicInfo.csv" in analysis.warnings[0]


def test_tables_that_cannot_be_read_are_named_and_the_rest_kept(tmp_path, read):
    launches_csv(tmp_path / "job/op_summary_add.csv", ["add,2", "add,N/A"])
    launches_csv(tmp_path / "job/kernel_details.csv", ["0,mul,1,2", "0,mul", "0,mul,1,2"], TIMED)
    write(tmp_path / "job/msprof_1.db", "no database, but long enough to be taken for one")
    analysis = read(tmp_path / "job")
    assert counts(analysis) == {("add", None): (1, 2)} and not analysis.complete
    for text in ("msprof_1.db: ", "details.csv: line 3 has 2 of 4", "1 of its launches lack"):
        assert text in "\n".join(analysis.warnings)


def test_a_card_that_is_slower_than_its_peers_is_a_finding(tmp_path, read):
    rows = [f"{d},k{k},1,{200 * (1.3 if d == 2 else 1)}" for d in range(3) for k in range(4)]
    (finding,) = read(launches_csv(tmp_path / "a.csv", rows, TIMED)).findings
    assert finding.kind == "slow_card" and "Card 2 is slower" in finding.message


@pytest.mark.parametrize("seed", range(40))
def test_any_way_of_saving_a_table_gives_the_same_values(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(csv_file, "BLOCK_CHARACTERS", rng.choice([1, 1, 90, 2**20]))
    header = ["Task ID", "Model Name", "Name", "Duration(us)", "Input Shapes", "x"]
    rng.shuffle(header)
    texts = ["add", "f<a,b>", '"1,2;3"', "N/A", "", "a b", "核"]
    free = ("Model Name", "Name", "Input Shapes")
    rows = [
        [rng.choice(texts) if name in free else f"{rng.randrange(99)}.5" for name in header]
        for _ in range(9)
    ]
    path, quoting = tmp_path / "t.csv", rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    with path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="") as file:
        ending, delimiter = rng.choice(["\n", "\r\n"]), rng.choice(",,;\t")
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending)
        for row in (header, *rows):
            writer.writerows([row] + [[]] * (rng.random() < 0.05))
    with csv_file.open_csv(path, ["Name"]) as file:
        blocks = list(file.groups([["Name"], ["Input Shapes"]], ["Duration(us)"]))
    found = [
        [*map(csv_file.clean, group.key), str(number)]
        for groups in blocks
        for group in groups
        for number in group.numbers
    ]
    wanted = [header.index(name) for name in ("Name", "Input Shapes", "Duration(us)")]
    assert sorted(found) == sorted([csv_file.clean(row[i]) for i in wanted] for row in rows)


def test_a_job_large_enough_for_workers_gives_what_one_process_does(tmp_path, monkeypatch):
    job = generate(tmp_path / "job", 2 * workers.RANKS_PER_WORKER, 1, 8, launches=20)
    write(generated_file(job, 9, "kernel_details.csv"), "")
    together = analyze(job)
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    _, alone = analyse(job, tmp_path / "alone", "all")
    assert together.exit_code == 1 and together.warnings.startswith("rank 9: ")
    files = [path.relative_to(alone) for path in alone.rglob("*") if path.is_file()]
    assert len(files) == 6 and len(together.summary["kernels"]) == 31 * 20
    assert all((alone / f).read_bytes() == (together.out / f).read_bytes() for f in files)
