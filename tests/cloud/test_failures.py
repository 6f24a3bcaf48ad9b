import contextlib
import itertools
import json
import shutil
import time
from pathlib import Path

import psutil
import pytest

from presmoke.cloud.download import fetch_run
from presmoke.cloud.upload import upload_run
from presmoke.util.errors import PresmokeError
from tests.cloud.helpers import SECRET, presmoke, read_tree, start_python, write_tree
from tests.cloud.servers import CUT, CUT_BODY, HANG, Reply

STORED_RUN = Path(__file__).parent / "fixtures/upload-format-1"
DENIED = Reply(403, "<Error><Code>AccessDenied</Code></Error>")


def on_put(fault, suffix=""):
    return lambda request: request.method == "PUT" and request.path.endswith(suffix) and fault


def wait_for(condition):
    while not condition():
        time.sleep(0.02)


def test_a_refusal_exits_1_and_repeats_nothing_that_the_server_echoes(run_dir, s3_environ, bucket):
    echo = "<Error><Code>AccessDenied</Code><Message>{}</Message></Error>"
    bucket.fault = lambda request: Reply(403, echo.format(request.headers))
    result = presmoke(s3_environ | {"AWS_SESSION_TOKEN": "t0ken"}, "upload", run_dir, "s3://runs")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.splitlines()[-1] == (
        f"error: upload to s3://runs/run-1 failed: 127.0.0.1:{bucket.server_port} answered "
        "403 Forbidden (AccessDenied); check the credentials and what they may do"
    )
    assert "t0ken" not in result.stderr and SECRET not in result.stderr


@pytest.mark.parametrize(
    ("fault", "cause"), [(Reply(503), "503 Service Unavailable"), (CUT, "the connection was cut")]
)
@pytest.mark.usefixtures("quick_retries")
def test_a_lasting_fault_is_named(run_dir, s3_environ, bucket, fault, cause):
    bucket.fault = on_put(fault)
    with pytest.raises(PresmokeError, match=cause):
        upload_run(run_dir, "s3://runs", s3_environ)


def test_the_retries_end_before_the_timeout_does(run_dir, s3_environ, bucket):
    bucket.fault = on_put(Reply(503), "add.log")
    with pytest.raises(PresmokeError, match="503"):
        upload_run(run_dir, "s3://runs", s3_environ)
    assert sum(request.path.endswith("add.log") for request in bucket.requests) == 7


def test_passing_faults_are_ridden_out(run_dir, s3_environ, bucket, tmp_path):
    faults = iter([Reply(503), CUT, Reply(500)])
    bucket.fault = lambda request: request.method == "PUT" and next(faults, None)
    url = upload_run(run_dir, "s3://runs", s3_environ)
    assert read_tree(fetch_run(url, tmp_path / "into", s3_environ)) == read_tree(run_dir)


@pytest.mark.usefixtures("quick_retries")
def test_a_store_that_is_down_is_named_without_the_signature_in_its_url(run_dir, environ, dead_url):
    connection = f"BlobEndpoint={dead_url};SharedAccessSignature=sv=1&sig=s1gnature"
    with pytest.raises(PresmokeError, match=r"failed: [^=]*: the connection was refused$"):
        upload_run(run_dir, "az://runs", environ | {"AZURE_STORAGE_CONNECTION_STRING": connection})


def test_a_store_that_hangs_is_given_up_and_no_process_stays(run_dir, s3_environ, bucket):
    before = psutil.Process().children()
    bucket.fault = lambda request: HANG
    with pytest.raises(PresmokeError, match="no answer from the store for 1 s"):
        upload_run(run_dir, "s3://runs", s3_environ | {"PRESMOKE_UPLOAD_TIMEOUT": "1"})
    assert psutil.Process().children() == before


def test_a_slow_upload_may_outlast_the_timeout_while_it_moves(run_dir, s3_environ, bucket):
    write_tree(run_dir, {f"logs/{number}": "" for number in range(16 * 10)})
    bucket.fault = lambda request: time.sleep(0.5)
    upload_run(run_dir, "s3://runs", s3_environ | {"PRESMOKE_UPLOAD_TIMEOUT": "5"})
    assert len(bucket.objects) == len(read_tree(run_dir)) + 1


def test_the_worker_ends_when_presmoke_is_killed(run_dir, s3_environ, bucket):
    bucket.fault = lambda request: HANG
    with start_python(s3_environ, "-m", "presmoke", "upload", run_dir, "s3://runs") as command:
        wait_for(lambda: bucket.requests or command.poll() is not None)
        (worker,) = psutil.Process(command.pid).children()
        command.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    assert len(bucket.requests) == 1


def test_a_worker_that_dies_is_a_failure(run_dir, s3_environ, bucket):
    before = set(psutil.Process().children())
    bucket.fault = lambda request: (set(psutil.Process().children()) - before).pop().kill()
    with pytest.raises(PresmokeError, match="the transfer process ended early, with status -9"):
        upload_run(run_dir, "s3://runs", s3_environ)


def test_a_partial_upload_shows_as_partial_and_a_second_try_completes_it(
    run_dir, s3_environ, bucket, tmp_path
):
    write_tree(run_dir, {"large.db": bytes(6 * 2**20)})
    bucket.fault = on_put(DENIED, "large.db")
    with pytest.raises(PresmokeError, match="403"):
        upload_run(run_dir, "s3://runs", s3_environ)
    with pytest.raises(PresmokeError, match="the upload is partial"):
        fetch_run("s3://runs/run-1", tmp_path / "into", s3_environ)
    assert list((tmp_path / "into").iterdir()) == []

    bucket.heal()
    url = upload_run(run_dir, "s3://runs", s3_environ)
    assert read_tree(fetch_run(url, tmp_path / "into", s3_environ)) == read_tree(run_dir)


def test_an_earlier_manifest_does_not_vouch_for_a_later_upload(
    run_dir, s3_environ, bucket, tmp_path
):
    url = upload_run(run_dir, "s3://runs", s3_environ)
    write_tree(run_dir, {"logs/resumed.log": "fail"})
    bucket.fault = on_put(DENIED, "resumed.log")
    with pytest.raises(PresmokeError, match="403"):
        upload_run(run_dir, "s3://runs", s3_environ)
    with pytest.raises(PresmokeError, match="the upload is partial"):
        fetch_run(url, tmp_path, s3_environ)


def test_the_right_to_write_is_enough(run_dir, s3_environ, bucket):
    bucket.fault = lambda request: request.method != "PUT" and DENIED
    upload_run(run_dir, "s3://runs", s3_environ)
    assert "/runs/run-1/upload-manifest.json" in bucket.objects


@pytest.mark.usefixtures("quick_retries")
def test_a_download_that_is_cut_leaves_nothing(run_dir, s3_environ, bucket, tmp_path):
    url = upload_run(run_dir, "s3://runs", s3_environ)
    faults = itertools.chain([CUT_BODY], itertools.repeat(CUT))
    bucket.fault = lambda request: request.path.endswith(".log") and next(faults)
    with pytest.raises(PresmokeError, match=r"cannot fetch s3://runs/run-1: .*connection was cut"):
        fetch_run(url, tmp_path / "into", s3_environ)
    assert list((tmp_path / "into").iterdir()) == []


def test_a_stored_run_of_format_1_is_read_and_never_over_another(environ, tmp_path):
    first, second = (fetch_run(f"file://{STORED_RUN}/", tmp_path, environ) for _ in range(2))
    assert first != second
    assert read_tree(first) == read_tree(second)
    assert read_tree(first) == {"logs/add.log": b"pass\n", "report.json": b'{"format": 1}\n'}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("logs/add.log", "fail\n", "logs/add.log does not match its checksum"),
        ("logs/add.log", None, "the upload is partial: logs/add.log is missing"),
        ("upload-manifest.json", None, "the upload is partial"),
        ("upload-manifest.json", '{"format": 1', "upload-manifest.json is damaged"),
        ("upload-manifest.json", '{"format": 2}', "has format 2"),
    ],
)
def test_a_damaged_upload_is_refused(environ, tmp_path, name, content, cause):
    stored = shutil.copytree(STORED_RUN, tmp_path / "stored")
    (stored / name).unlink()
    write_tree(stored, {name: content} if content else {})
    with pytest.raises(PresmokeError, match=cause):
        fetch_run(f"file://{stored}", tmp_path / "into", environ)


def test_a_manifest_cannot_lead_outside_the_directory(environ, tmp_path):
    stored = shutil.copytree(STORED_RUN, tmp_path / "stored")
    manifest = json.loads((stored / "upload-manifest.json").read_text())
    key = manifest["files"][0]["path"] = "..%2F..%2Foutside"
    write_tree(stored, {"upload-manifest.json": json.dumps(manifest), key: "pass\n"})
    with pytest.raises(PresmokeError, match="outside the run"):
        fetch_run(f"file://{stored}", tmp_path / "into", environ)
    assert not (tmp_path / "outside").exists()
