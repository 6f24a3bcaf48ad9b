import os
import signal
import socket
import ssl
import subprocess
import sys

import psutil
import pytest

from tests.cluster.helpers import (
    WAIT_FOR_GO,
    assert_refused,
    go,
    stage_log,
    waiting_strays,
    workers,
)
from tests.support.project import PRESMOKE


def test_24_cases_spread_over_two_hosts_and_every_log_comes_back(project):
    built_here = 'test "$(cat "$BUILD_DIR/host")" = "$PRESMOKE_HOST"'
    build = 'echo "$PRESMOKE_HOST" | tee "$BUILD_DIR/host"'
    ids = project.cases(24, build=build, run=WAIT_FOR_GO + built_here, verify=built_here)

    run = project.start(hosts="local:2")
    # All four at once: each host has two cards of its own.
    hosts = sorted(host for host, _ in waiting_strays(project, 4))
    assert hosts == ["local1", "local1", "local2", "local2"]
    go(project)

    run.wait().assert_all_agree(0)
    assert run.statuses == dict.fromkeys(ids, "PASS")
    for case_id in ids:
        (attempt,) = run[case_id].attempts
        logs = f"full_card{attempt.cards[0]}_{attempt.host}/results/logs"
        assert f"\nran on {attempt.host}\n" in run.read(f"{logs}/{case_id}__npu.log")
        assert f"\n{attempt.host}\n" in stage_log(run, case_id, "build")
        assert "[STEP] rc=0" in stage_log(run, case_id, "verify")
    assert not project.survivors()
    assert not list((project.root / ".presmoke/hosts").iterdir())


def test_linked_cases_share_a_host_and_locks_and_state_are_per_host(project, tmp_path):
    project.case("package", run='touch "$PRESMOKE_STATE_DIR/installed"')
    users = project.cases(4, "user", needs=["package"], run='ls "$PRESMOKE_STATE_DIR/installed"')
    members = project.cases(4, "member", group="custom-op")
    note_state = 'echo "$PRESMOKE_STATE_DIR" >> "$NOTES/state"'
    project.cases(2, "port", locks=["port-29500"], run=note_state + WAIT_FOR_GO)

    run = project.start(hosts="local:2", state_dir=tmp_path / "state")
    assert {host for host, _ in waiting_strays(project, 2)} == {"local1", "local2"}
    go(project)

    run.wait().assert_all_agree(0)
    for family in (["package", *users], members):
        assert len({run[case_id].attempts[0].host for case_id in family}) == 1
    assert sorted(project.noted("state")) == [f"{tmp_path}/state/local{n}" for n in (1, 2)]


def test_a_retry_tries_another_card_and_then_builds_again_on_another_host(project):
    project.case(
        "add",
        build='echo "$PRESMOKE_HOST" >> "$NOTES/builds"',
        run='[ "$PRESMOKE_ATTEMPT" = 3 ] || sleep 600',
        timeout=1.5,
    )

    run = project.run(hosts="local:2").assert_all_agree(0)

    first, second, third = run["add"].attempts
    assert first.host == second.host != third.host and first.cards != second.cards
    assert project.noted("builds") == [first.host, third.host]
    assert (run.directory / f"retry_add_card{third.cards[0]}_{third.host}").is_dir()


def test_long_logs_profiles_runtime_logs_and_artifacts_come_back(project):
    project.case("loud", run='seq 1000000; echo plog > "$ASCEND_PROCESS_LOG_PATH/0.log"; exit 3')
    header = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)"
    project.case(
        "profiled",
        run=f"""
        output=$PRESMOKE_PROFILE_DIR/PROF_1/mindstudio_profiler_output; mkdir -p "$output"
        printf '{header}\\nadd,Add,AI_CORE,1,5\\n' > "$output/op_summary_1.csv"
        cd "$PRESMOKE_ARTIFACT_DIR"; head -c 3000000 /dev/urandom | tee "$NOTES/dump" > dump
        """,
    )
    project.runner("tidy", clean="echo swept", run="echo ran")

    run = project.run(hosts="local:2", retries=0).assert_all_agree(1)  # No control dumps again.

    def results(case_id):
        return run.directory / run.events("attempt_finished", case=case_id)[0]["directory"]

    assert "".join(f"{n}\n" for n in range(1, 1000001)) in stage_log(run, "loud")
    assert "| 1000000" in run.stdout
    assert (results("loud") / "results/runtime_logs/loud__npu/0.log").read_text() == "plog\n"
    assert list((results("profiled") / "results/profiles").rglob("op_summary_1.csv"))
    assert (results("profiled") / "results/analysis/profiled__npu/findings.json").is_file()
    dump = run.directory / "artifacts/profiled__npu/dump"
    assert dump.read_bytes() == (project.notes / "dump").read_bytes()
    log = (results("tidy") / "results/logs/tidy__npu.log").read_text()
    assert log.count("\nran\n") == 1 and log.endswith("swept\n[CLEANUP] rc=0\n")


def test_a_log_that_cannot_be_stored_makes_the_run_red(project):
    project.case("add", run=WAIT_FOR_GO)
    run = project.start(hosts="local:1")
    waiting_strays(project, 1)
    (run.directory / ".running").write_text("in the way")
    go(project)

    run.wait().assert_all_agree(1)
    assert "the run cannot be recorded" in run.stdout


def test_a_running_cluster_is_closed_to_others_and_ctrl_c_ends_it(project):
    project.cases(4, run=WAIT_FOR_GO)
    run = project.start(hosts="local:2", popen={"start_new_session": True})
    waiting_strays(project, 4)

    nodes = [psutil.Process(run.process.pid), *workers(run).values()]
    for node in nodes:
        (port,) = (c.laddr for c in node.net_connections() if c.status == psutil.CONN_LISTEN)
        assert port.ip == "127.0.0.1"
        assert_wants_a_certificate(port)
        assert "PRIVATE KEY" not in f"{node.cmdline()} {node.environ()}"
    assert_refused(project.run(), f"presmoke is already running, pid={run.process.pid}")

    os.killpg(run.process.pid, signal.SIGINT)

    run.wait().assert_all_agree(130)
    assert not run.events("host_lost") and not project.survivors()
    assert "$ " in stage_log(run, "case00")
    files = filter(os.path.isfile, run.directory.rglob("*"))
    assert not [file for file in files if b"PRIVATE KEY" in file.read_bytes()]


def assert_wants_a_certificate(port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        context.wrap_socket(socket.create_connection(port, timeout=60)) as channel,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        channel.recv(1)


def test_a_run_on_one_host_never_imports_dask(project):
    project.case("add")
    command = [sys.executable, "-X", "importtime", *PRESMOKE[1:], "--cards", "virtual:1"]

    done = subprocess.run(command, cwd=project.root, env=project.env, capture_output=True)

    imported = {line.split()[-1] for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and "presmoke.run.gate" in imported
    assert not imported & {"dask", "distributed", "presmoke.cluster"}
