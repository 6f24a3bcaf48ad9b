import json
import socket

import pytest

from presmoke.cloud.transfer.supervisor import BACKOFF
from tests.cloud.helpers import AWS_KEYS, write_tree
from tests.cloud.servers import Bucket, MetadataService, Receiver


@pytest.fixture
def metadata():
    with MetadataService() as service:
        yield service


@pytest.fixture
def bucket():
    with Bucket() as server:
        yield server


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def quick_retries(monkeypatch):
    for pause in ("init_backoff", "max_backoff"):
        monkeypatch.setitem(BACKOFF, pause, BACKOFF[pause] / 100)


@pytest.fixture
def gate(project, environ):
    """A project whose runs see the firmware and the metadata service of `environ`."""
    project.env.update(environ, HOME=project.env["HOME"])
    return project


@pytest.fixture
def dead_url():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def environ(tmp_path, metadata):
    """No credentials, no firmware, and no way to a real metadata service."""
    return {
        "HOME": str(tmp_path / "home"),
        "PRESMOKE_DMI_DIR": str(tmp_path / "dmi"),
        "PRESMOKE_METADATA_URL": metadata.url,
        "NO_PROXY": "127.0.0.1",
    }


@pytest.fixture
def s3_environ(environ, bucket):
    return environ | AWS_KEYS | {"AWS_ENDPOINT_URL": bucket.url}


@pytest.fixture
def run_dir(tmp_path):
    environment = {"provider": "huawei", "instance_id": "i-1", "instance_type": "ai1s.large.4"}
    report = {"format": 1, "arch": "dav-2201", "commit": "abc123", "environment": environment}
    files = {"report.json": json.dumps(report), "events.jsonl": "{}\n", "logs/add.log": "pass\n"}
    return write_tree(tmp_path / "run-1", files)
