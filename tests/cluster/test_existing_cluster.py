"""Clusters that Dask's own commands start on loopback."""

import json
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import presmoke
from presmoke.cluster.credentials import throw_away_credentials
from tests.cluster.helpers import (
    WAIT_FOR_GO,
    assert_refused,
    go,
    is_gone,
    server,
    stage_log,
    waiting_strays,
    workers,
)
from tests.support.project import to_flags, wait_until

ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class Dask:
    def __init__(self, project, directory, exits):
        self._project, self._directory, self._exits = project, directory, exits
        self._flags = ON_LOOPBACK

    def start_scheduler(self, tls_ca=None, **tls):
        self._flags = [*ON_LOOPBACK, *to_flags({"tls_ca_file": tls_ca, **tls})]
        file = self._directory / "scheduler.json"
        self._start("scheduler", "--port=0", f"--scheduler-file={file}")
        wait_until(lambda: file.exists() and file.read_text().endswith("\n}"), "the scheduler")
        self.address = json.loads(file.read_text())["address"]

    def start_workers(self, count, **env):
        log = self._start("worker", self.address, f"--nworkers={count}", "--nthreads=1", **env)
        wait_until(lambda: log.read_text().count("Registered to") == count, "the workers")

    def _start(self, command, *arguments, **env):
        log = self._directory / f"{command}.log"
        argv = [sys.executable, "-m", "dask", command, *arguments, *self._flags]
        env = {**self._project.env, "DASK_TEMPORARY_DIRECTORY": str(self._directory), **env}
        self._exits.enter_context(server(argv, log, env))
        return log


@pytest.fixture
def dask(project, tmp_path):
    with ExitStack() as exits:
        yield Dask(project, tmp_path, exits)


def tls_files(directory):
    directory.mkdir()
    files = {name: directory / name for name in ("tls_ca", "tls_cert", "tls_key")}
    for file, text in zip(files.values(), throw_away_credentials(), strict=True):
        file.write_text(text)
    return files


def test_a_tls_cluster_outlives_a_killed_orchestrator_and_serves_the_resume(
    project, dask, tmp_path
):
    ids = project.cases(4, run=WAIT_FOR_GO)
    tls = tls_files(tmp_path / "tls")
    dask.start_scheduler(**tls)
    dask.start_workers(2)
    run = project.start(scheduler=dask.address, **tls)
    strays = waiting_strays(project, 2)
    # Two workers on one machine are one host.
    ((host, worker),) = workers(run).items()
    assert host == socket.gethostname()

    run.process.kill()

    run.wait()
    wait_until(lambda: not worker.children(), "the worker to end the run's processes")
    assert all(is_gone(stray) for _, stray in strays) and not is_gone(worker)
    go(project)
    resumed = project.run(scheduler=dask.address, resume=run.directory, **tls).assert_all_agree(0)
    assert all(f"\nran on {host}\n" in stage_log(resumed, case_id) for case_id in ids)
    assert not is_gone(worker) and not worker.children()

    stranger = project.run(scheduler=dask.address, **tls_files(tmp_path / "other"))
    assert_refused(stranger, f"cannot join the Dask cluster at {dask.address}", "certificate")


def test_a_cluster_must_be_safe_to_join_and_have_workers_with_our_presmoke(project, dask, tmp_path):
    project.case("add")
    dask.start_scheduler()
    # Our own scheduler, in a spelling that presmoke does not know for loopback.
    elsewhere = dask.address.replace("127.0.0.1", "127.1")

    assert_refused(project.run(scheduler=elsewhere), "is unencrypted", "--allow-unencrypted")
    assert_refused(project.run(scheduler=elsewhere, allow_unencrypted=True), "has no workers")

    patched = shutil.copytree(Path(presmoke.__file__).parent, tmp_path / "patched/presmoke")
    with (patched / "errors.py").open("a") as source:
        source.write("# A local change.\n")
    dask.start_workers(1, PYTHONPATH=str(patched.parent))
    run = project.run(scheduler=dask.address)
    assert_refused(run, f"host {socket.gethostname()} has presmoke {presmoke.__version__} (sources")
