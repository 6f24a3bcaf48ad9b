"""Resume, rerun and merge add up outcomes only where they hold together."""

import json
import platform
import shutil

import pytest

from tests.support.npu_smi import OWNED, install_npu_smi
from tests.support.project import on_card, wait_until

NOTE = 'echo "$PRESMOKE_CASE" >> "$NOTES/ran"'


def stops_the_run(signal="TERM"):
    return (
        f'[ -e "$NOTES/go" ] || {{ touch "$NOTES/go"; kill -{signal} $PRESMOKE_PID; sleep 300; }}'
    )


def merge(project, *runs):
    merged = project.command("merge", *(run.directory for run in runs), out=project.host / "merged")
    merged.directory = project.host / "merged"
    return merged


def refusal(run):
    assert run.code == 2, run
    return run.stderr


def test_a_shards_failures_all_run_again_and_a_merge_that_lacks_one_is_refused(project):
    project.cases(4, run="false", cards=0)
    shard = project.run(shard="2/2")
    again = project.run("--rerun-failed", shard.directory, shard="2/2").assert_all_agree(1)
    assert again.statuses == shard.statuses and len(shard.statuses) == 2
    assert project.run("--rerun-failed", shard="2/2").statuses == shard.statuses
    assert "is shard 2/2, and this is shard 1/2" in refusal(
        project.run("--rerun-failed", shard="1/2")
    )
    merged = merge(project, shard)
    assert "shard 1/2 is missing, with 2 cases: case0" in merged.report.problems[0]
    merged = merged.directory
    assert "shard 1/2 is missing" in refusal(project.run(rerun_failed=merged, allow_empty=True))
    resumed = project.run(resume=merged, exact_filter=list(shard.statuses))
    assert "shard 1/2 is missing" in refusal(resumed)


def test_a_rerun_is_as_strict_as_its_run_and_names_what_changed(project):
    project.case("a", run='[ "$PRESMOKE_WERROR" = 0 ]', cards=0)
    project.case("b")
    project.run(werror=True)
    project.case("b", run="false")
    again = project.run("--rerun-failed").assert_all_agree(1)
    assert again.statuses == {"a": "FAIL"}
    assert "may no longer hold: cases/b/case.toml has changed" in again.report.warnings[0]
    project.run()
    (project.root / "cases/b").rename(project.root / "cases/c")
    assert "no case matches b" in refusal(project.run("--rerun-failed"))
    project.run(exact_filter="c")
    (project.root / "cases/c").rename(project.root / "cases/e")
    assert "no longer has c" in refusal(project.run("--rerun-failed", allow_empty=True))


@pytest.mark.parametrize(("has_git", "signal"), [(True, "KILL"), (False, "TERM")])
def test_a_resume_refuses_each_edit_but_not_what_the_cases_wrote(project, has_git, signal):
    writes = 'date +%N | tee new generated "$PRESMOKE_PROJECT_ROOT/made"; rm -f old/output'
    project.case("a", run=writes)
    project.case("b", run=f"sleep 0.05; {writes}; {stops_the_run(signal)}", after=["a"])
    for name in ("cases/a/generated", "cases/a/old/output", "cases/a/input", "src/op.c"):
        project.write(name, "committed")
    if has_git:
        project.commit()
    project.write("cases/common/untracked", "before")
    run = project.run(out="out")
    wait_until(lambda: not project.survivors())
    journal = run.read("events.jsonl")

    edited = ["cases/a/input", "cases/common/untracked", "src/op.c"]
    saved = {name: project.read(name) for name in edited}
    (project.root / edited[0]).unlink()
    for name in (*edited[1:], "cases/a/added"):
        project.write(name, "edited")
    said = refusal(project.run(resume="out")).splitlines()[0].partition("/out: ")[2]
    assert said == "; ".join(f"{name} has changed" for name in ("cases/a/added", *edited))
    assert run.read("events.jsonl") == journal

    for name, text in saved.items():
        project.write(name, text)
    (project.root / "cases/a/added").unlink()
    project.write("console.log", "a log beside the sources")
    assert project.run(resume="out").assert_all_agree(0).statuses == {"a": "PASS", "b": "PASS"}


def test_an_edit_to_a_passed_case_counts_even_while_the_run_is_going(project):
    project.write("cases/a/check.sh", "true")
    project.case("a", run="bash check.sh")
    project.case("b", run=f"{NOTE}; sleep 300", after=["a"])
    run = project.start()
    wait_until(lambda: project.noted("ran"))
    project.write("cases/a/check.sh", "false")
    run.process.terminate()
    assert "cases/a/check.sh has changed" in refusal(project.run(resume=run.wait().directory))


def test_a_resume_and_a_merge_refuse_another_cann_input_or_shared_source(project):
    def cann(version):
        info = project.host / f"cann/{platform.machine()}-linux/ascend_toolkit_install.info"
        info.parent.mkdir(parents=True, exist_ok=True)
        info.write_text(f"version={version}\n")

    project.env["ASCEND_HOME_PATH"] = str(project.host / "cann")
    cann("9.0")
    edits = '[ -e "$NOTES/go" ] || echo edited > ../common/lib.sh'
    project.case("a", inputs=["data"])
    project.case("b", run=f"{edits}; {stops_the_run()}", inputs=["data/*.bin"], after=["a"])
    project.write(".gitignore", "data\n")
    project.write("cases/common/lib.sh", "committed")
    project.commit()
    project.write("data/weights.bin", bytes(2**21) + b"old")
    run = project.run()
    cann("9.1")
    project.write("data/weights.bin", bytes(2**21) + b"new")
    assert (
        refusal(project.run(resume=run.directory))
        .splitlines()[0]
        .endswith(
            ": its CANN was 9.0, and is now 9.1; cases/common/lib.sh has changed; "
            "data/weights.bin has changed"
        )
    )

    project.case("b", inputs=["data"])
    first = project.run(shard="1/2")
    cann("9.0")
    project.write("data/weights.bin", "other")
    merged = merge(project, first, project.run(shard="2/2")).assert_all_agree(1)
    assert "by its CANN and uncommitted changes (data/weights.bin)" in merged.report.problems[0]


def test_a_shard_in_which_everything_skipped_stays_red_in_a_merge_a_rerun_and_a_resume(project):
    project.case("a")
    project.case("b", run="echo no data; exit 77")
    shards = [project.run(shard=f"{number}/2") for number in (1, 2)]
    skipped = next(shard for shard in shards if "b" in shard.statuses).assert_all_agree(1)
    shard = "{index}/{count}".format(**skipped.events("run_started")[0]["shard"])
    project.run(resume=skipped.directory, shard=shard).assert_all_agree(1)
    merged = merge(project, *shards).assert_all_agree(1).directory
    again = project.run(rerun_failed=merged, allow_empty=True).assert_all_agree(1)
    assert again.statuses == {"b": "SKIP"}
    assert "--rerun-failed" in refusal(project.run(resume=merged))


def test_the_chip_gives_the_default_arch(project):
    install_npu_smi(project, [0], name="950PR")
    project.case("old", archs=["dav-2201"])
    project.case("new", archs=["dav-3510"])
    assert project.listed() == ["new"] and project.listed(cards="virtual:1") == ["old"]
    for hosts in (None, "local:1"):
        run = project.run(cards=None, hosts=hosts).assert_all_agree(0)
        assert (run.report.arch, run.statuses) == ("dav-3510", {"new": "PASS"})


def test_a_resume_refuses_stricter_settings_and_takes_longer_limits(project):
    project.case("a", run=stops_the_run())
    directory = project.run(timeout=60).directory
    said = refusal(project.run(resume=directory, werror=True, timeout=30, retries=0))
    for change in ("--werror was off", "--timeout was 60, and is now 30", "--retries was 2"):
        assert change in said
    assert "--fail-on-flaky was off" in refusal(project.run(resume=directory, fail_on_flaky=True))
    project.run(resume=directory, timeout=90).assert_all_agree(0)


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_failure_that_was_undecided_when_the_run_stopped_still_counts(project, signal):
    failed = """grep -q '"attempt_finished".*"case":"a"' "$PRESMOKE_STATE_DIR/../events.jsonl\""""
    project.case("a", run='[ -e "$NOTES/go" ]')
    project.case("b", run=f"until {failed}; do sleep 0.02; done; {stops_the_run(signal)}")
    run = project.run()
    assert run.events("attempt_finished", case="a") and not run.events("case_finished", case="a")
    wait_until(lambda: not project.survivors())
    resumed = project.run(resume=run.directory).assert_all_agree(1)
    assert resumed.statuses == {"a": "FAIL", "b": "PASS"}


def test_a_failed_repetition_still_counts_after_a_resume(project):
    project.case("a", run=f'[ "$PRESMOKE_ATTEMPT" != 1 ]; {stops_the_run()}')
    run = project.run(repeat=3)
    assert [attempt.reason for attempt in run["a"].attempts] == ["nonzero rc", "interrupted"]
    assert project.run(resume=run.directory, repeat=3).assert_all_agree(1)["a"].status == "FAIL"


@pytest.mark.parametrize("words", ["not run", "not run: the run ended early", "interrupted"])
def test_the_words_of_a_skip_change_nothing(project, words):
    project.cases(4, run=on_card(1, f"echo '{words}'; exit 77", "sleep 0.1"))
    run = project.run(fail_on_flaky=True).assert_all_agree(1)
    assert run.report.summary.PASS == 4 and "--fail-on-flaky" in run.report.problems[0]
    assert project.command("report", run.directory).code == 1


def test_shards_merge_despite_their_cases_files_but_not_across_an_edit_or_werror(project):
    project.cases(2, run='date +%N | tee out generated "$PRESMOKE_PROJECT_ROOT/made"')
    for case in ("case00", "case01"):
        project.write(f"cases/{case}/generated", "committed")
    project.write("src/op.c", "committed")
    project.commit()
    first = project.run(shard="1/2", out="shard1")
    merge(project, first, project.run(shard="2/2")).assert_all_agree(0)
    project.write("src/op.c", "edited")
    merged = merge(project, first, project.run(shard="2/2", werror=True)).assert_all_agree(1)
    assert "by its --werror and uncommitted changes (src/op.c)" in merged.report.problems[0]


def test_a_merge_says_virtual_keeps_each_checks_log_and_ignores_a_wrong_clock(project):
    project.cases(8, run=on_card(1, "echo dead; exit 1", "sleep 0.1"))
    probe = "echo probed"
    real = project.run(shard="1/2", cards="0,1", probe=probe)
    virtual = project.run(shard="2/2", probe=probe)
    events = [{**event, "time": event["time"] + 86400} for event in virtual.events()]
    (virtual.directory / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    merged = merge(project, real, virtual).assert_all_agree(0)
    assert merged.report.virtual and not real.report.virtual
    both = real.report.elapsed_s + virtual.report.elapsed_s
    assert merged.report.elapsed_s == pytest.approx(both, abs=0.01)

    checks = merged.events("card_checked")
    assert len(checks) == len(real.events("card_checked") + virtual.events("card_checked"))
    assert len({check["log_file"] for check in checks}) == len(checks)
    for kind, text in (("probe", "probed\n"), ("control", "dead\n")):
        logs = [c["log_file"] for c in checks if (c["kind"], c["card"]) == (kind, 1)]
        assert len(logs) >= 2 and all(text in merged.read(log) for log in logs)
    assert not list(merge(project, real, virtual).directory.glob(".replaced-*"))


def test_npu_smis_error_with_every_case_skipped_is_red_in_a_merge_and_a_rerun_too(project):
    project.cases(2, run='[ -e "$NOTES/driver" ] || { echo no device; exit 77; }')
    smi = project.program("npu-smi", f"echo '{OWNED}'; exit 1")
    broken = project.run(cards="0,1", shard="1/2").assert_all_agree(1)
    assert OWNED in broken.report.problems[0] and OWNED in broken.stdout + broken.stderr
    again = project.run(cards="0,1", rerun_failed=broken.directory, allow_empty=True)
    assert again.assert_all_agree(1).statuses == broken.statuses
    smi.unlink()
    (project.notes / "driver").touch()
    sound = project.run(cards="0,1", shard="2/2").assert_all_agree(0)
    assert OWNED in merge(project, broken, sound).assert_all_agree(1).report.problems[0]


def test_a_start_that_fails_leaves_no_green_in_a_reused_directory(project):
    project.case("a")
    green = project.run().assert_all_agree(0).directory

    def assert_withdrawn(attempt):
        out = shutil.copytree(green, project.root / "out", dirs_exist_ok=True)
        assert attempt().code == 2
        left = {path.name for path in out.rglob("*.*") if not path.name.startswith((".", "a__"))}
        assert left == {"events.jsonl"}

    assert_withdrawn(lambda: project.run(out="out", filter="nothing"))
    assert project.command("report", "out").code == 1
    assert_withdrawn(lambda: project.run(out=None, env={"OUT_ROOT": "out", "TIMEOUT": "soon"}))
    assert_withdrawn(lambda: project.command("merge", "nowhere", out="out"))


def test_what_a_killed_control_wrote_is_no_edit_even_after_a_report(project):
    as_control = 'sleep 1; date +%N > out; touch "$NOTES/checking"; sleep 99'
    project.case(
        "a",
        run=f'if mkdir "$NOTES/passed"; then :; elif [ ! -e "$NOTES/go" ]; then {as_control}; fi',
    )
    project.case("c", run="sleep 0.5; false")
    project.commit()
    killed = project.start()
    wait_until((project.notes / "checking").exists)
    killed.process.kill()
    wait_until(lambda: killed.process.poll() and not project.survivors())
    assert project.command("report", killed.directory).code == 1
    (project.notes / "go").touch()
    resumed = project.run(resume=killed.directory).assert_all_agree(1)
    assert resumed.statuses == {"a": "PASS", "c": "FAIL"}
