"""moto (S3) and Azurite (Azure Blob Storage) on loopback, each with a bucket called `runs`."""

import base64
import hmac
import http.client
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode

from filelock import FileLock

from tests.support.tools import need

AZURITE_VERSION = "3.35.0"
AZURE_ACCOUNT = "presmoke"
AZURE_KEY = base64.b64encode(b"a key for the emulator alone").decode()


def request(url, method="GET"):
    host, _, path = url.removeprefix("http://").partition("/")
    with closing(http.client.HTTPConnection(host, timeout=120)) as connection:
        connection.request(method, f"/{path}", headers={"x-ms-version": "2021-08-06"})
        response = connection.getresponse()
        body = response.read()
    assert response.status < 300, (response.status, body)
    return body


@contextmanager
def serving(command, directory, **variables):
    """Start a server on a port of its own choice, and yield the URL that it prints."""
    log = directory / "server.log"
    environ = {**os.environ, "HOME": str(directory), **variables}
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, cwd=directory, env=environ, stdout=output, stderr=output
        ) as server,
    ):
        try:
            while not (url := re.search(r"(http://127\.0\.0\.1:[1-9]\d*)\s", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.05)
            yield url[1]
        finally:
            server.kill()


@contextmanager
def moto(directory):
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    with serving(command, directory, AWS_EC2_METADATA_DISABLED="true") as url:
        request(f"{url}/runs", "PUT")
        yield url


@contextmanager
def azurite(directory):
    need("node", "npm")
    command = [
        *("node", installed_azurite() / "dist/src/blob/main.js"),
        *("--blobHost", "127.0.0.1", "--blobPort", "0", "--silent"),
        *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"),
    ]
    with serving(command, directory, AZURITE_ACCOUNTS=f"{AZURE_ACCOUNT}:{AZURE_KEY}") as url:
        request(f"{url}/{AZURE_ACCOUNT}/runs?restype=container&{azure_sas()}", "PUT")
        yield f"{url}/{AZURE_ACCOUNT}"


def installed_azurite():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "presmoke-tests")
    prefix = cache / f"azurite-{AZURITE_VERSION}"
    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix / "install.lock"):
        if not (prefix / "installed").exists():
            options = ["--prefix", prefix, "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(["npm", "install", *options, f"azurite@{AZURITE_VERSION}"], check=True)
            (prefix / "installed").touch()
    return prefix / "node_modules/azurite"


def azure_sas():
    """A shared access signature for the whole account."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "se": "2099-01-01", "sv": "2019-12-12"}
    signed = "{account}\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n".format(
        account=AZURE_ACCOUNT, **fields
    )
    signature = hmac.digest(base64.b64decode(AZURE_KEY), signed.encode(), "sha256")
    return urlencode(fields | {"sig": base64.b64encode(signature)})
