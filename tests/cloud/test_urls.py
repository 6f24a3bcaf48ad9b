import json
import os
import random

import pytest

from presmoke.cloud.manifest import decode_manifest
from presmoke.cloud.url import check_url, is_url, key_of, path_of
from presmoke.util.errors import PresmokeError


def texts(pieces, count=3000):
    chance = random.Random(8)
    return ["".join(chance.choices(pieces, k=chance.randrange(1, 7))) for _ in range(count)]


@pytest.mark.parametrize(
    ("typed", "run_url"),
    [
        ("s3://bucket", "s3://bucket/run"),
        (" S3://bucket//a/b/\n", "s3://bucket/a/b/run"),
        ("file://localhost/srv/x/../runs/", "file:///srv/runs/run"),
        ("file:///", "file:///run"),
    ],
)
def test_a_url_is_read_as_people_type_it(typed, run_url):
    assert is_url(typed)
    assert str(check_url(typed).child("run")) == run_url


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("/srv/runs", "file:///its/path"),
        ("https://host/runs?sig=hunter2", "https:// is not a kind of store"),
        ("file://runs", "absolute path"),
        ("s3://", "bucket name"),
        ("s3://bucket/../other", "cannot hold"),
        ("s3://id:hunter2@bucket", "vendor's variables"),
        ("s3://id:hun/hunter2@bucket", "vendor's variables"),
        ("az://container/runs?sig=hunter2", "vendor's variables"),
    ],
)
def test_a_bad_url_is_explained_without_its_secret(url, cause):
    with pytest.raises(PresmokeError, match=cause) as raised:
        check_url(url)
    assert "hunter2" not in str(raised.value)


def test_paths_are_not_urls():
    assert not any(map(is_url, ["run", "/srv/a://b", "s3:bucket", "./s3://x", ""]))


def test_any_text_is_refused_or_parses_to_a_url_that_reads_back_the_same():
    tails = texts(["/", "b", ".", "..", "%", "2F", "?", "#", "@", "\n", "é", "\udcff", "://"])
    accepted = 0
    for text in (f"{scheme}://{tail}" for scheme in ("s3", "file") for tail in tails):
        try:
            url = check_url(text)
        except PresmokeError:
            continue
        accepted += 1
        assert check_url(str(url)) == url
    assert accepted > 100


def test_any_file_name_has_a_printable_key_that_leads_back_to_it():
    for path in texts(["%", "0A", "25", "\n", "\\", "#", "1", "/", "é", os.fsdecode(b"\xff")]):
        assert key_of(path).isprintable() and path_of(key_of(path)) == path


def test_no_path_that_a_manifest_may_hold_leaves_the_run():
    accepted = 0
    for key in texts(["/", "%2F", ".", "..", "%2E", "a", "%00"]):
        file = {"path": key, "size": 0, "sha256": ""}
        manifest = {"format": 1, "complete": True, "tags": {}, "files": [file]}
        try:
            decode_manifest(json.dumps(manifest).encode())
        except PresmokeError:
            continue
        accepted += 1
        assert os.path.realpath(os.path.join("/no-such-run", path_of(key))).startswith(
            "/no-such-run/"
        )
    assert accepted > 100
