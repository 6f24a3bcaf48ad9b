"""The list of an uploaded run's files. It is stored last, so it vouches for the whole."""

from pathlib import Path

import msgspec

from presmoke.cloud.url import path_of
from presmoke.model.environment import Environment
from presmoke.util.errors import PresmokeError

MANIFEST_NAME = "upload-manifest.json"
FORMAT = 1


class StoredFile(msgspec.Struct, frozen=True):
    path: str  # the key below the run's URL
    size: int
    sha256: str


class Manifest(msgspec.Struct, frozen=True):
    format: int
    complete: bool  # false while a new upload overwrites the files of an earlier one
    tags: dict[str, str | None]
    files: tuple[StoredFile, ...]
    left_out: tuple[str, ...] = ()  # symlinks, sockets and the like


class _Version(msgspec.Struct, frozen=True):
    format: int


class _Report(msgspec.Struct, frozen=True):
    environment: Environment | None = None
    arch: str | None = None
    commit: str | None = None


def tags_of(run_dir: Path) -> dict[str, str | None]:
    try:
        report = msgspec.json.decode((run_dir / "report.json").read_bytes(), type=_Report)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        report = _Report()  # a killed run has no report, and is still worth keeping
    where = report.environment
    return {
        "provider": where.provider if where else None,
        "instance": where.instance_id if where else None,
        "instance_type": where.instance_type if where else None,
        "arch": report.arch,
        "commit": report.commit,
    }


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def decode_manifest(data: bytes) -> Manifest:
    """A manifest whose every path is safe to create below a fresh directory."""
    try:
        version = msgspec.json.decode(data, type=_Version).format
        if version != FORMAT:
            raise PresmokeError(
                f"{MANIFEST_NAME} has format {version}, and this presmoke reads format {FORMAT}"
            )
        manifest = msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise PresmokeError(f"{MANIFEST_NAME} is damaged: {error}") from None
    for file in manifest.files:
        path = path_of(file.path)
        if "\0" in path or {"", ".", ".."} & set(path.split("/")):
            raise PresmokeError(f"{MANIFEST_NAME} names a file outside the run: {file.path!r}")
    return manifest
