import shutil

import pytest

from presmoke.profiling.groups import double_hash
from tests.profiling.agreement import compare, differences, load
from tests.profiling.builders import (
    GROUP,
    analyze,
    link,
    msprof_device,
    record,
    text_rank,
    write,
    write_sql,
)
from tests.profiling.cluster_profile import generate, rank_directory

OUTPUT = "cluster_analysis_output"


@pytest.mark.parametrize(
    ("group_id", "name"),
    [
        ("", "0"),
        ("a", "416611827809"),
        ("group_name_0", GROUP),
        ("10.174.216.241%enp189s0f1_55000_0_1738895506630464", "6960437680420871035"),
        ("通信", "4682626754022703"),
    ],
)
def test_group_ids_hash_as_in_the_profiler(group_id, name):
    assert double_hash(group_id) == name


def test_metadata_names_a_group_and_replaces_its_ranks(tmp_path):
    declared = {
        "group_name_0": {"group_name": "dp", "global_ranks": [2, 0, 1]},
        "unused": {"group_name": "tp", "global_ranks": [0]},
    }
    for rank in (1, 0):
        text_rank(
            tmp_path / "job",
            rank,
            ops={f"hcom_allReduce__612_0_1@{GROUP}": record(), "Total Op Info": record()},
            p2p={"hcom_send__7_0_1@7": record()},
            links={f"allreduce-total@{GROUP}": {f"{rank}-2": link()}},
            metadata={"parallel_group_info": declared},
        )
    result = analyze(tmp_path / "job")
    groups = result.file("communication_group.json")
    assert (groups["collective"], groups["p2p"]) == ([[0, 1]], [[0, 1]])
    assert [tuple(each.values()) for each in groups["comm_group_parallel_info"]] == [
        ("collective", [0, 1, 2], GROUP, "group_name_0", "dp"),
        ("p2p", [0, 1], "7", "", ""),
    ]
    matrix = result.file("cluster_communication_matrix.json")["(0, 1)"]["step1"]
    assert list(matrix[f"Total Op Info@{GROUP}"]) == ["0-2", "1-2"]
    assert result.exit_code == 1 and result.warnings == "rank 2: missing from a job of 3 ranks"


def test_records_pass_unchanged_and_each_group_gets_a_total(tmp_path):
    first = {**record(wait=3, transit=1), "Newer Field": [1]}
    text_rank(tmp_path / "job", 0, ops={"a@7": first, "b@7": record(wait=0, transit=2)})
    step = analyze(tmp_path / "job").file("cluster_communication.json")["(0,)"]["step1"]
    assert step["a@7"] == {"0": first}
    assert step["Total Op Info@7"]["0"] == {
        "Communication Time Info": {
            "Elapse Time(ms)": 6,
            "Transit Time(ms)": 3,
            "Wait Time(ms)": 3,
            "Synchronization Time(ms)": 1.5,
            "Idle Time(ms)": 0,
            "Wait Time Ratio": 0.5,
            "Synchronization Time Ratio": 0.3333,
        },
        "Communication Bandwidth Info": {
            "HCCS": {
                "Transit Size(MB)": 20,
                "Transit Time(ms)": 3,
                "Bandwidth(GB/s)": 6.6667,
                "Size Distribution": {"10.0": [2, 3]},
            }
        },
    }


def test_self_links_place_local_ranks_and_samples_stay_out_of_the_total(tmp_path):
    for local, rank in enumerate((1, 3)):
        links = {f"{local}-{local}": link(transport="LOCAL"), "0-1": link(8, 2), "0-5": link()}
        ops = dict.fromkeys(("allreduce-top1@7", "allreduce-total@7", "allgather-total@7"), links)
        text_rank(tmp_path / "job", rank, links=ops)
    result = analyze(tmp_path / "job")
    total = result.file("cluster_communication_matrix.json")["(1, 3)"]["step1"]["Total Op Info@7"]
    assert sorted(total) == ["1-1", "1-3", "3-3"]
    assert total["1-3"] == {**link(32, 8), "Op Name": ""}
    assert "1 link left out of the matrix" in result.warnings
    assert "ranks 0, 2: not in the profile" in result.warnings and result.exit_code == 0


def test_text_database_and_a_mix_of_both_give_the_same_answers(tmp_path):
    text = generate(tmp_path / "text", 8, 2, 12)
    database = generate(tmp_path / "database", 8, 2, 12, database=True)
    mixed = shutil.copytree(text, tmp_path / "mixed")
    shutil.rmtree(rank_directory(mixed, 3))
    shutil.copytree(rank_directory(database, 3), rank_directory(mixed, 3))
    results = [analyze(job) for job in (text, database, mixed)]
    from_text, from_database, from_mixed = (result.out / OUTPUT for result in results)

    assert [result.exit_code for result in results] == [0, 0, 0]
    assert not (from_text / "cluster_analysis.db").exists()
    for other in (from_database, from_mixed):
        found = differences(from_text, other)
        # A database has no rows for unused transports, and no size distribution for SDMA.
        assert [line for line in found if not line.endswith(": only theirs")] == []
        assert {line.split("/")[-2] for line in found} == {"Communication Bandwidth Info"}
    whole, partly = (load(out / "cluster_analysis.db") for out in (from_database, from_mixed))
    assert {line.split("/")[1] for line in compare(whole, partly)} == {"RankDeviceMap"}


def test_the_step_trace_has_positions_and_the_maximum_of_each_stage(tmp_path):
    result = analyze(generate(tmp_path / "job", 8, 1, 8, database=True))
    rows = {row[2]: row for row in result.rows("ClusterStepTraceTime")}
    assert [rows[rank][-3:] for rank in "0125"] == [(0, 0, 0), (0, 0, 1), (1, 0, 0), (0, 1, 1)]
    assert rows["(4,5,6,7)"][6] == max(rows[rank][6] for rank in "4567")
    assert len(rows) == 10
    assert result.rows("HostInfo") == [("1000", "node0")]


@pytest.mark.parametrize(
    ("mode", "written", "left_out"),
    [
        ("communication_time", "cluster_communication.json", "cluster_communication_matrix.json"),
        ("communication_matrix", "cluster_communication_matrix.json", "cluster_communication.json"),
    ],
)
@pytest.mark.parametrize("database", [False, True])
def test_a_mode_reads_one_kind_of_data(mode, written, left_out, database, tmp_path):
    result = analyze(generate(tmp_path / "job", 2, 1, 4, database=database), "--mode", mode)
    assert result.exit_code == 0 and "(0, 1)" in result.file(written)
    assert not (result.out / OUTPUT / left_out).exists()


def test_bare_msprof_ranks_are_numbered_by_host_and_device_and_their_links_sampled(tmp_path):
    for host, device, local in (("2", 0, 1), ("1", 4, 0)):
        directory = msprof_device(tmp_path / "job", device, host=host)
        ops = {"hcom_send__1_0@1": record(), "hcom_allGather__7_0@7": record(), "total": record()}
        write(directory / "analyze/communication.json", ops)
        matrix = {
            f"hcom_allGather__7_{time}@7": {f"{local}-{local}": link(12, time)}
            for time in (2, 1, 3)
        }
        write(directory / "analyze/communication_matrix.json", matrix)
    result = analyze(tmp_path / "job")
    assert result.file("communication_group.json")["p2p"] == [[0, 1]]
    step = result.file("cluster_communication_matrix.json")["(0, 1)"]["step"]
    assert {key: links["0-0"]["Bandwidth(GB/s)"] for key, links in step.items()} == {
        "allgather-top1@7": 12,
        "allgather-middle@7": 6,
        "allgather-bottom1@7": 4,
        "allgather-bottom2@7": 6,
        "allgather-bottom3@7": 12,
        "allgather-total@7": 6,
        "Total Op Info@7": 6,
    }


def test_a_bare_msprof_timeline_gives_the_step_trace(tmp_path):
    output = msprof_device(tmp_path / "job", 0) / "mindstudio_profiler_output"
    spent = {"Computing": 50, "Communication": 30, "Communication(Not Overlapped)": 20, "Free": 5}
    events = [{"name": name, "dur": us} for name, us in {**spent, "hcom_receive__1": 8}.items()]
    write(output / "msprof_20240101000000.json", events * 7)
    write(output / "msprof_slice_0_20250101000000.json", events[:2])
    write(output / "msprof_slice_1_20250101000000.json", events[2:])
    rows = load(analyze(tmp_path / "job").out / OUTPUT / "cluster_step_trace_time.csv")["rows"]
    assert rows == [("", "rank", 0, 50, 20, 10, 30, 5, 67, 8, 12, 0)]


@pytest.mark.parametrize("layout", ["mindspore", "msprof"])
def test_databases_without_steps_are_read(layout, tmp_path):
    if layout == "msprof":
        directory = msprof_device(tmp_path / "job", 0, rank=0)
        analysis, tasks = directory / "analyze", directory / "msprof_20250101000000.db"
    else:
        analysis = tmp_path / "job/any name/ASCEND_PROFILER_OUTPUT"
        tasks = analysis / "ascend_mindspore_profiler_0.db"
    write_sql(
        analysis / "communication_analyzer.db",
        """
        CREATE TABLE CommAnalyzerTime (hccl_op_name, group_name, start_timestamp, elapse_time,
            transit_time, wait_time, synchronization_time, idle_time);
        INSERT INTO CommAnalyzerTime VALUES ('hcom_batchSendRecv__7_0', '7', 9, 4, 1, 3, 1, NULL),
            ('Total Op Info', '', 0, 4, 1, 3, 1, 0);
        CREATE TABLE CommAnalyzerMatrix (hccl_op_name, group_name, src_rank, dst_rank,
            transport_type, transit_size, transit_time, bandwidth);
        INSERT INTO CommAnalyzerMatrix VALUES ('hcom_batchSendRecv__7_0', '7', '0', '0', 'LOCAL',
            6, 2, 3);
        """,
    )
    write_sql(
        tasks,
        """
        CREATE TABLE TASK (globalTaskId, startNs, endNs);
        INSERT INTO TASK VALUES (1, 1000, 5000), (2, 3000, 6000), (3, 0, 99000);
        CREATE TABLE COMPUTE_TASK_INFO (globalTaskId);
        INSERT INTO COMPUTE_TASK_INFO VALUES (1), (2);
        CREATE TABLE STRING_IDS (id, value);
        INSERT INTO STRING_IDS VALUES (1, 'hcom_allReduce__7'), (2, 'hcom_receive__7');
        CREATE TABLE COMMUNICATION_OP (opName, startNs, endNs);
        INSERT INTO COMMUNICATION_OP VALUES (1, 4000, 8000), (2, 10000, 11000);
        """,
    )
    result = analyze(tmp_path / "job")
    assert result.exit_code == 0
    assert result.rows("CommunicationGroupMapping") == [("p2p", "(0)", "7", "", "")]
    assert result.rows("ClusterCommunicationTime") == [
        ("step", 0, "hcom_batchSendRecv__7_0", "7", 9, 4, 1, 3, 1, 0, 0, 0),
        ("step", 0, "Total Op Info", "7", 0, 4, 1, 3, 1, 0, 0.5, 0.75),
    ]
    total = ("step", "batchsendrecv-total", "7", 0, 0, "LOCAL", "", 6, 2, 3)
    assert total in result.rows("ClusterCommunicationMatrix")
    assert result.rows("ClusterStepTraceTime")[0][3:10] == (5, 3, 2, 5, 2, 9, 1)


def test_the_comparison_with_other_tools_notices_a_changed_figure(tmp_path):
    outputs = []
    for name, wait in (("one", 1.0), ("other", 1.001)):
        text_rank(tmp_path / name, 0, ops={"a@7": record(wait)})
        outputs.append(analyze(tmp_path / name).out / OUTPUT)
    assert any("Wait Time(ms): they have 1.0, we have 1.001" in d for d in differences(*outputs))
