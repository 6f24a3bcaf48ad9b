"""Start the worker, pass on its progress, and end it when the store goes quiet."""

import math
import os
import selectors
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from presmoke import extras
from presmoke.cloud.progress import OnProgress, Progress
from presmoke.cloud.sources import variable
from presmoke.cloud.stores import access_to
from presmoke.cloud.transfer.job import Ended, Job, Receive, Send
from presmoke.cloud.url import StoreUrl
from presmoke.errors import PresmokeError

_PATIENCE = "PRESMOKE_UPLOAD_TIMEOUT"
_DEFAULT_PATIENCE_S = 20.0

# The worker imports from where we do, which may include a directory of installed extras.
_START_WORKER = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from presmoke.cloud.transfer.worker import main; main()"
)
# obstore adds these to whatever it is told, whichever vendor the store belongs to.
_READ_BY_OBSTORE = ("AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT")
_READ_BY_ROLES = ("AWS_CONTAINER_", "AZURE_CLIENT_ID")
_READ_BY_AZURE_CLI = "AZURE_CONFIG_DIR"


def transfer(
    task: Send | Receive, url: StoreUrl, environ: Mapping[str, str], progress: OnProgress | None
) -> None:
    job = Job(task, url, access_to(url, environ))
    patience = _patience(environ)
    extras.require("upload")
    with subprocess.Popen(
        [sys.executable, "-c", _START_WORKER, *sys.path],
        env=_worker_environ(job, environ),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a panic may quote a credential
        bufsize=0,
    ) as worker:
        try:
            ended = _follow(worker, job, patience, progress)
        finally:
            worker.kill()
    if ended is None:
        raise PresmokeError(f"the transfer process ended early, with status {worker.returncode}")
    if ended.error:
        raise PresmokeError(ended.error)


def _follow(
    worker: subprocess.Popen[bytes], job: Job, patience: float, progress: OnProgress | None
) -> Ended | None:
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        worker.stdin.write(msgspec.json.encode(job) + b"\n")
    decoder = msgspec.json.Decoder[Progress | Ended](Progress | Ended)
    for line in _lines(worker.stdout.fileno(), patience):
        try:
            notice = decoder.decode(line)
        except msgspec.DecodeError:
            continue  # a site hook may print at start-up
        if isinstance(notice, Ended):
            return notice
        if progress:
            progress(notice)
    return None


def _lines(descriptor: int, patience: float) -> Iterator[bytes]:
    rest = b""
    with selectors.PollSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        while selector.select(patience):
            if not (data := os.read(descriptor, 65536)):
                return
            *lines, rest = (rest + data).split(b"\n")
            yield from lines
    raise PresmokeError(
        f"no answer from the store for {patience:g} s (on a slow link, raise {_PATIENCE})"
    )


def _patience(environ: Mapping[str, str]) -> float:
    text = variable(environ, _PATIENCE)
    try:
        seconds = float(text) if text else _DEFAULT_PATIENCE_S
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86400:
        raise PresmokeError(f'{_PATIENCE} takes seconds, above 0 and up to a day, not "{text}"')
    return seconds


def _worker_environ(job: Job, environ: Mapping[str, str]) -> dict[str, str]:
    # The interpreter may need our own variables, such as LD_LIBRARY_PATH, to start at all.
    inherited = {**os.environ, **environ}
    kept = {
        name: value
        for name, value in inherited.items()
        if name == _READ_BY_AZURE_CLI or not name.startswith(_READ_BY_OBSTORE)
    }
    if job.access.role_from:
        kept |= {name: value for name, value in environ.items() if name.startswith(_READ_BY_ROLES)}
    if job.access.protocol == "gcs":
        kept.pop("HOME", None)  # or obstore parses gcloud's login there, even when it is not used
    return kept
