"""Read files as people save them, and write files that are never seen half done."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from presmoke.util.errors import PresmokeError


def read_text(path: Path, *, limit: int) -> str:
    """The text of a file of at most `limit` bytes, in UTF-8 or UTF-16, with plain line ends."""
    try:
        if path.exists() and not path.is_file():
            raise PresmokeError(f"{path}: not a regular file")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise PresmokeError(f"{path}: larger than the limit of {limit // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PresmokeError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is complete."""
    directory, name = os.path.split(path)
    draft = os.path.join(directory, f".{os.getpid()}.{name[:200]}")
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def name_for(text: str) -> str:
    """A short file name that stands for any text."""
    import hashlib  # Keepers load this module.

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def try_lock(descriptor: int, how: int = fcntl.LOCK_EX, may_wait: bool = False) -> bool:
    """Take an flock, unless another holds it. A file system without locks refuses nobody."""
    try:
        fcntl.flock(descriptor, how if may_wait else how | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def is_locked(path: Path) -> bool:
    """Whether a process holds an exclusive flock on the file."""
    with suppress(OSError), path.open("rb") as file:
        return not try_lock(file.fileno(), fcntl.LOCK_SH)
    return False


def new_directory(parent: Path, name: str) -> Path:
    """Make a directory that did not exist. If the name is taken, it gets `-2`, `-3` and so on."""
    parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        path = parent / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


def hide_from_git(directory: Path) -> None:
    """Make a directory of ours that `git status` does not show. The checkout may be read-only."""
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        with (directory / ".gitignore").open("x") as file:
            file.write("*\n")


def remove_tree(path: Path) -> None:
    """Remove whatever `path` is. Symlinks are removed, never followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Operator packages install their directories read-only.
        path.chmod(0o700)
        for parent, directories, _ in os.walk(path):
            for below in (Path(parent, name) for name in directories):
                if not below.is_symlink():
                    below.chmod(0o700)
        shutil.rmtree(path)
