from collections import Counter

from tests.cluster.helpers import WAIT_FOR_GO, go, is_gone, stage_log, waiting_strays, workers
from tests.support.project import wait_until


def test_the_cases_of_a_killed_worker_pass_elsewhere_without_spending_a_retry(project):
    note = 'echo "$PRESMOKE_CASE $PRESMOKE_ATTEMPT" >> "$NOTES/runs"\n'
    ids = project.cases(8, "early", build="true", run=note + 'echo "ran on $PRESMOKE_HOST"')
    ids += project.cases(16, "late", build="true", run=note + WAIT_FOR_GO)
    run = project.start(hosts="local:2", retries=0, fail_on_flaky=True, schedule="default")
    strays = waiting_strays(project, 4)

    workers(run)["local1"].kill()

    wait_until(lambda: run.events("host_lost", host="local1"), "the loss to be noticed")
    assert [is_gone(stray) for _, stray in strays] == [host == "local1" for host, _ in strays]
    go(project)
    run.wait().assert_all_agree(0)
    assert run.statuses == dict.fromkeys(ids, "PASS")
    assert Counter(event["case"] for event in run.events("case_finished")) == Counter(ids)
    assert len(run.junit.findall(".//testcase")) == 24
    for case_id in ids:
        assert f"\nran on {run[case_id].attempts[-1].host}\n" in stage_log(run, case_id)
    # Nothing ran that the scheduler did not order, and nothing ran twice.
    ordered = [f"{e['case']} {e['attempt']}" for e in run.events("stage_started", stage="run")]
    assert sorted(project.noted("runs")) == sorted(ordered)
    assert len(ordered) == 24 + 2
    assert "host local1 was lost" in run.stderr


def test_a_prerequisite_runs_again_when_its_frozen_host_is_given_up(project):
    project.case("package", run='touch "$PRESMOKE_STATE_DIR/installed"')
    project.case("user", needs=["package"], run=WAIT_FOR_GO + 'ls "$PRESMOKE_STATE_DIR/installed"')
    run = project.start(hosts="local:2", env={"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "6s"})
    ((host, stray),) = waiting_strays(project, 1)
    frozen = workers(run)[host]

    frozen.suspend()

    wait_until(lambda: run.events("host_lost", host=host), "the heartbeats to be missed")
    assert is_gone(frozen) and is_gone(stray)
    go(project)
    run.wait().assert_all_agree(0)
    assert run["package"].attempts[-1].host == run["user"].attempts[-1].host != host


def test_a_run_that_loses_every_host_is_red_and_can_be_resumed(project):
    ids = project.cases(6, run=WAIT_FOR_GO)
    run = project.start(hosts="local:2")
    waiting_strays(project, 4)

    for worker in workers(run).values():
        worker.kill()

    run.wait().assert_all_agree(1)
    assert "every host was lost" in run.stdout
    assert not project.survivors()
    go(project)
    resumed = project.run(hosts="local:2", resume=run.directory).assert_all_agree(0)
    assert resumed.statuses == dict.fromkeys(ids, "PASS")


def test_a_killed_orchestrator_leaves_nothing_running_and_a_resume_finds_the_state(project):
    project.case("package", run='echo once >> "$PRESMOKE_STATE_DIR/installed"')
    project.case("user", needs=["package"], run=WAIT_FOR_GO + 'cat "$PRESMOKE_STATE_DIR/installed"')
    run = project.start(hosts="local:2")
    waiting_strays(project, 1)

    run.process.kill()

    run.wait()
    wait_until(lambda: not project.survivors(), "the workers and their stages to end")
    assert project.command("report", run.directory).code == 1
    go(project)
    resumed = project.run(hosts="local:2", resume=run.directory).assert_all_agree(0)
    assert len(resumed["package"].attempts) == 1
    assert "\nonce\n" in stage_log(resumed, "user")
