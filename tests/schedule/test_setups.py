"""Set-ups run once on each host and in each shard, and are torn down however the run ends."""

import os
import signal
import subprocess

import pytest

from tests.support.project import PRESMOKE, wait_until

NOTE = 'echo "%s $PRESMOKE_HOST" >> "$NOTES/setups"'
INSTALL = (
    f"""{NOTE % "up"}; touch "$NOTES/on-$PRESMOKE_HOST"; echo "KERNELS=a b=c" >> "$PRESMOKE_ENV\""""
)
USE = '[ -e "$NOTES/on-$PRESMOKE_HOST" ]; [ "$KERNELS" = "a b=c" ]'


def with_setup(project, install=INSTALL, run=USE, count=4):
    teardown = f'{NOTE % "down"}; sleep 0.2; rm -f "$NOTES/on-$PRESMOKE_HOST"'
    project.write(
        "presmoke.toml",
        f"[[setup]]\nname = 'install'\nrun = '''{install} '''\nteardown = '''{teardown} '''\n"
        f"[[suite]]\nname = 'ops'\nlist = 'seq {count}'\nrun = '''{run} '''\nneeds = ['install']\n",
    )


def steps(project):
    return [line.split()[0] for line in project.noted("setups")]


def test_tests_that_need_a_setup_split_evenly_and_their_shards_merge_green(project):
    with_setup(project, count=52)
    shards = [project.run(shard=f"{number}/4").assert_all_agree(0) for number in range(1, 5)]
    assert [len(shard.statuses) - 1 for shard in shards] == [13] * 4
    assert steps(project) == ["up", "down"] * 4
    merged = project.start("merge", *(s.directory for s in shards), cards=None).wait()
    assert merged.assert_all_agree(0).report.summary.PASS == 53
    assert len(merged["install"].attempts) == 4
    assert not [
        p for p in merged.directory.rglob("*") if p.is_file() and b'KERNELS": ' in p.read_bytes()
    ]


@pytest.mark.parametrize("ending", ["pass", "failure", "deadline", "SIGTERM"])
def test_the_teardown_runs_once_on_each_host(project, ending):
    rest = {"pass": "sleep 0.1", "failure": "false"}.get(ending, "sleep 99")
    with_setup(project, run=f'{USE}; echo $PRESMOKE_HOST >> "$NOTES/ran"; {rest}', count=52)
    run = project.start(hosts="local:2", deadline=15 if ending == "deadline" else None)
    if ending == "SIGTERM":
        wait_until(lambda: len(set(project.noted("ran"))) == 2)
        run.process.send_signal(signal.SIGTERM)
    run.wait().assert_all_agree({"pass": 0, "SIGTERM": 143}.get(ending, 1))
    assert sorted(project.noted("setups")) == [
        "down local1",
        "down local2",
        "up local1",
        "up local2",
    ]
    assert set(project.noted("ran")) == {"local1", "local2"} and not list(
        project.notes.glob("on-*")
    )


def test_a_setup_that_fails_is_red_and_its_cases_do_not_run(project):
    with_setup(project, install=f"{INSTALL}; [ -e $NOTES/mended ]")
    project.case("other")
    run = project.run().assert_all_agree(1)
    assert (run["install"].status, run["ops/1"].reason) == ("FAIL", "prerequisite failed: install")
    assert steps(project) == ["up", "down"] and not run["ops/1"].attempts
    project.run(resume=run.directory).assert_all_agree(1)
    project.run(rerun_failed=run.directory).assert_all_agree(1)
    (project.notes / "mended").touch()
    assert project.run(rerun_failed=run.directory).assert_all_agree(0).report.summary.PASS == 5


def test_a_malformed_line_names_the_setup_and_the_line_but_not_its_text(project):
    with_setup(project, install='printf "A=1\\r\\n\\n%s\\n" "$(echo txet | rev)" > "$PRESMOKE_ENV"')
    reason = project.run().assert_all_agree(1)["install"].reason
    assert reason == 'set-up "install": PRESMOKE_ENV: line 3: expected NAME=value'


def test_a_resume_sets_up_again_and_several_modes_share_one_setup(project):
    with_setup(project, run=f'{USE}; touch "$NOTES/began"; [ -e "$NOTES/go" ] || sleep 99')
    run = project.start(modes="npu,cpu")
    wait_until((project.notes / "began").exists)
    run.process.send_signal(signal.SIGINT)
    run.wait()
    (project.notes / "go").touch()
    project.run(resume=run.directory, modes="npu,cpu").assert_all_agree(0)
    assert steps(project) == ["up", "down"] * 2


def test_repeat_does_not_repeat_a_setup(project):
    with_setup(project)
    assert len(project.run(repeat=2).assert_all_agree(0)["ops/1"].attempts) == 2
    assert steps(project) == ["up", "down"]


def test_a_setup_is_never_the_pass_that_makes_a_run_green(project):
    with_setup(project, run="exit 77")
    project.run().assert_all_agree(1)


def test_flaky_and_xfail(project):
    project.case("flaky", verify='[ "$PRESMOKE_ATTEMPT" = 3 ]', flaky="a race")
    project.case("cardless", run='[ "$PRESMOKE_ATTEMPT" = 2 ]', flaky="the network", cards=0)
    project.case("known", run="false", xfail="no fp8 yet")
    run = project.run(cards="virtual:1").assert_all_agree(0)
    assert run["flaky"].flaky and run["cardless"].flaky and not run.report.cards[0].checks
    assert (run["known"].status, run["known"].reason) == ("SKIP", "expected failure: no fp8 yet")
    assert (run["flaky"].declared_flaky, run["known"].xfail) == ("a race", "no fp8 yet")
    for text in (run.stdout, run.read("FINAL_REPORT.md"), run.read("report.html")):
        assert "Declared flaky: cardless, flaky" in text and "Expected to fail: known" in text

    project.case("flaky", run="false", flaky="a race")
    project.case("cardless", build='[ "$PRESMOKE_ATTEMPT" = 2 ]', flaky="the network")
    project.case("known", xfail="no fp8 yet")
    project.case("unbuilt", build="false", xfail="no fp8 yet")
    run = project.run().assert_all_agree(1)
    assert run.report.summary.FAIL == 4 and not run.quarantined
    assert [len(run[name].attempts) for name in ("flaky", "cardless", "known")] == [3, 1, 1]


@pytest.mark.parametrize("wrapper", [[], ["timeout", "--foreground", "300"]])
@pytest.mark.parametrize("command", [[], ["exec", "--case=a"]])
def test_a_job_that_is_cancelled_as_a_whole_is_torn_down(project, wrapper, command):
    """The shell dies of the same signal, and a wrapper passes it on a second time."""
    work = 'touch "$NOTES/began"; sleep 99'
    project.case("a", run=work, needs=["install"])
    teardown = 'sleep 0.6; touch "$NOTES/down"'
    project.write("presmoke.toml", f"[[setup]]\nname='install'\nrun='true'\nteardown='{teardown}'")
    words = [*command, "--cards=virtual:1", *(["--", "sh", "-c", work] if command else [])]
    job = subprocess.Popen(
        ["sh", "-c", '"$@"; true', "sh", *wrapper, *PRESMOKE, *words],
        cwd=project.root,
        env={**project.env, "CI": "true"},
        start_new_session=True,
    )
    wait_until((project.notes / "began").exists)
    os.killpg(job.pid, signal.SIGTERM)
    wait_until(lambda: job.poll() and not project.survivors())
    assert (project.notes / "down").exists()
