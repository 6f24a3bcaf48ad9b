"""`--baseline`, `--against` and `--allow-known-failures`."""

import json
import signal

import pytest

from tests.support.project import Run, wait_until

ALLOW = "--allow-known-failures"


def fails(message):
    return f'echo "$PWD/kernel.cpp:12:3: error: {message}"; exit 1'


def origins(run):
    return {r.example: r.origin for r in run.report.results if r.origin}


def merged(project, *runs):
    out = project.root.parent / "merged"
    return Run(
        project, ["merge", *(r.directory for r in runs), "--out", out], None, out, None
    ).wait()


@pytest.fixture
def baseline(project):
    """A run of main, where `old` and `differs` fail. The checkout is then on a branch."""
    project.case("old", run=fails("no such member"))
    project.case("differs", run=fails("no such type"))
    project.case("fresh")
    project.commit()
    run = project.run()
    project.git("checkout", "-qb", "topic")
    project.case("differs", run=fails("bad cast"))
    project.case("fresh", run=fails("no such member"))
    project.commit()
    return run


def test_a_shallow_clone_needs_the_commit_that_its_branch_left(project, baseline, make_project):
    def shallow_clone(name):
        clone = make_project(name)
        clone.git("clone", "-q", "--depth=1", "--no-single-branch", f"file://{project.root}", ".")
        return clone

    run = shallow_clone("one-ahead").run(against="origin/main").assert_all_agree(1)
    assert origins(run) == {"old": "known", "fresh": "new", "differs": "new"}
    project.commit()
    refused = shallow_clone("two-ahead").run(against="origin/main")
    assert refused.code == 2 and "git fetch --unshallow" in refused.stderr


def test_both_flags_tell_an_old_failure_from_a_new_and_a_changed_one(project, baseline):
    expected = {"old": "known", "fresh": "new", "differs": "new"}
    run = project.run(baseline=baseline.directory / "report.json").assert_all_agree(1)
    assert origins(run) == expected and set(run.statuses.values()) == {"FAIL"}

    # That main has since broken in the same way does not excuse the branch.
    project.git("checkout", "-q", "main")
    project.case("fresh", run=fails("no such member"))
    project.commit()
    project.git("checkout", "-q", "topic")
    summary = project.notes / "summary"
    github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    run = project.run(ALLOW, against="main", env=github, out=run.directory).assert_all_agree(1)
    assert origins(run) == expected
    assert run.statuses == {"old": "SKIP", "fresh": "FAIL", "differs": "FAIL"}
    assert summary.read_text().count("# presmoke: ") == 1
    assert len(project.git("worktree", "list").splitlines()) == 1

    project.case("bold")
    run = project.run(ALLOW, against="main", filter="old", out=run.directory).assert_all_agree(0)
    assert run["old"].reason == "known failure: nonzero rc"
    assert "Let through as known failures: old." in run.stdout
    before = run.read("report.json")
    assert project.command("report", run.directory).code == 0
    assert run.read("report.json") == before


def test_shards_merge_and_rerun_let_no_new_failure_through(project, baseline):
    project.cases(3, prefix="sound")  # Each shard needs a pass.
    flags = ALLOW, f"--baseline={baseline.directory}"
    shards = [project.run(*flags, shard=f"{number}/2") for number in (1, 2)]
    whole = merged(project, *shards).assert_all_agree(1)
    assert whole.statuses.items() > {"old": "SKIP", "fresh": "FAIL", "differs": "FAIL"}.items()
    rerun = project.run(*flags, rerun_failed=whole.directory).assert_all_agree(1)
    assert rerun.statuses == {"fresh": "FAIL", "differs": "FAIL"}

    # Nor does a run of the change itself serve to excuse them.
    refused = project.run(ALLOW, baseline=whole.directory, rerun_failed=whole.directory)
    assert refused.code == 2 and "all would be known" in refused.stderr
    other = project.run(ALLOW, baseline=whole.directory, shard="2/2")
    assert origins(other) == origins(shards[1]) and "new" in origins(other).values()
    mixed = merged(project, other, shards[0]).assert_all_agree(1)
    assert any("by its --baseline" in problem for problem in mixed.report.problems)


def test_a_resumed_run_keeps_its_comparison_and_judges_what_it_adds(project):
    project.case("old", run=fails("no such member"), cards=0)
    waits = 'touch "$NOTES/started"; [ -e "$NOTES/go" ] || sleep 600'
    project.case("late", run=f"[ ! -e broken ] || {{ {waits}; exit 1; }}", after=["old"], cards=0)
    project.commit()
    flags = ALLOW, f"--baseline={project.run().directory}"
    project.write("cases/late/broken", "")
    run = project.start(*flags)
    wait_until((project.notes / "started").exists)
    run.process.send_signal(signal.SIGINT)
    assert run.wait().assert_all_agree(130).statuses["old"] == "SKIP"

    (project.notes / "go").touch()
    refused = project.run(resume=run.directory)
    assert refused.code == 2 and "its --baseline was run" in refused.stderr
    resumed = project.run(*flags, resume=run.directory).assert_all_agree(1)
    assert origins(resumed) == {"old": "known", "late": "new"}
    assert resumed.statuses == {"old": "SKIP", "late": "FAIL"}


def test_a_known_failure_hides_no_new_dependent_and_no_later_attempt(project):
    for name in ("package", "library"):
        project.case(name, run=fails("no such member"), cards=0)
        project.case(f"{name}_user", needs=[name])
    second_differs = (
        f"if [ -e $NOTES/seen ]; then {fails('bad cast')}; fi; [ ! -e new ] || touch $NOTES/seen"
    )
    project.case("twice", run=f"{second_differs}; {fails('no such member')}")
    project.commit()
    project.case("newcomer", needs=["package_user"])
    project.write("cases/twice/new", "")

    run = project.run(ALLOW, against="main", repeat=2).assert_all_agree(1)
    assert origins(run) == {"package": "known", "library": "known", "twice": "new"}
    assert (run["package"].status, run["library"].status) == ("FAIL", "SKIP")
    assert "it kept newcomer from running" in run.stderr


def test_a_baseline_that_cannot_answer_excuses_nothing(project, baseline):
    def altered(**fields):
        path = project.notes / "report.json"
        report = {**json.loads(baseline.read("report.json")), **fields}
        path.write_text("\ufeff" + json.dumps(report, indent=1), newline="\r\n")
        return project.run(ALLOW, baseline=path, filter="old", cards="0")

    partial = altered(partial=True, virtual=False).assert_all_agree(1)
    assert partial["old"].origin is None and "excuses no failure" in partial.stderr
    assert altered(results=[], virtual=False).assert_all_agree(1)["old"].origin == "new"
    for refused, cause in [
        (altered(), "its cards were virtual"),
        (altered(arch="dav-3510"), "its arch is dav-3510"),
        (altered(results=3), "report.json: not the report.json of a whole run"),
        (project.run(ALLOW), "needs --baseline or --against"),
    ]:
        assert refused.code == 2 and cause in refused.stderr


def test_the_other_commit_is_tested_with_its_own_code_and_settings(project):
    samples = "scripts/presmoke/cases"
    project.runner("installed", under=samples, run='grep -qx good "$NOTES/installed"')
    project.runner("by_path", under=samples, run='grep -qx good "$LIBRARY/state"')
    project.runner("strict", under=samples, run='[ "${PRESMOKE_WERROR-}" != 1 ]')
    project.write("lib/state", "good\n")
    project.write("presmoke.toml", f'log_dir = "{project.notes}/logs"\nagainst = "main"\n')
    project.commit()
    project.write("lib/state", "bad\n")
    project.write("presmoke.toml", "werror = true\n")
    (project.notes / "installed").write_text("bad\n")
    options = {"against": "main", "env": {"LIBRARY": project.root / "lib"}, "retries": 0}

    refused = project.run(ALLOW, **options)
    assert refused.code == 2 and "needs --prepare" in refused.stderr
    run = project.run(ALLOW, prepare='cp lib/state "$NOTES/installed"', **options)
    assert origins(run.assert_all_agree(1)) == dict.fromkeys(
        ["installed", "by_path", "strict"], "new"
    )
    assert json.loads(run.read("against/report.json"))["summary"]["PASS"] == 3
    assert project.noted("installed") == ["bad"] and not (project.notes / "logs").exists()

    run = project.run(ALLOW, prepare="grep -qx bad lib/state", **options).assert_all_agree(1)
    assert origins(run) == {} and "--prepare failed (exit code 1)" in run.stderr


def test_ctrl_c_at_the_other_commit_ends_red_and_prepares_this_checkout_again(project):
    project.case("add", run='[ ! -e new ] || exit 1; touch "$NOTES/started"; sleep 600', cards=0)
    project.commit()
    project.write("cases/add/new", "")
    run = project.start(ALLOW, against="main", prepare='pwd >> "$NOTES/prepared"')
    wait_until((project.notes / "started").exists)
    run.process.send_signal(signal.SIGINT)
    assert run.wait().assert_all_agree(130)["add"].origin is None
    assert project.noted("prepared")[1:] == [str(project.root)]
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_resume_after_ctrl_c_at_the_other_commit_says_only_what_holds_at_its_end(project):
    waits = '[ -e new ] || [ -e "$NOTES/started" ] || { touch "$NOTES/started"; sleep 600; }'
    project.case("old", run=f"{waits}; {fails('no such member')}", cards=0)
    project.case("sound")
    project.commit()
    project.write("cases/old/new", "")
    run = project.start(ALLOW, against="main")
    wait_until((project.notes / "started").exists)
    run.process.send_signal(signal.SIGINT)
    assert "excuses no failure" in run.wait().stderr
    resumed = project.run(ALLOW, against="main", resume=run.directory).assert_all_agree(0)
    assert "Let through" in resumed.stdout and resumed.report.warnings == []


@pytest.mark.parametrize("way", ["pth", "copy", "absolute", "link", "ignored"])
def test_no_failure_is_known_if_this_checkouts_code_ran_at_the_other_commit(project, way):
    site = project.host / "site"
    site.mkdir()
    project.write(".gitignore", "build\n__pycache__\n")
    project.write("src/ops.py", "")
    run = {
        "pth": f"python3 -c 'import site; site.addsitedir(\"{site}\"); import ops'",
        "copy": "python3 -c 'import ops'",
        "absolute": f"python3 {project.root}/src/ops.py",
        "link": f"python3 {site}/link.py",
        "ignored": f"python3 {project.root}/build/ops.py",
    }
    project.case("add", run=f"{run[way]} 2>/dev/null || {{ {fails('wrong sum')}; }}", cards=0)
    project.case("sound")
    project.commit()
    for name in ("src/ops.py", "build/ops.py"):
        project.write(name, "raise SystemExit(1)")
    (site / "editable.pth").write_text(f"{project.root}/src")
    (site / "link.py").symlink_to(project.root / "src/ops.py")
    if way == "copy":
        (site / "ops.py").write_text(project.read("src/ops.py"))
    env = {"PYTHONPATH": site if way == "copy" else None}
    done = project.run(ALLOW, against="main", env=env).assert_all_agree(1)
    assert done["add"].origin is None and "own code may not have run" in done.stderr


def test_main_does_not_excuse_itself_nor_does_a_baseline_under_another_cann(project, baseline):
    project.write("console.txt", "no part of the change")
    project.git("checkout", "-q", "main")
    run = project.run(ALLOW, against="main").assert_all_agree(1)
    assert origins(run) == {} and "this checkout is that very commit" in run.stderr
    run = project.run(ALLOW, baseline=baseline.directory, env={"ASCEND_HOME_PATH": project.host})
    assert origins(run.assert_all_agree(1)) == {} and "its CANN was none" in run.stderr


def test_a_failure_is_not_new_because_the_other_commit_lacked_its_build(project):
    project.write(".gitignore", "build\n")
    project.case("program", run="../../build/app", cards=0)
    project.case("fresh", cards=0)
    project.write("presmoke.toml", '[[suite]]\nname = "ct"\nctest = "build"\ncards = 0\n')
    project.case(
        "data",
        run="bash -c 'cat ../../bui*/app >/dev/null && . ../../bui*/app'",
        inputs=["build"],
        cards=0,
    )
    project.commit()
    project.write("build/app", f"#!/bin/bash\n{fails('wrong sum')}").chmod(0o755)
    project.write("build/CTestTestfile.cmake", f"add_test(sum {project.root}/build/app)\n")
    project.case("fresh", run="false", cards=0)
    run = project.run(ALLOW, against="main").assert_all_agree(1)
    assert len(run.statuses) == 4 and origins(run).keys() <= {"fresh"}

    project.write("presmoke.toml", "")
    project.commit()
    project.write("cases/fresh/edit", "")
    assert origins(project.run(against="main")) == {"fresh": "known"}


def test_a_run_after_a_killed_prepare_of_another_commit_prepares_again_or_refuses(project):
    project.case("add", run='grep -qx good "$NOTES/installed"', cards=0)
    project.write("state", "good\n")
    project.commit()
    project.write("state", "bad\n")
    install = 'cp state "$NOTES/installed"'
    run = project.start(against="main", prepare=f'{install}; touch "$NOTES/started"; sleep 600')
    wait_until((project.notes / "started").exists)
    run.process.kill()
    wait_until(lambda: run.wait() and not project.survivors())
    project.git("clean", "-xdf")
    refused = project.run()
    assert refused.code == 2 and "another commit may still be installed" in refused.stderr
    project.run(prepare=install).assert_all_agree(1)
    project.run().assert_all_agree(1)
