"""Start the worker, pass on its progress, and end it when the store goes quiet."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from multiprocessing import Pipe
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import Literal

from presmoke.bootstrap import extras
from presmoke.cloud.progress import Progress, showing_progress
from presmoke.cloud.sources import variable
from presmoke.cloud.stores import access_to
from presmoke.cloud.stores.access import Access
from presmoke.cloud.url import StoreUrl
from presmoke.util.errors import PresmokeError

_TIMEOUT = "PRESMOKE_UPLOAD_TIMEOUT"
_DEFAULT_TIMEOUT_S = 20
# Short enough that the retries end, and name the fault, before that timeout does.
BACKOFF = {"init_backoff": timedelta(seconds=0.4), "max_backoff": timedelta(seconds=1.5), "base": 2}

# The worker imports from where we do, which may include a directory of installed extras.
_WORKER = (
    "import sys; sys.path[:] = sys.argv[1:]; import presmoke.cloud.transfer.worker as w; w.main()"
)
# obstore adds these to whatever it is told, whichever vendor the store belongs to.
_READ_BY_OBSTORE = ("AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT")
_READ_BY_ROLES = ("AWS_CONTAINER_", "AZURE_CLIENT_ID")
_READ_BY_AZURE_CLI = "AZURE_CONFIG_DIR"

Direction = Literal["uploading", "downloading"]


def transfer(
    direction: Direction, directory: Path, url: StoreUrl, environ: Mapping[str, str]
) -> None:
    access, timeout = access_to(url, environ), _timeout_s(environ)
    extras.require("upload")
    pipe, workers_end = Pipe()
    with workers_end:
        worker = Popen(
            [sys.executable, "-c", _WORKER, *sys.path],
            env=_worker_environ(access, environ),
            stdin=workers_end.fileno(),
            stdout=DEVNULL,
            stderr=DEVNULL,  # a panic may quote a credential
        )
    with pipe, worker, showing_progress(direction) as progress:
        try:
            pipe.send((direction, directory, url, access, BACKOFF))
            while pipe.poll(timeout):
                match pipe.recv():
                    case None:
                        return
                    case Progress() as now:
                        progress(now)
                    case str(error):
                        raise PresmokeError(error)
        except (EOFError, ConnectionError):
            worker.kill()
            status = worker.wait()
            raise PresmokeError(f"the transfer process ended early, with status {status}") from None
        finally:
            worker.kill()
    raise PresmokeError(
        f"no answer from the store for {timeout:g} s (on a slow link, raise {_TIMEOUT})"
    )


def _timeout_s(environ: Mapping[str, str]) -> float:
    text = variable(environ, _TIMEOUT) or _DEFAULT_TIMEOUT_S
    with suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise PresmokeError(f'{_TIMEOUT} takes seconds, above 0 and up to a day, not "{text}"')


def _worker_environ(access: Access, environ: Mapping[str, str]) -> dict[str, str]:
    # The interpreter may need our own variables, such as LD_LIBRARY_PATH, to start at all.
    kept = {
        name: value
        for name, value in {**os.environ, **environ}.items()
        if name == _READ_BY_AZURE_CLI or not name.startswith(_READ_BY_OBSTORE)
    }
    if access.role_from:
        kept |= {name: value for name, value in environ.items() if name.startswith(_READ_BY_ROLES)}
    if access.protocol == "gcs":
        kept.pop("HOME", None)  # or obstore parses gcloud's login there, even when it is not used
    return kept
