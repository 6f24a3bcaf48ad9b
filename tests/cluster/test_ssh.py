"""Two names, alpha and beta, lead to an sshd of the test's own on loopback."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.cluster.helpers import (
    WAIT_FOR_GO,
    assert_refused,
    go,
    server,
    stage_log,
    waiting_strays,
    workers,
)
from tests.support.project import wait_until

pytestmark = pytest.mark.needs("ssh", "sshd")


@pytest.fixture
def ssh_config(project, tmp_path):
    home = tmp_path / "ssh"
    home.mkdir()
    for key in ("host_key", "user_key"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = " ".join(f'"{name}={value}"' for name, value in project.env.items())
    (home / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {home}/host_key
        AuthorizedKeysFile {home}/user_key.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        AcceptEnv GIT_DIR GIT_WORK_TREE
        SetEnv {variables}
    """)
    (home / "known_hosts").write_text(f"[127.0.0.1]:{port} {(home / 'host_key.pub').read_text()}")
    (home / "config").write_text(f"""
        HostName 127.0.0.1
        Port {port}
        IdentityFile {home}/user_key
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {home}/known_hosts
        GlobalKnownHostsFile /dev/null
    """)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # As root, sshd insists on it.
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    log = home / "sshd.log"
    with server([sshd, "-D", "-e", "-f", home / "sshd_config"], log) as process:
        wait_until(lambda: "listening" in log.read_text() or process.poll() is not None, "sshd")
        assert process.poll() is None, log.read_text()
        yield home / "config"


def test_a_run_over_ssh_uses_both_hosts_and_outlives_one(project, ssh_config):
    (project.host / "home/.bashrc").write_text("printf 'Welcome!\\nNo newline'\n")
    ids = project.cases(4, run=WAIT_FOR_GO + 'echo "$SSH_CONNECTION"')
    project.commit()
    run = project.start(hosts="alpha,beta", ssh_config=ssh_config, cards="0,1")
    # The two are one machine, so they compete for its two cards.
    (host, _), _ = waiting_strays(project, 2)
    assert sorted(workers(run)) == ["alpha", "beta"]

    workers(run)[host].kill()

    wait_until(lambda: run.events("host_lost", host=host), "the loss to be noticed")
    go(project)
    run.wait().assert_all_agree(0)
    for case_id in ids:
        last = run[case_id].attempts[-1]
        assert last.host != host
        assert f"\nran on {last.host}\n127.0.0.1 " in stage_log(run, case_id)


def test_workers_over_ssh_end_with_a_killed_orchestrator(project, ssh_config):
    project.case("add", run=WAIT_FOR_GO)
    run = project.start(hosts="alpha", ssh_config=ssh_config)
    waiting_strays(project, 1)
    assert workers(run)["alpha"] in project.survivors()

    run.process.kill()

    run.wait()
    wait_until(lambda: not project.survivors(), "ssh, the worker and its stage to end")


def test_the_host_at_another_commit_is_named_before_anything_runs(project, ssh_config, tmp_path):
    project.case("add", run='touch "$NOTES/ran"')
    old = project.commit()
    shutil.copytree(project.root / ".git", tmp_path / "stale.git")
    new = project.commit()
    with ssh_config.open("a") as config:
        config.write(f"\nHost beta\nSetEnv GIT_DIR={tmp_path}/stale.git\n")

    run = project.run(hosts="alpha,beta", ssh_config=ssh_config)

    assert_refused(run, f"host beta has {project.root} at commit {old}", new)
    assert "alpha" not in run.stderr
    assert not (project.notes / "ran").exists() and not run.directory.exists()


def test_a_host_that_lacks_an_edit_is_refused_but_logs_and_outputs_do_not_count(
    project, ssh_config, tmp_path
):
    project.case("add", run="date +%N > output")
    project.write("src/op.c", "committed")
    project.commit()
    # The host's git looks at a copy, as it would on another machine.
    shutil.copytree(project.root, tmp_path / "copy")
    with ssh_config.open("a") as config:
        config.write(f"\nHost beta\nSetEnv GIT_WORK_TREE={tmp_path}/copy\n")
    project.write("console.log", "only here")
    project.run(hosts="alpha", ssh_config=ssh_config).assert_all_agree(0)
    project.write("src/op.c", "edited")

    run = project.run(hosts="alpha,beta", ssh_config=ssh_config)

    assert_refused(run, "the checkout of host beta differs from this one in src/op.c.")


def test_an_unknown_host_key_is_an_error_and_not_a_question(project, ssh_config):
    project.case("add")
    ssh_config.with_name("known_hosts").write_text("")

    run = project.run(hosts="alpha", ssh_config=ssh_config)

    assert_refused(run, "host alpha: ssh failed: Host key verification failed")
