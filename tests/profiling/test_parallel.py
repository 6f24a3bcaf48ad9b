import json

import pytest

from tests.profiling.builders import analyze, msprof_device, write_sql

PARALLEL = "sqlite/cluster_parallel.db"
# Type, start, end and overlap, in ticks.
OPS = [("AllReduce", 0, 1000, 400), ("Receive", 1500, 2000, 0), (None, 2000, 2100, 0)]


def rank(root, number, mode, *, ops=OPS, step=9000, computation=5000, **device):
    directory = msprof_device(root, number, **{"rank": number, **device})
    rows = ",".join(f"(1, 1, 'op', {kind!r}, {a}, {b}, {c})" for kind, a, b, c in ops)
    path = directory / f"device_{number}/sqlite/parallel.db"
    write_sql(
        path,
        f"""
        CREATE TABLE ParallelStrategy (ai_frame_type, stage_num, rankid, stageid, paralleltype,
            stagedevices, parallel_mode);
        INSERT INTO ParallelStrategy VALUES ('MindSpore', 1, {number}, 0, '', '[[0]]', '{mode}');
        CREATE TABLE HcclOperatorOverlap (model_id, index_id, op_name, op_type, start_time REAL,
            end_time REAL, overlap_time REAL);
        INSERT INTO HcclOperatorOverlap VALUES {rows.replace("None", "NULL")};
        CREATE TABLE ComputationTime (model_id, index_id, step_time REAL, computation_time REAL);
        INSERT INTO ComputationTime SELECT 1, 1, {step}, {computation} WHERE {step};
        """,
    )
    return path


@pytest.mark.parametrize(
    ("mode", "table", "times", "counts"),
    [
        ("data_parallel", "ClusterDataParallel", (90, 50, 12, 16, 5), (3,)),
        ("model_parallel", "ClusterModelParallel", (90, 50, 12, 16), ()),
        ("pipeline_parallel", "ClusterPipelineParallel", (90, 50, 12, 16, 5, 6), ()),
    ],
)
def test_ticks_are_converted_with_each_ranks_frequency(mode, table, times, counts, tmp_path):
    rank(tmp_path / "job", 0, mode, megahertz="100")
    rank(tmp_path / "job", 1, mode, megahertz="50")
    result = analyze(tmp_path / "job")
    first, second = result.rows(table, PARALLEL)
    assert first == pytest.approx((0, 0, 1, 1, *times, *counts))
    assert second == pytest.approx((1, 1, 1, 1, *(2 * time for time in times), *counts))
    assert [row[2] for row in result.rows("ClusterParallelStrategy", PARALLEL)] == [0, 1]
    directory = "PROF_000001_20250101000000001_1X/device_1"
    ranks = result.rows("ClusterRank", "sqlite/cluster_rank.db")
    assert ranks[1] == ("NA", 1, "2025-01-01", 1, directory) and result.exit_code == 0


def test_ranks_without_usable_data_are_named_and_the_others_used(tmp_path):
    job = tmp_path / "job"
    rank(job, 0, "model_parallel").unlink()
    rank(job, 1, "model_parallel")
    rank(job, 2, "model_parallel", megahertz="0")
    rank(job, 3, "model_parallel").write_text("not a database")
    result = analyze(job)
    assert [row[0] for row in result.rows("ClusterModelParallel", PARALLEL)] == [1]
    assert [line[:6] for line in result.summary["warnings"]] == ["rank 0", "rank 2", "rank 3"]
    assert result.exit_code == 1 and "hwts_frequency" in result.warnings


@pytest.mark.parametrize(("second", "cause"), [(0, "rank 0 is claimed by"), (None, "no rank_id")])
def test_ambiguous_ranks_give_no_tables(second, cause, tmp_path):
    rank(tmp_path / "job", 0, "model_parallel")
    rank(tmp_path / "job", 1, "model_parallel", rank=second)
    result = analyze(tmp_path / "job")
    assert result.exit_code == 1 and cause in result.warnings
    assert not (result.out / "sqlite").exists()


def test_a_stand_alone_job_has_no_parallel_table(tmp_path):
    rank(tmp_path / "job", 0, "stand_alone")
    result = analyze(tmp_path / "job")
    assert result.exit_code == 0 and not (result.out / PARALLEL).exists()


HIDDEN = [("AllReduce", 0, 1000, 900), ("Receive", 1000, 2000, 900)]
SPREAD_OUT = [("AllReduce", 0, 1000, 900), ("AllReduce", 2000, 3000, 900)]
RECEIVING = [("Receive", 0, 1000, 0)]


@pytest.mark.parametrize(
    ("mode", "ops", "steps", "expected"),
    [
        ("data_parallel", HIDDEN, (9000,), "segmentation is optimal"),
        ("data_parallel", HIDDEN[:1], (9000,), "not segmented"),
        ("data_parallel", OPS, (9000,), "Bad gradient segmentation: 75.0%"),
        ("data_parallel", SPREAD_OUT, (9000,), "take 33.3% of its span"),
        ("model_parallel", HIDDEN, (9000,), "tiling is optimal"),
        ("model_parallel", OPS, (9000,), "Bad operator tiling"),
        ("pipeline_parallel", HIDDEN, (8200, 12200), "are optimal"),
        ("pipeline_parallel", HIDDEN, (8100, 12300), "up to 21.0% from their mean"),
        ("pipeline_parallel", RECEIVING, (9000,), "receive takes 16.7%"),
        ("pipeline_parallel", [("AllGather", 0, 1000, 0)], (9000,), "Bad operator tiling"),
    ],
)
def test_advice_follows_the_thresholds(mode, ops, steps, expected, tmp_path):
    for number, step in enumerate(steps):
        rank(tmp_path / "job", number, mode, ops=ops, step=step)
    result = analyze(tmp_path / "job")
    advice = json.loads(
        (result.out / "query/cluster_parallel_suggestion_-1_-1_-1.json").read_text()
    )
    (suggestion,) = advice["suggestion"]
    assert advice["parallel_mode"] == mode and expected in suggestion and suggestion in result.page
    assert len(result.findings) == (0 if "optimal" in expected else 1)


def test_without_computation_times_there_are_nulls_and_no_advice(tmp_path):
    rank(tmp_path / "job", 0, "model_parallel", step=0, rank=None)
    result = analyze(tmp_path / "job")
    assert result.rows("ClusterModelParallel", PARALLEL) == [(None, 0, 1, 1, None, None, 12, 16)]
    assert result.summary["advice"]["suggestion"] == []
