"""Store a run's files, and then the manifest that vouches for them."""

import hashlib
import math
import mimetypes
import os
from collections.abc import AsyncIterator
from itertools import groupby
from pathlib import Path
from typing import IO

import obstore
from obstore.store import LocalStore

from presmoke.cloud.manifest import (
    FORMAT,
    MANIFEST_NAME,
    Manifest,
    StoredFile,
    encode_manifest,
    tags_of,
)
from presmoke.cloud.progress import OnProgress
from presmoke.cloud.transfer.store import Store
from presmoke.cloud.transfer.tally import TransferCounter, for_each
from presmoke.cloud.url import key_of

_STAYS_BEHIND = (".state", ".build", MANIFEST_NAME)

_PART_SIZE = 5 * 2**20  # the least that S3 takes
_MAX_PARTS = 9000  # of the 10,000 that it takes
_PARTS_AT_ONCE = 3

_PLAIN_TEXT = (".log", ".txt", ".md", ".tsv", ".jsonl", ".prom")


async def send(store: Store, directory: Path, report: OnProgress) -> None:
    sizes, left_out = _list_files(directory)
    tags, tally = tags_of(directory), TransferCounter(list(sizes.values()), report)
    stored: list[StoredFile] = []

    async def send_file(path: str) -> None:
        with open(directory / path, "rb", opener=_open_no_link) as source:
            stored.append(await _put_file(store, key_of(path), source, sizes[path], tally))

    if await _has_manifest(store):
        await _put(store, MANIFEST_NAME, encode_manifest(Manifest(FORMAT, False, tags, ())))
    for at_once, paths in groupby(
        sorted(sizes, key=sizes.__getitem__), lambda p: _at_once(sizes[p])
    ):
        await for_each(paths, send_file, at_once)
    stored.sort(key=lambda file: file.path)
    manifest = Manifest(FORMAT, True, tags, tuple(stored), tuple(sorted(map(key_of, left_out))))
    await _put(store, MANIFEST_NAME, encode_manifest(manifest))


def _at_once(size: int) -> int:
    """At most 15 MiB are under way, so on a slow link some request ends before the timeout."""
    return 16 if size <= 2**19 else 3 if size <= _PART_SIZE else 1


def _list_files(directory: Path) -> tuple[dict[str, int], list[str]]:
    """The sizes of the run's regular files, and the paths of links, pipes and sockets."""
    sizes, left_out, pending = {}, [], [""]
    while pending:
        parent = pending.pop()
        for entry in os.scandir(directory / parent):
            if (path := os.path.join(parent, entry.name)) in _STAYS_BEHIND:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
            elif entry.is_file(follow_symlinks=False):
                sizes[path] = entry.stat(follow_symlinks=False).st_size
            else:
                left_out.append(path)
    return sizes, left_out


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


async def _has_manifest(store: Store) -> bool:
    try:
        await obstore.head_async(store, MANIFEST_NAME)
    except (FileNotFoundError, obstore.exceptions.BaseError):
        return False  # CI often may write but not read; a real fault shows at the first file
    return True


async def _put_file(
    store: Store, key: str, source: IO[bytes], size: int, tally: TransferCounter
) -> StoredFile:
    """Send the first `size` bytes of a file, and hash the very bytes that were sent."""
    digest = hashlib.sha256()
    part_size = max(_PART_SIZE, math.ceil(size / _MAX_PARTS))

    def next_part() -> bytes:
        part = source.read(min(part_size, size - source.tell()))
        digest.update(part)
        return part

    async def parts() -> AsyncIterator[bytes]:
        while part := next_part():
            yield part
            tally.add(size=len(part))

    if size > part_size:
        await _put(store, key, parts(), part_size)
        tally.add(files=1)
    else:
        await _put(store, key, next_part())
        tally.add(files=1, size=source.tell())
    return StoredFile(key, source.tell(), digest.hexdigest())


async def _put(
    store: Store, key: str, content: bytes | AsyncIterator[bytes], part_size: int = _PART_SIZE
) -> None:
    await obstore.put_async(
        store,
        key,
        content,
        attributes=None if isinstance(store, LocalStore) else {"Content-Type": _content_type(key)},
        chunk_size=part_size,
        max_concurrency=_PARTS_AT_ONCE,
    )


def _content_type(key: str) -> str:
    """So that a browser shows a report or a log straight from the bucket."""
    if key.endswith(_PLAIN_TEXT):
        return "text/plain; charset=utf-8"
    return mimetypes.types_map.get(os.path.splitext(key)[1], "application/octet-stream")
