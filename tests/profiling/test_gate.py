"""Profiles in runs of the real gate."""

import json
import shutil

import pytest

from tests.profiling import stand_in_msprof
from tests.profiling.builders import analyze, generated_file, snapshot, write
from tests.profiling.cluster_profile import Faults, generate

INTO_THE_PROFILE = 'cp -r "$NOTES"/job/* "$PRESMOKE_PROFILE_DIR"'
SUMMARY = "Op Name,OP Type,Task Duration(us)\\n{0},{0},5\\n"


@pytest.fixture
def job(project):
    """The profile of 8 ranks, of which rank 5 is slow, for a case to copy."""
    root = project.notes / "job"
    generate(root, 8, 2, 24, faults=Faults(5, None))
    return root


@pytest.fixture
def profiled(project):
    stand_in_msprof.install(project.bin)
    return project


def writes_operator(name, directory):
    return f'mkdir -p {directory}; printf "{SUMMARY.format(name)}" > {directory}/op_summary_1.csv'


def operators(run, case_id):
    summary = json.loads(run.read(f"{run[case_id].attempts[-1].analysis}/findings.json"))
    return {operator["name"] for operator in summary["operators"]}


def test_a_profile_is_listed_and_analysed_and_the_run_can_be_analysed_again(project, job):
    project.case("train", run=INTO_THE_PROFILE)
    project.case("plain")
    run = project.run().assert_all_agree(0)

    (attempt,) = run["train"].attempts
    assert run["train"].profiles == [attempt.profile] and run["plain"].profiles == []
    assert len(list((run.directory / attempt.profile).iterdir())) == len(list(job.iterdir()))
    assert [(finding.kind, finding.ranks) for finding in attempt.findings] == [("slow_rank", [5])]
    for name in ("FINAL_REPORT.md", "report.html", f"{attempt.analysis}/findings.html"):
        assert "Rank 5 is slow" in run.read(name)
    assert run.report.warnings == []

    moved = shutil.move(run.directory, run.directory.with_name("moved"))
    before = snapshot(moved)
    again = analyze(moved)
    assert (again.exit_code, again.findings) == (0, [("slow_rank", 5)])
    assert snapshot(moved) == before


def test_profile_paths_are_collected_before_the_clean_also_from_a_failure(project):
    project.runner("sample", run=writes_operator("Conv", "result"), clean="rm -rf result")
    project.write("cases/sample/case.toml", 'profile_paths = ["result", "result/*", "absent"]')
    stages = [writes_operator(f"Op{n}", f'"$BUILD_DIR"/rank{n}/prof') for n in (0, 1)]
    paths = ["$BUILD_DIR/rank*/prof", "$PRESMOKE_PROFILE_DIR"]
    project.case("a[1] b", run="\n".join(stages), verify="false", profile_paths=paths)
    run = project.run().assert_all_agree(1)

    assert not (project.root / "cases/sample/result").exists()
    assert [path.name for path in (run.directory / run["sample"].profiles[0]).iterdir()] == [
        "result"
    ]
    assert operators(run, "sample") == {"Conv"} and operators(run, "a[1] b") == {"Op0", "Op1"}
    assert run.report.warnings == []
    assert len(analyze(run.directory).summary["cases"]) == 2


def test_each_attempt_keeps_its_own_profile_and_analyze_takes_the_last(project):
    hangs_once = '[ "$PRESMOKE_ATTEMPT" != 1 ] || sleep 60'
    writes = writes_operator("Try$PRESMOKE_ATTEMPT", '"$PRESMOKE_PROFILE_DIR"')
    project.case("add", run=f"{writes}\n{hangs_once}", timeout=2)
    run = project.run().assert_all_agree(0)
    assert len(set(run["add"].profiles)) == 2 and operators(run, "add") == {"Try2"}
    assert [each["name"] for each in analyze(run.directory).summary["operators"]] == ["Try2"]


def test_an_analysis_that_fails_is_a_warning(project, job):
    write(generated_file(job, 3, "communication.json"), '{"step1": {"coll')
    project.case("torn", run=INTO_THE_PROFILE)
    project.case("junk", run='echo hello > "$PRESMOKE_PROFILE_DIR/notes.txt"')
    both = "{a_ascend_pt,b_ascend_ms}/ASCEND_PROFILER_OUTPUT"
    ranks = "a_ascend_pt/profiler_info_0.json b_ascend_ms/profiler_info_1.json"
    project.case("mixed", run=f'cd "$PRESMOKE_PROFILE_DIR"; mkdir -p {both}; touch {ranks}')
    project.case("greedy", profile_paths=["../../.."])
    run = project.run().assert_all_agree(0)

    warnings = dict(warning.split(": ", 1) for warning in run.report.warnings)
    assert "incomplete" in warnings["torn"] and "communication.json" in warnings["torn"]
    assert "no profile found" in warnings["junk"]
    assert "not analysed" in warnings["mixed"] and "MindSpore" in warnings["mixed"]
    assert "holds the run directory" in warnings["greedy"]
    assert all(warning in run.stderr for warning in warnings.values())


def test_the_card_serves_the_next_case_while_a_profile_is_worked_on(project):
    real = stand_in_msprof.install(project.host / "real")
    wait = 'until [ -e "$NOTES/{}" ]; do sleep 0.05; done'.format
    dawdle = f'touch "$NOTES/analysing"; {wait("second")}'
    project.program("msprof", f'if [ "$1" = --analyze=on ]; then {dawdle}; fi; exec {real} "$@"')
    project.case("first", profile=True)
    project.case("second", build=wait("analysing"), run='touch "$NOTES/second"')
    run = project.run(cards="virtual:1", jobs=2, deadline=60).assert_all_agree(0)
    assert operators(run, "first") == {"Add", "MatMul"} and not run["second"].profiles


def test_under_msprof_a_case_is_judged_by_its_own_status_and_output(profiled):
    scripts = {"good": "echo 'a  b'", "one": "exit 1", "three": "exit 3", "crash": "kill -SEGV $$"}
    for case_id, script in scripts.items():
        profiled.case(case_id, run=script)
    profiled.case("skips", run="echo no fp8 here; exit 77")
    profiled.case("checked", run="echo test pass", expect=["test pass"], forbid=[r"\[INFO\]"])
    profiled.case("silent", expect=["complete"])
    run = profiled.run(profile=True, retries=0).assert_all_agree(1)

    assert {result.example: (result.status, result.rc) for result in run.report.results} == {
        "good": ("PASS", 0),
        "one": ("FAIL", 1),
        "three": ("FAIL", 3),
        "crash": ("FAIL", 139),
        "skips": ("SKIP", 77),
        "checked": ("PASS", 0),
        "silent": ("FAIL", 0),
    }
    assert "no fp8 here" in run["skips"].reason
    assert "a  b" in run.read(run["good"].log_file)
    assert "[STEP] rc=3 " in run.read(run["three"].log_file)
    assert "complete" in run.read(f"{run['good'].profiles[0]}/msprof.log")
    assert operators(run, "one") == {"Add", "MatMul"}
    assert '<table class="kernels">' in run.read("report.html")


def test_only_run_stages_that_hold_a_card_are_wrapped(profiled):
    note = 'echo "$PRESMOKE_CASE $PRESMOKE_MODE {} ${{PROFILER_SAMPLECONFIG-}}" >> "$NOTES/stages"'
    stages = {stage: note.format(stage) for stage in ("build", "run", "verify")}
    profiled.case("pair", cards=2, **stages)
    profiled.case("exempt", profile=False, **stages)
    profiled.case("no_card", cards=0, **stages)
    odd = profiled.root.parent / "R&D's 100%"
    run = profiled.run(modes="npu,cpu", out=odd, env={"PRESMOKE_PROFILE": 1}).assert_all_agree(0)

    assert [line for line in profiled.noted("stages") if "{}" in line] == ["pair npu run {}"]
    groups = f"{run['pair'].attempts[0].analysis}/cluster_analysis_output/communication_group.json"
    assert json.loads(run.read(groups))["collective"] == [[0, 1]]


def test_trouble_in_msprof_is_a_warning_unless_the_program_never_ran(profiled):
    for trouble in ("no-npu", "export-fails", "driver-fails"):
        variables = {"STAND_IN_MSPROF": trouble}
        profiled.case(trouble, profile=True, env=variables, forbid=[r"\[ERROR\]"])
    run = profiled.run(retries=0).assert_all_agree(1)

    assert run.statuses == {"no-npu": "PASS", "export-fails": "PASS", "driver-fails": "FAIL"}
    assert "no-npu: msprof recorded no profile" in run.stderr
    assert "export-fails: msprof did not export" in run.stderr
    assert "msprof ended with 255" in run["driver-fails"].reason
    assert "Failed to init the driver" in run.read(run["driver-fails"].log_file)


def test_a_hang_under_msprof_times_out_and_leaves_nothing(profiled, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    profiled.case("hangs", run="sleep 60", timeout=1, profile=True)
    run = profiled.run(retries=0, out=tmp_path / "a b", env={"TMPDIR": scratch})
    assert run.assert_all_agree(1)["hangs"].reason == "timeout"
    assert not list(scratch.iterdir()) and not (run.directory / ".running").exists()


@pytest.mark.parametrize(("keys", "flags"), [({}, ["--profile"]), ({"profile": True}, [])])
def test_without_msprof_nothing_runs(project, keys, flags):
    project.case("add", build="touch built", **keys)
    run = project.run(*flags)
    assert run.code == 2 and "msprof is not on PATH" in run.stderr
    assert not (project.root / "cases/add/built").exists()
