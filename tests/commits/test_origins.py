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

    run = project.run(ALLOW, against="main", filter="old", out=run.directory).assert_all_agree(0)
    assert run["old"].reason == "known failure: nonzero rc"
    assert "Let through as known failures: old." in run.stdout
    before = run.read("report.json")
    assert project.command("report", run.directory).code == 0
    assert run.read("report.json") == before


def test_shards_merge_and_rerun_let_no_new_failure_through(project, baseline):
    flags = ALLOW, f"--baseline={baseline.directory}"
    shards = [project.run(*flags, shard=f"{number}/2") for number in (1, 2)]
    whole = merged(project, *shards).assert_all_agree(1)
    assert whole.statuses == {"old": "SKIP", "fresh": "FAIL", "differs": "FAIL"}
    rerun = project.run(*flags, rerun_failed=whole.directory).assert_all_agree(1)
    assert rerun.statuses == {"fresh": "FAIL", "differs": "FAIL"}

    # Nor does a run of the change itself serve to excuse them.
    refused = project.run(ALLOW, baseline=whole.directory, rerun_failed=whole.directory)
    assert refused.code == 2 and "all would be known" in refused.stderr
    other = project.run(ALLOW, baseline=whole.directory, shard="1/2")
    assert origins(other) == origins(shards[0]) and "new" in origins(other).values()
    mixed = merged(project, other, shards[1]).assert_all_agree(1)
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
    second_differs = f"if [ -e seen ]; then {fails('bad cast')}; fi; [ ! -e new ] || touch seen"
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
