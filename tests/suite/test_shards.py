import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from presmoke.model.case import Case, CaseKey, Command, Stage, Timing
from presmoke.suite.shards import split_into_shards
from tests.settings.helpers import ids_of, refusal, seeded, selection
from tests.support.project import Project, wait_until


def merge(project, *runs):
    out = project.host / "merged"
    merged = project.command("merge", *(run.directory for run in runs), out=out)
    merged.directory = out
    return merged


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """A project, and the runs of its two shards."""
    base = tmp_path_factory.mktemp("shards")
    project = Project(base / "project", base / "host")
    project.cases(4, run='echo "I am $PRESMOKE_CASE" | tee "$PRESMOKE_ARTIFACT_DIR/who"')
    project.case("lib")
    project.case("user", needs=["lib"])
    project.case("off", skip="later")
    project.commit()
    return project, *(project.run(shard=f"{k}/2").assert_all_agree(0) for k in (1, 2))


def test_shards_merge_into_one_run_with_every_log(sharded):
    project, first, second = sharded
    assert not first.statuses.keys() & second.statuses.keys()
    assert ("lib" in first.statuses) == ("user" in first.statuses)
    assert set(project.listed(shard="1/2")) == first.statuses.keys()  # Now there is a history.

    merged = merge(project, second, first).assert_all_agree(0)
    assert merged.statuses == first.statuses | second.statuses and len(merged.statuses) == 7
    for case_id in (f"case0{number}" for number in range(4)):
        assert f"I am {case_id}" in merged.read(merged[case_id].log_file)
        assert merged.read(f"artifacts/{case_id}__npu/who") == f"I am {case_id}\n"
    report = merged.read("report.json")
    assert project.command("report", merged.directory).code == 0
    assert merged.read("report.json") == report


def test_a_missing_or_repeated_shard_is_never_green(sharded):
    project, first, second = sharded
    (problem,) = merge(project, first).assert_all_agree(1).report.problems
    assert problem.startswith("shard 2/2 is missing, with ")
    (problem,) = merge(project, first, second, first).assert_all_agree(1).report.problems
    assert problem.startswith("shard 1/2 is repeated")
    lost = project.command("merge", first.directory, "nowhere", out=project.host / "other")
    assert lost.code == 2 and "not a run directory" in lost.stderr
    inside = project.command("merge", first.directory, second.directory, out=first.directory)
    assert inside.code == 2 and first.assert_all_agree(0)


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"arch": "dav-3510"}, "arch"),
        ({"exclude": "case01"}, "selection"),
        ({"shard": "2/3"}, "number of shards"),
        ({"dry_run": True}, "--dry-run"),
    ],
)
def test_a_shard_of_another_plan_is_never_green(sharded, options, difference):
    project, first, _ = sharded
    foreign = project.run(**{"shard": "2/2", **options})
    problem, missing = merge(project, first, foreign).assert_all_agree(1).report.problems
    assert "is from another plan" in problem and difference in problem
    assert missing.startswith("shard 2/2 is missing, with ")


def test_shards_that_split_the_same_cases_differently_do_not_add_up(project):
    project.cases(4)
    first = project.run(shard="1/2")
    project.write("presmoke.toml", '[[override]]\nmatch = "*"\ngroup = "all"')
    second = project.run(shard="2/2").assert_all_agree(0)
    assert second.statuses == {}
    assert "another plan" in merge(project, first, second).assert_all_agree(1).report.problems[0]


def test_an_empty_shard_counts_and_a_failure_in_another_is_red(project):
    project.case("bad", run="exit 3")
    runs = [project.run(shard=f"{k}/2") for k in (1, 2)]
    assert [run.code for run in runs] == [1, 0]
    merged = merge(project, *runs).assert_all_agree(1)
    assert merged.statuses == {"bad": "FAIL"} and merged.report.problems == []

    project.commit()
    later = project.run(shard="2/2")
    assert "by its commit" in merge(project, runs[0], later).report.problems[0]


def test_a_killed_shard_is_red_with_its_output_until_it_is_resumed(project):
    project.cases(2, run='echo HERE; [ -e "$NOTES/go" ] || sleep 60')
    killed = project.start(shard="2/2")
    wait_until(lambda: any("HERE\n" in p.read_text() for p in killed.directory.rglob("*__run.log")))
    killed.process.kill()
    killed.wait()
    wait_until(lambda: not project.survivors())
    (project.notes / "go").touch()
    whole = project.run(shard="1/2")

    merged = merge(project, whole, killed).assert_all_agree(1)
    (cut,) = (result for result in merged.report.results if result.reason == "interrupted")
    assert (
        "HERE\n" in merged.read(cut.log_file)
        and "shard 2/2 was killed" in merged.report.problems[0]
    )
    project.run(shard="2/2", resume=killed.directory).assert_all_agree(0)
    merge(project, whole, killed).assert_all_agree(0)


@seeded
@given(st.data(), st.integers(1, 30), st.integers(1, 6))
def test_a_split_keeps_linked_cases_together_is_even_and_ignores_the_order(data, size, count):
    cases = []
    for number in range(size):
        earlier = st.sampled_from([(), (), *((case.id,) for case in cases[-2:])])
        links = {"needs": data.draw(earlier), "after": data.draw(earlier)}
        group = data.draw(st.sampled_from([None, None, None, "g"]))
        cases.append(Case(id=f"c{number}", stem="", sample="", commands={}, group=group, **links))
    shard_of = split_into_shards(cases, count)

    assert shard_of == split_into_shards(data.draw(st.permutations(cases)), count)
    assert len({shard_of[case.key] for case in cases if case.group}) <= 1
    for case in cases:
        assert all(
            shard_of[CaseKey(other, "npu")] == shard_of[case.key]
            for other in case.needs + case.after
        )
    loose = [Case(id=case.id, stem="", sample="", commands={}) for case in cases]
    sizes = Counter(split_into_shards(loose, count).values())
    assert {sizes[index] for index in range(1, count + 1)} <= {size // count, -(-size // count)}


def timings_file(project, name, arch="dav-2201", **seconds):
    results = [
        {"example": case_id, "arch": arch, "steps": [{"kind": "run", "duration_s": duration}]}
        for case_id, duration in seconds.items()
    ]
    return project.write(name, json.dumps({"virtual": False, "results": results}))


def test_timings_split_by_card_time_and_every_case_lands_in_one_shard(project):
    for case_id in ("a", "b", "c", "new"):
        project.case(case_id)
    project.case("wide", cards=4)
    timings = timings_file(project, "t.json", a=5, b=5, c=5, wide=10, gone=99)
    shards = [ids_of(project, shard=f"{k}/2", shard_timings=timings) for k in (1, 2)]
    assert shards == [["wide"], ["a", "b", "c", "new"]]

    other = timings_file(project, "other.json", arch="dav-3510", a=1)
    by_count = selection(project, shard="1/2", shard_timings=other)
    assert by_count.digest == selection(project, shard="1/2").digest
    assert by_count.warnings[0].endswith("so the shards are split by count")
    assert refusal(project, shard="1/2", shard_timings=project.root / "none").startswith("none: ")


def test_a_run_gives_timings_and_merge_refuses_shards_that_had_others(sharded):
    project, first, second = sharded
    earlier = merge(project, first, second).directory
    runs = [project.run(shard=f"{k}/2", shard_timings=earlier) for k in (1, 2)]
    assert runs[0].report.warnings == []
    assert len(merge(project, *runs).assert_all_agree(0).statuses) == 7

    skewed = timings_file(project, "../t.json", case00=99, case01=1, case02=1, case03=1)
    odd = project.run(shard="2/2", shard_timings=skewed).assert_all_agree(0)
    assert "another plan" in merge(project, first, odd).assert_all_agree(1).report.problems[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_by_time_is_even_and_ignores_the_order(seed):
    rng = random.Random(seed)
    commands = {Stage.RUN: Command((), "", "", 1)}
    cases = [Case(id=f"c{n}", stem="", sample="", commands=commands) for n in range(100)]
    timings = {case.key: Timing(run=10 * rng.paretovariate(1.5)) for case in cases}
    shard_of = split_into_shards(cases, 8, timings)
    assert shard_of == split_into_shards(rng.sample(cases, 100), 8, timings)
    loads = Counter()
    for key, timing in timings.items():
        loads[shard_of[key]] += timing.run
    bound = max(loads.total() / 8, *(timing.run for timing in timings.values()))
    assert max(loads.values()) <= 1.03 * bound
