"""Real and synthetic profiles, against what Huawei's tools made of them."""

import json

import pytest

from presmoke.profiling.groups import double_hash
from tests.profiling.agreement import differences, tables
from tests.profiling.builders import analyze
from tests.support.samples import SAMPLES, needs_samples

pytestmark = needs_samples
PROFILES = SAMPLES / "profiles"
OUTPUT = "cluster_analysis_output"


@pytest.mark.parametrize(
    ("name", "expected", "exit_code"),
    [
        ("pp2dp2_text", "pp2dp2_text", 0),
        ("pp2dp2_db_meta", "pp2dp2_db_meta", 0),
        ("pp2dp2_db", "pp2dp2_db_meta", 0),  # They overlook its profiler_metadata.json.
        ("partial_text_l0", "partial_text_l0", 0),
        ("partial_text_l1", "partial_text_l1", 0),
        ("partial_db_l0", "partial_db_l0", 0),
        ("partial_db_l1", "partial_db_l1", 0),
        ("missing_ranks_db", "missing_ranks_db", 1),
        ("synth8_text", "synth8_text", 0),
        ("msprof_layout_text", "msprof_layout_text", 0),
    ],
)
def test_communication_output_equals_that_of_msprof_analyze(name, expected, exit_code, tmp_path):
    result = analyze(PROFILES / name / "input", out=tmp_path)
    assert differences(PROFILES / expected / "expected" / OUTPUT, tmp_path / OUTPUT) == []
    assert (result.exit_code, result.findings) == (exit_code, [])


def test_links_to_missing_ranks_are_all_that_we_add(tmp_path):
    result = analyze(PROFILES / "missing_ranks_text/input", out=tmp_path)
    found = differences(PROFILES / "missing_ranks_text/expected" / OUTPUT, tmp_path / OUTPUT)
    assert found and all(line.endswith(("-2: only ours", "-3: only ours")) for line in found)
    assert result.exit_code == 1 and "ranks 2, 3: missing" in result.warnings


@pytest.mark.parametrize("mode", ["data", "data_edge", "model", "pipeline"])
def test_parallel_data_equals_that_of_msprof(mode, tmp_path):
    result = analyze(PROFILES / f"parallel_{mode}/input", out=tmp_path)
    assert differences(PROFILES / f"parallel_{mode}/expected", tmp_path / "sqlite") == []
    assert result.exit_code == 0


def test_the_rank_that_msprof_doubles_keeps_its_own_frequency(tmp_path):
    result = analyze(PROFILES / "parallel_mixedfreq/input", out=tmp_path)
    theirs = tables(PROFILES / "parallel_mixedfreq/expected/cluster_parallel.db")
    ours = result.rows("ClusterDataParallel", "sqlite/cluster_parallel.db")
    for their_row, our_row in zip(theirs["ClusterDataParallel"][1], ours, strict=True):
        factor = 2 if our_row[0] == 0 else 1
        assert [time * factor for time in our_row[4:9]] == pytest.approx(their_row[4:9])


def test_a_real_op_summary_gives_the_top_operators(tmp_path):
    result = analyze(PROFILES / "misc", out=tmp_path)
    operators = {each["name"]: each for each in result.summary["operators"]}
    assert operators["ZerosLike"] == {"name": "ZerosLike", "calls": 1, "total_us": 496.8508}
    assert sum(each["calls"] for each in operators.values()) == 21
    assert result.exit_code == 0


def test_real_group_ids_hash_to_their_names():
    groups = json.loads((PROFILES / "misc/communication_group.json").read_text())
    named = [each for each in groups["comm_group_parallel_info"] if each["group_id"]]
    assert named and all(double_hash(each["group_id"]) == each["group_name"] for each in named)
