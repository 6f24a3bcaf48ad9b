"""Split files into chunks that are small enough to send. Paths are relative to a run directory."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePath

from msgspec import Struct

from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree

CHUNK_BYTES = 2**20


class Chunk(Struct, frozen=True):
    path: str
    mode: int
    """With the file's type, or 0 to remove the path. The data of a symlink is its target."""
    data: bytes = b""
    offset: int = 0


class ChunkReader:
    """Reads only what it has not read before."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lengths: dict[str, int] = {}
        self._versions: dict[tuple[str, str], tuple[int, int]] = {}

    def log(self, path: str, name: str) -> Iterator[Chunk]:
        """What was added to a log. It keeps its `name` when it is moved."""
        if (self._root / path).is_file():
            for chunk in self._content(path, path, self._lengths.get(name, 0)):
                self._lengths[name] = chunk.offset + len(chunk.data)
                yield chunk

    def forget_log(self, name: str) -> None:
        self._lengths.pop(name, None)

    def tree(self, path: str, target: str = "") -> Iterator[Chunk]:
        """Each directory comes before its entries. Symlinks are not followed.

        The chunks are for `target`, which defaults to the same path.
        """
        target = target or path
        try:
            status = (self._root / path).lstat()
            if stat.S_ISDIR(status.st_mode):
                names = sorted(os.listdir(self._root / path))
                if names:
                    yield Chunk(target, status.st_mode)
                for name in names:
                    yield from self.tree(f"{path}/{name}", f"{target}/{name}")
            elif stat.S_ISLNK(status.st_mode):
                yield Chunk(target, status.st_mode, os.fsencode(os.readlink(self._root / path)))
            elif stat.S_ISREG(status.st_mode):
                version = status.st_size, status.st_ctime_ns
                if self._versions.get((path, target)) != version:
                    self._versions[path, target] = version
                    yield from self._content(path, target, 0)
        except FileNotFoundError:
            pass  # A case may leave nothing, and its next attempt may remove what it left.

    def _content(self, path: str, target: str, offset: int) -> Iterator[Chunk]:
        with (self._root / path).open("rb") as file:
            status = os.fstat(file.fileno())
            if not status.st_size:
                yield Chunk(target, status.st_mode)
            for start in range(offset, status.st_size, CHUNK_BYTES):
                yield Chunk(
                    target, status.st_mode, os.pread(file.fileno(), CHUNK_BYTES, start), start
                )


def write_chunk(root: Path, chunk: Chunk) -> None:
    """What is in the way is replaced, so that nothing is ever written through a symlink."""
    relative = PurePath(chunk.path)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise PresmokeError(f"{chunk.path} is not inside the run directory")
    path = root / relative
    if stat.S_ISDIR(chunk.mode) and path.is_dir() and not path.is_symlink():
        return
    if chunk.offset == 0:
        remove_tree(path)
    if not chunk.mode:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(chunk.mode):
        path.mkdir()
    elif stat.S_ISLNK(chunk.mode):
        path.symlink_to(os.fsdecode(chunk.data))
    else:
        flags, permissions = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, chunk.mode & 0o777 | 0o600
        with open(os.open(path, flags, permissions), "wb") as file:
            file.seek(chunk.offset)
            file.write(chunk.data)
