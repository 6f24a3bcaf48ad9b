import os
import subprocess
import sys

import pytest

from presmoke.util.bundle import bundled
from tests.profiling.builders import analyze, snapshot

CASE = bundled("cases") / "collective/ring_allreduce"


def stage(script, root, cards):
    variables = {
        "ASCEND_RT_VISIBLE_DEVICES": cards,
        "BUILD_DIR": str(root / "build"),
        "PRESMOKE_PROFILE_DIR": str(root / "profile"),
    }
    argv = [sys.executable, "-B", script]
    return subprocess.run(
        argv, cwd=CASE, env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.parametrize("cards", ["3,1", "0,1,2,3,4"])
def test_the_ring_sums_right_and_leaves_a_healthy_profile(cards, tmp_path):
    size, before = len(cards.split(",")), snapshot(CASE)
    assert stage("ring.py", tmp_path, cards).returncode == 0
    assert f"test pass: {size} ranks" in stage("verify.py", tmp_path, cards).stdout
    assert snapshot(CASE) == before

    result = analyze(tmp_path / "profile")
    summary = result.summary
    assert (result.exit_code, result.findings, result.warnings) == (0, [], "")
    assert summary["taken_on_host"] and "taken on the host" in result.page
    assert [(g["pg_name"], len(g["observed_ranks"])) for g in summary["groups"]] == [("ring", size)]
    ring = [(rank, (rank + 1) % size) for rank in range(size)]
    assert [(link["source"], link["target"]) for link in summary["links"]] == ring
    # Eight ops, in which each value crosses all links but one, twice.
    moved = 8 * 2 * (size - 1) * 20_011 * 8 / 1e6
    assert sum(link["size_mb"] for link in summary["links"]) == pytest.approx(moved)


def test_one_wrong_value_fails_the_check(tmp_path):
    stage("ring.py", tmp_path, "0,1")
    output = tmp_path / "build/output_1.bin"
    data = bytearray(output.read_bytes())
    data[80] ^= 1
    output.write_bytes(data)
    done = stage("verify.py", tmp_path, "0,1")
    assert done.returncode == 1 and "rank 1, value 10:" in done.stderr


def test_one_card_is_no_ring(tmp_path):
    done = stage("ring.py", tmp_path, "0")
    assert done.returncode == 1 and "needs two cards" in done.stderr
