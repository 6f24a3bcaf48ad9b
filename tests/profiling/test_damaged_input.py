import json
import os
import random
import shutil
import sqlite3
from contextlib import closing

import msgspec
import pytest

from presmoke.model.profile import ProfileSummary
from presmoke.profiling.jobs import analyse
from tests.profiling.builders import (
    analyze,
    generated_file,
    msprof_device,
    record,
    snapshot,
    text_rank,
    write,
)
from tests.profiling.cluster_profile import generate, rank_directory


def tear(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def make_a_pipe(path):
    path.unlink()
    os.mkfifo(path)


def misshape(path):
    path.write_text('{"step1": {"collective": {"op@1": {"0": 1, "Communication Time Info": 2}}}}')


@pytest.mark.parametrize("damage", [tear, empty, os.unlink, make_a_pipe, misshape])
@pytest.mark.parametrize("name", ["communication.json", "communication_matrix.json", "analysis.db"])
def test_a_damaged_rank_is_named_and_the_rest_analysed(name, damage, tmp_path):
    job = generate(tmp_path / "job", 4, 1, 6, database=name.endswith(".db"))
    damage(generated_file(job, 2, name))
    result = analyze(job)
    summary = msgspec.json.decode(result.stdout, type=ProfileSummary)
    assert result.exit_code == 1 and not summary.complete
    assert summary.warnings[0].startswith(f"rank 2: {generated_file(job, 2, name)}: ")
    assert summary.warnings[0] in result.stderr and "incomplete" in result.page
    assert "(0, 1)" in result.file("cluster_communication.json")


def test_a_rank_whose_profiler_never_finished_is_named(tmp_path):
    job = generate(tmp_path / "job", 4, 1, 6)
    shutil.rmtree(generated_file(job, 1, ""))
    result = analyze(job)
    assert result.exit_code == 1 and result.summary["ranks"] == [0, 2, 3]
    assert result.warnings.startswith("rank 1: ") and "did not finish" in result.warnings


def test_an_empty_directory_is_incomplete_and_a_missing_one_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    result = analyze(tmp_path / "empty")
    assert result.exit_code == 1 and "no profile found" in result.warnings
    result = analyze(tmp_path / "absent")
    assert result.exit_code == 2 and "absent: no such directory" in result.stderr


def test_a_profile_without_communication_says_so(tmp_path):
    for path in text_rank(tmp_path / "job", 0, steps="1,5,0,0,0,1").rglob("communication*"):
        path.unlink()
    result = analyze(tmp_path / "job")
    assert result.exit_code == 0 and "no communication data" in result.summary["notes"][0]


def test_the_newest_directory_of_a_rank_wins_over_older_ones_and_copies(tmp_path):
    job = tmp_path / "job"
    old = text_rank(job, 0, ops={"old@1": record()}).rename(job / "w_9_20240101000000000_ascend_pt")
    text_rank(job, 0, ops={"new@2": record()})
    shutil.copytree(old, job / "backup_ascend_pt")
    result = analyze(job)
    assert [group["name"] for group in result.summary["groups"]] == ["2"]
    assert result.exit_code == 0 and "backup_ascend_pt" in result.warnings


def test_mindspore_text_is_read_but_not_together_with_pytorch(tmp_path):
    text_rank(tmp_path / "job", 0, ops={"a@1": record()}, tail="ms")
    assert analyze(tmp_path / "job").file("communication_group.json")["collective"] == [[0]]
    text_rank(tmp_path / "job", 1)
    result = analyze(tmp_path / "job")
    assert result.exit_code == 2 and "PyTorch and MindSpore" in result.stderr


def test_raw_msprof_data_asks_for_an_export(tmp_path):
    (msprof_device(tmp_path / "job", 0) / "mindstudio_profiler_output").rmdir()
    result = analyze(tmp_path / "job")
    assert result.exit_code == 1 and "msprof --export=on" in result.warnings


def test_linked_ranks_are_followed_and_loops_are_not(tmp_path):
    job = generate(tmp_path / "job", 2, 1, 4)
    rank_directory(job, 1).rename(tmp_path / "elsewhere")
    rank_directory(job, 1).symlink_to(tmp_path / "elsewhere")
    (job / "loop").symlink_to(job)
    result = analyze(job)
    assert (result.summary["ranks"], result.warnings) == ([0, 1], "")


def test_a_database_with_an_open_log_is_read_whole_and_left_alone(tmp_path):
    job = generate(tmp_path / "job", 2, 1, 4, database=True)
    with closing(sqlite3.connect(generated_file(job, 0, "analysis.db"))) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; UPDATE StepTraceTime SET computing = 7")
        before = snapshot(job)
        result = analyze(job)
        assert snapshot(job) == before
    assert result.summary["rank_times"][0]["computing_us"] == 7


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_by_an_editor_read_like_clean_ones(encoding, tmp_path):
    job = generate(tmp_path / "job", 2, 1, 4)
    clean = analyze(job)
    expected = clean.summary, clean.file("cluster_communication.json")
    for path in job.rglob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=2)
        path.write_text(text, encoding=encoding, newline="\r\n")
    for path in job.rglob("*.csv"):
        text = "Step trace\n\n" + path.read_text().replace(",", " ; ") + "\n;;;\n"
        path.write_text(text, encoding=encoding, newline="\r\n")
    saved = analyze(job)
    assert (saved.summary, saved.file("cluster_communication.json")) == expected


def test_nan_in_json_reads_as_zero(tmp_path):
    text_rank(tmp_path / "job", 0, ops={"a@1": record(size=float("nan"))})
    result = analyze(tmp_path / "job")
    assert result.exit_code == 0 and result.summary["operators"][0]["total_us"] == 1000


def test_a_bad_number_in_a_table_is_named_with_its_line(tmp_path):
    write(tmp_path / "job/op_summary.csv", "OP Type,Task Duration(us)\nAdd,1\nAdd,soon\n")
    result = analyze(tmp_path / "job")
    assert result.exit_code == 1 and 'op_summary.csv: line 3: "soon"' in result.warnings


ODD_VALUES = [None, "", "x", "nan", -1, 0, 1e-300, 1e29, 1e300, 2**70, [], {}, [[]], True, "\ud800"]


def mutate(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate(value[key], rng)
        return value
    return rng.choice(ODD_VALUES)


@pytest.mark.parametrize("database", [False, True])
def test_no_damage_to_one_rank_stops_the_analysis(database, tmp_path):
    job = generate(tmp_path / "job", 2, 1, 4, database=database)
    files = sorted(path for path in rank_directory(job, 0).rglob("*") if path.is_file())
    rng, outcomes = random.Random(7), set()
    for _ in range(60):
        path = rng.choice(files)
        original = path.read_bytes()
        if path.suffix == ".json":
            write(path, json.dumps(mutate(json.loads(original), rng)))
        else:
            damaged = bytearray(original)
            for place in rng.sample([i for i, byte in enumerate(original) if byte], 3):
                damaged[place] = rng.randrange(256)
            path.write_bytes(damaged)
        analysis, out = analyse(job, tmp_path / "out", "all")
        path.write_bytes(original)
        summary = msgspec.json.decode((out / "findings.json").read_bytes(), type=ProfileSummary)
        assert 1 in analysis.ranks
        outcomes.add(summary.complete)
    assert outcomes == {True, False}
