import random
from statistics import median

import pytest

from presmoke.profiling.findings import median_without
from presmoke.profiling.jobs import analyse
from tests.profiling.builders import analyze, link, msprof_device, record, text_rank, write
from tests.profiling.cluster_profile import Faults, generate


def findings(job):
    analysis, _ = analyse(job, job.with_suffix(".out"), "all")
    return [(each.kind, *each.ranks) for each in analysis.findings]


def waits(group, milliseconds):
    return {f"op{index}@{group}": record(wait) for index, wait in enumerate(milliseconds)}


@pytest.mark.parametrize("seed", range(12))
def test_planted_faults_are_found_and_nothing_else(seed, tmp_path):
    rng = random.Random(seed)
    ranks, steps, ops = rng.choice([2, 4, 8, 16]), rng.randint(1, 3), rng.randint(12, 40)
    rank, source = rng.randrange(ranks), rng.randrange(ranks)
    shape = {"database": seed % 3 == 0, "seed": seed}
    assert findings(generate(tmp_path / "healthy", ranks, steps, ops, **shape)) == []
    faults = Faults(rank, (source, source ^ 1))
    planted = generate(tmp_path / "planted", ranks, steps, ops, faults=faults, **shape)
    assert findings(planted) == [("slow_rank", rank), ("slow_link", source, source ^ 1)]


def test_a_rank_that_only_passes_a_delay_on_is_not_blamed(tmp_path):
    late, waiting = [0.1] * 4, [20] * 4
    text_rank(tmp_path / "job", 0, ops=waits("a", late))
    text_rank(tmp_path / "job", 1, ops=waits("a", waiting) | waits("b", late))
    text_rank(tmp_path / "job", 2, ops=waits("b", waiting))
    assert findings(tmp_path / "job") == [("slow_rank", 0)]


def test_a_rank_held_up_by_its_pipeline_is_not_blamed(tmp_path):
    text_rank(tmp_path / "job", 0, p2p={"hcom_send@p": record(0)})
    text_rank(tmp_path / "job", 1, p2p={"hcom_receive@p": record(80)}, ops=waits("b", [0.1] * 4))
    text_rank(tmp_path / "job", 2, ops=waits("b", [20] * 4))
    assert findings(tmp_path / "job") == []


@pytest.mark.parametrize(
    ("peer_waits", "on_host", "expected"),
    [
        ([900, 0.1, 0.1, 0.1], False, []),
        ([30, 0.1, 0.1, 0.1] * 3, False, [("slow_rank", 0)]),
        ([30, 900, 30, 900, 30], True, []),
        ([500] * 4, True, [("slow_rank", 0)]),
    ],
    ids=["late start", "late once a step", "host noise", "slow even for a host"],
)
def test_lateness_must_recur(peer_waits, on_host, expected, tmp_path):
    metadata = {"taken_on_host": on_host}
    text_rank(tmp_path / "job", 0, ops=waits("a", [0.1] * len(peer_waits)), metadata=metadata)
    text_rank(tmp_path / "job", 1, ops=waits("a", peer_waits), metadata=metadata)
    assert findings(tmp_path / "job") == expected


@pytest.mark.parametrize(
    ("odd_one", "on_host", "expected"),
    [
        (link(10, 3), False, [("slow_link", 2, 0)]),
        (link(10, 1.9), False, []),
        (link(10, 3, "RDMA"), False, []),
        (link(0.001, 3), False, []),
        (link(10, 3), True, []),
    ],
    ids=["slow", "within half", "other transport", "small messages", "on the host"],
)
def test_a_link_is_judged_against_its_own_kind(odd_one, on_host, expected, tmp_path):
    for rank, onward in enumerate((link(), link(), odd_one)):
        links = {f"{rank}-{rank}": link(transport="LOCAL"), f"{rank}-{(rank + 1) % 3}": onward}
        metadata = {"taken_on_host": on_host}
        text_rank(tmp_path / "job", rank, links={"send-total@1": links}, metadata=metadata)
    assert findings(tmp_path / "job") == expected


def test_a_rank_that_overlaps_far_less_than_its_peers_is_found(tmp_path):
    for rank, overlapped in enumerate((80, 75, 5)):
        text_rank(tmp_path / "job", rank, steps=f"1,200,{100 - overlapped},{overlapped},100,0")
    assert findings(tmp_path / "job") == [("low_overlap", 2)]


def test_the_median_of_the_others_is_right():
    rng = random.Random(0)
    for _ in range(300):
        values = sorted(rng.choices(range(6), k=rng.randint(2, 7)))
        place = rng.randrange(len(values))
        others = values[:place] + values[place + 1 :]
        assert median_without(values[place], values) == median(others)


def test_operators_are_summed_by_type_over_ranks_and_slices_of_the_latest_export(tmp_path):
    header = "Device_id,Op Name,OP Type,Task Start Time(us),Task Duration(us),Input Shapes\n"
    for device in (0, 1):
        output = msprof_device(tmp_path / "job", device) / "mindstudio_profiler_output"
        write(output / "op_summary_20240101000000.csv", f"{header}0,old,Old,1,999,N/A\n")
        rows = '0,mm1,MatMul,1\t,30.5,"""2,8"""\n0,my_kernel,N/A,2\t,4,N/A\n'
        write(output / "op_summary_slice_0_20250101000000.csv", header + rows)
        write(output / "op_summary_slice_1_20250101000000.csv", f"{header}0,mm2,MatMul,3,N/A,\n")
    assert analyze(tmp_path / "job").summary["operators"] == [
        {"name": "MatMul", "calls": 4, "total_us": 61},
        {"name": "my_kernel", "calls": 2, "total_us": 8},
    ]


def test_a_framework_profile_gives_its_fifty_longest_kernels(tmp_path):
    directory = text_rank(tmp_path / "job", 0, ops={"hcom_send@1": record()})
    rows = "".join(f"k,Op{number},{number}\n" for number in range(60))
    write(
        directory / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", f"Name,Type,Duration(us)\n{rows}"
    )
    names = [each["name"] for each in analyze(tmp_path / "job").summary["operators"]]
    assert names == [f"Op{number}" for number in range(59, 9, -1)]
