import hashlib
import json
import os
import random
from contextlib import nullcontext
from unittest import mock

import pytest

from presmoke.cloud.download import fetch_run
from presmoke.cloud.transfer import supervisor
from presmoke.cloud.upload import upload_run
from presmoke.util.errors import PresmokeError
from tests.cloud import emulators
from tests.cloud.helpers import AWS_KEYS, gcs_key, presmoke, read_tree, write_tree

LARGE = random.Random(1).randbytes(2**20) * 10 + b"the third part"
NAMES = ["add[SIZE=1024]/a b+c&d=e?.log", "算子/100%.log", "a%0A", "a\n", "b\udcff", "c\\d", "e#1"]


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with emulators.moto(tmp_path_factory.mktemp("moto")) as url:
        yield url


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with emulators.azurite(tmp_path_factory.mktemp("azurite")) as url:
        yield url


@pytest.fixture
def store(request, tmp_path):
    """A URL and the variables that lead to it."""
    server = request.getfixturevalue
    match request.param:
        case "s3":
            return "s3://runs/ci", AWS_KEYS | {"AWS_ENDPOINT_URL": server("moto")}
        case "obs":
            keys = {"OBS_ACCESS_KEY_ID": "id", "OBS_SECRET_ACCESS_KEY": "secret"}
            return "obs://runs/obs [1]", keys | {"OBS_ENDPOINT": server("moto")}
        case "oss":
            keys = {"OSS_ACCESS_KEY_ID": "id", "OSS_ACCESS_KEY_SECRET": "secret"}
            return "oss://runs/", keys | {"OSS_ENDPOINT": server("moto")}
        case "gs":
            return "gs://runs/ci", {"GOOGLE_SERVICE_ACCOUNT_KEY": gcs_key(server("bucket").url)}
        case "az":
            account = f"AccountName={emulators.AZURE_ACCOUNT};AccountKey={emulators.AZURE_KEY}"
            connection = f"{account};BlobEndpoint={server('azurite')};"
            return "az://runs/ci", {"AZURE_STORAGE_CONNECTION_STRING": connection}
        case "az-sas":
            return "az://runs/sas", {
                "AZURE_STORAGE_ACCOUNT": emulators.AZURE_ACCOUNT,
                "AZURE_STORAGE_SAS_TOKEN": f"?{emulators.azure_sas()}",
                "AZURE_STORAGE_ENDPOINT": server("azurite"),
            }
        case "file":
            return f"file://{tmp_path}/kept runs", {}


@pytest.mark.parametrize("store", ["s3", "obs", "oss", "gs", "az", "az-sas", "file"], indirect=True)
def test_a_run_comes_back_as_it_went(store, run_dir, environ, metadata, tmp_path):
    url, variables = store
    write_tree(run_dir, {"profiles/large.db": LARGE, "empty": "", **{n: ascii(n) for n in NAMES}})
    seen = []
    with mock.patch.object(supervisor, "showing_progress", lambda _: nullcontext(seen.append)):
        stored_at = upload_run(run_dir, url, environ | variables)
    fetched = fetch_run(stored_at, tmp_path / "fetched", environ | variables)

    files = read_tree(run_dir)
    assert stored_at == f"{url.rstrip('/')}/run-1"
    assert fetched == tmp_path / "fetched/run-1" and read_tree(fetched) == files
    assert seen[-1].files_done == seen[-1].files_total == len(files)
    assert seen[-1].bytes_done == seen[-1].bytes_total == sum(map(len, files.values()))
    assert any(2**22 < progress.bytes_done < len(LARGE) for progress in seen)
    assert metadata.requests == []


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_other_clients_find_files_under_their_own_names(store, moto, run_dir, environ):
    write_tree(run_dir, {NAMES[0]: "", NAMES[1]: ""})
    upload_run(run_dir, "s3://runs/names", environ | store[1])
    listing = emulators.request(f"{moto}/runs?list-type=2&prefix=names/").decode()
    for name in NAMES[:2]:
        assert f"<Key>names/run-1/{name.replace('&', '&amp;')}</Key>" in listing


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_a_missing_bucket_and_a_missing_run_are_named(store, run_dir, environ, tmp_path):
    url, variables = store
    with pytest.raises(PresmokeError, match=r"404 Not Found \(\w+\); check that the bucket exists"):
        upload_run(run_dir, url.replace("runs", "absent"), environ | variables)
    with pytest.raises(PresmokeError, match="no run is stored there"):
        fetch_run(f"{url}/run-2", tmp_path, environ | variables)


def test_azure_refuses_a_wrong_key(azurite, run_dir, environ):
    environ |= {
        "AZURE_STORAGE_ACCOUNT": emulators.AZURE_ACCOUNT,
        "AZURE_STORAGE_KEY": "d3Jvbmc=",
        "AZURE_STORAGE_ENDPOINT": azurite,
    }
    with pytest.raises(PresmokeError, match=r"answered 403 Forbidden .*check the credentials"):
        upload_run(run_dir, "az://runs", environ)


def test_the_manifest_goes_last_with_checksums_and_tags(run_dir, s3_environ, bucket):
    write_tree(run_dir, {"report.html": "<p>"})
    upload_run(run_dir, "s3://runs", s3_environ)
    last = bucket.requests[-1]
    manifest = json.loads(last.body)
    assert (last.method, last.path) == ("PUT", "/runs/run-1/upload-manifest.json")
    assert manifest["tags"] == {
        "provider": "huawei",
        "instance": "i-1",
        "instance_type": "ai1s.large.4",
        "arch": "dav-2201",
        "commit": "abc123",
    }
    assert {file["path"]: file["sha256"] for file in manifest["files"]} == {
        name: hashlib.sha256(content).hexdigest() for name, content in read_tree(run_dir).items()
    }
    page = next(each for each in bucket.requests if each.path.endswith(".html"))
    assert page.headers["Content-Type"] == "text/html"


@pytest.mark.parametrize("report", [None, "{", '{"environment": null, "commit": null}'])
def test_tags_that_the_report_does_not_give_are_null(run_dir, s3_environ, bucket, report):
    (run_dir / "report.json").unlink()
    write_tree(run_dir, {"report.json": report} if report else {})
    upload_run(run_dir, "s3://runs", s3_environ)
    assert set(json.loads(bucket.requests[-1].body)["tags"].values()) == {None}


def test_build_directories_links_and_pipes_stay_behind(run_dir, environ, tmp_path):
    kept = read_tree(write_tree(run_dir, {"logs/.build/kept": ""}))
    write_tree(run_dir, {".build/add/add.o": "", ".state/lock": ""})
    private = write_tree(tmp_path / "private", {"key": "secret"})
    (run_dir / "directory-link").symlink_to(private)
    (run_dir / "file-link").symlink_to(private / "key")
    os.mkfifo(run_dir / "pipe")
    (tmp_path / "latest").symlink_to(run_dir)

    result = presmoke(environ, "upload", tmp_path / "latest", f"file://{tmp_path}/store/")

    assert (result.returncode, result.stdout) == (0, f"file://{tmp_path}/store/run-1\n")
    assert "uploading: 4 of 4 files" in result.stderr
    stored = read_tree(tmp_path / "store/run-1")
    manifest = json.loads(stored.pop("upload-manifest.json"))
    assert stored == kept
    assert manifest["left_out"] == ["directory-link", "file-link", "pipe"]


@pytest.mark.parametrize("below", ["", "/run-1", "/run-1/logs"])
def test_a_run_is_not_uploaded_into_itself(run_dir, environ, below):
    before = read_tree(run_dir)
    with pytest.raises(PresmokeError, match="the run directory itself"):
        upload_run(run_dir, f"file://{run_dir.parent}{below}", environ)
    assert read_tree(run_dir) == before


def test_a_directory_that_is_no_run_is_a_usage_error(run_dir, s3_environ, bucket):
    result = presmoke(s3_environ, "upload", run_dir / "logs", "s3://runs")
    assert result.returncode == 2 and "not a run directory" in result.stderr
    assert bucket.requests == []
