"""Store a run's files, and then the manifest that vouches for them."""

import hashlib
import math
import mimetypes
import os
from collections.abc import AsyncIterator
from typing import IO

import obstore
from msgspec import Struct
from obstore.store import LocalStore

from presmoke.cloud.manifest import FORMAT, MANIFEST_NAME, Manifest, StoredFile, encode_manifest
from presmoke.cloud.progress import OnProgress
from presmoke.cloud.transfer.store import Store
from presmoke.cloud.transfer.tally import Tally, for_each
from presmoke.cloud.url import key_of

_STAYS_BEHIND = (".state", ".build", MANIFEST_NAME)

_PART_SIZE = 5 * 2**20  # the least that S3 takes
_MAX_PARTS = 9000  # of the 10,000 that it takes
_PARTS_AT_ONCE = 3
# Files up to each size, and how many go at once. At most 15 MiB are ever under way, so on a slow
# link some request still ends before the supervisor gives up.
_LANES = ((2**19, 16), (_PART_SIZE, 3), (math.inf, 1))

_PLAIN_TEXT = (".log", ".txt", ".md", ".tsv", ".jsonl", ".prom")


class _LocalFile(Struct, frozen=True):
    path: str  # relative to the run
    size: int


async def send(
    store: Store, directory: str, tags: dict[str, str | None], report: OnProgress
) -> None:
    files, left_out = _survey(directory)
    tally = Tally([file.size for file in files], report)
    stored: list[StoredFile] = []

    async def send_file(file: _LocalFile) -> None:
        with open(os.path.join(directory, file.path), "rb", opener=_open_no_link) as source:
            stored.append(await _put_file(store, file, source, tally))

    if await _has_manifest(store):
        await _put(store, MANIFEST_NAME, encode_manifest(Manifest(FORMAT, False, tags, ())))
    smaller: float = -1
    for size, lanes in _LANES:
        await for_each([file for file in files if smaller < file.size <= size], send_file, lanes)
        smaller = size
    stored.sort(key=lambda file: file.path)
    manifest = Manifest(FORMAT, True, tags, tuple(stored), tuple(sorted(map(key_of, left_out))))
    await _put(store, MANIFEST_NAME, encode_manifest(manifest))


def _survey(directory: str) -> tuple[list[_LocalFile], list[str]]:
    """The run's regular files, and the paths of what is neither that nor a directory."""
    files, left_out, pending = [], [], [""]
    while pending:
        parent = pending.pop()
        with os.scandir(os.path.join(directory, parent)) as entries:
            for entry in entries:
                path = os.path.join(parent, entry.name)
                if path in _STAYS_BEHIND:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(path)
                elif entry.is_file(follow_symlinks=False):
                    files.append(_LocalFile(path, entry.stat(follow_symlinks=False).st_size))
                else:
                    left_out.append(path)
    return files, left_out


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


async def _has_manifest(store: Store) -> bool:
    try:
        await obstore.head_async(store, MANIFEST_NAME)
    except (FileNotFoundError, obstore.exceptions.BaseError):
        return False  # CI often may write but not read; a real fault shows at the first file
    return True


async def _put_file(store: Store, file: _LocalFile, source: IO[bytes], tally: Tally) -> StoredFile:
    """Send a file as long as it was in the survey, and sum up the very bytes that were sent."""
    key = key_of(file.path)
    digest = hashlib.sha256()
    part_size = max(_PART_SIZE, math.ceil(file.size / _MAX_PARTS))

    def next_part() -> bytes:
        part = source.read(min(part_size, file.size - source.tell()))
        digest.update(part)
        return part

    async def parts() -> AsyncIterator[bytes]:
        while part := next_part():
            yield part
            tally.add(size=len(part))

    if file.size > part_size:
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
