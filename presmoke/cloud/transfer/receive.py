"""Fetch the files that a manifest lists, and check each against it."""

import hashlib
from pathlib import Path

import obstore

from presmoke.cloud.manifest import MANIFEST_NAME, Manifest, StoredFile, decode_manifest
from presmoke.cloud.progress import OnProgress, Progress
from presmoke.cloud.transfer.store import Store
from presmoke.cloud.transfer.tally import TransferCounter, for_each
from presmoke.cloud.url import path_of
from presmoke.util.errors import PresmokeError

_FILES_AT_ONCE = 8
_CHUNK_SIZE = 2**18
_MANIFEST_LIMIT = 2**28
_REMEDY = "upload the run again"


async def receive(store: Store, directory: Path, report: OnProgress) -> None:
    manifest = await _fetch_manifest(store, report)
    tally = TransferCounter([file.size for file in manifest.files], report)
    await for_each(
        manifest.files, lambda file: _fetch(store, file, directory, tally), _FILES_AT_ONCE
    )


async def _fetch_manifest(store: Store, report: OnProgress) -> Manifest:
    try:
        answer = await obstore.get_async(store, MANIFEST_NAME)
    except FileNotFoundError:
        raise PresmokeError(await _why_no_manifest(store)) from None
    data = bytearray()
    async for chunk in answer.stream(_CHUNK_SIZE):
        data += chunk
        if len(data) > _MANIFEST_LIMIT:
            raise PresmokeError(f"{MANIFEST_NAME} is larger than {_MANIFEST_LIMIT // 2**20} MiB")
        report(Progress())
    manifest = decode_manifest(bytes(data))
    if not manifest.complete:
        raise PresmokeError(f"the upload is partial: it stopped while replacing another; {_REMEDY}")
    return manifest


async def _why_no_manifest(store: Store) -> str:
    try:
        listing = await obstore.list_with_delimiter_async(store)
    except (FileNotFoundError, obstore.exceptions.BaseError):
        return f"there is no {MANIFEST_NAME}: the upload is partial, or no run is stored there"
    directories = listing["common_prefixes"]
    if not listing["objects"] and not directories:
        return "no run is stored there"
    partial = f"the upload is partial: there are files but no {MANIFEST_NAME}; {_REMEDY}"
    if listing["objects"]:
        return partial
    return f"{partial}, or if this URL holds several runs, add the name of one ({directories[-1]})"


async def _fetch(store: Store, file: StoredFile, directory: Path, tally: TransferCounter) -> None:
    try:
        answer = await obstore.get_async(store, file.path)
    except FileNotFoundError:
        raise PresmokeError(f"the upload is partial: {file.path} is missing; {_REMEDY}") from None
    target = directory / path_of(file.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with target.open("xb") as output:
        async for chunk in answer.stream(_CHUNK_SIZE):
            digest.update(chunk)
            tally.add(size=output.write(chunk))
            if output.tell() > file.size:
                break
        if (output.tell(), digest.hexdigest()) != (file.size, file.sha256):
            raise PresmokeError(f"{file.path} does not match its checksum; {_REMEDY}")
    tally.add(files=1)
