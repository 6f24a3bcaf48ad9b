"""Store a run directory under `URL/<run name>/`."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from presmoke.cloud.progress import OnProgress
from presmoke.cloud.url import StoreUrl, check_url
from presmoke.errors import PresmokeError

__all__ = ["check_url", "upload_run"]


class _TaggedEnvironment(msgspec.Struct, frozen=True):
    provider: str | None = None
    instance_id: str | None = None
    instance_type: str | None = None


class _TaggedReport(msgspec.Struct, frozen=True):
    environment: _TaggedEnvironment | None = None
    arch: str | None = None
    commit: str | None = None


def upload_run(
    run_dir: Path, url: str, environ: Mapping[str, str], progress: OnProgress | None = None
) -> str:
    """Upload the run and return its URL. The text of a PresmokeError holds no credential."""
    # Imported here because the gate loads this module for check_url before anything runs.
    from presmoke.cloud.transfer.job import Send
    from presmoke.cloud.transfer.supervisor import transfer

    run_dir = Path(os.path.realpath(run_dir))
    target = check_url(url).child(run_dir.name)
    try:
        _check_source(run_dir, target)
        transfer(Send(os.fsencode(run_dir), _tags(run_dir)), target, environ, progress)
    except (PresmokeError, OSError) as error:
        raise PresmokeError(f"upload to {target} failed: {error}") from None
    return str(target)


def _check_source(run_dir: Path, target: StoreUrl) -> None:
    if not run_dir.is_dir():
        raise PresmokeError(f"{run_dir} is not a directory")
    if target.scheme == "file" and Path(os.path.realpath(target.directory)).is_relative_to(run_dir):
        raise PresmokeError("that is the run directory itself, or lies inside it")


def _tags(run_dir: Path) -> dict[str, str | None]:
    try:
        report = msgspec.json.decode((run_dir / "report.json").read_bytes(), type=_TaggedReport)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        report = _TaggedReport()  # a killed run has no report, and is still worth keeping
    environment = report.environment or _TaggedEnvironment()
    return {
        "provider": environment.provider,
        "instance": environment.instance_id,
        "instance_type": environment.instance_type,
        "arch": report.arch,
        "commit": report.commit,
    }
