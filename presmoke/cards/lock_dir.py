"""The directory of lock files that all users and checkouts of a host share.

Its files are never unlinked, and a lock is released only by closing it: `LOCK_UN` would also
unlock the copies that keepers hold. A cleaner of /tmp may still remove the directory, so it is
made again whenever it is missing.
"""

import errno
import fcntl
import hashlib
import os
import pwd
import socket
import stat
import time
from contextlib import suppress
from pathlib import Path

from presmoke.keeper.orphans import RECORDS_OFFSET
from presmoke.util.errors import PresmokeError

_SAFELY = os.O_NOFOLLOW | os.O_NONBLOCK
MAX_NOTE_BYTES = RECORDS_OFFSET


class LockDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._identity = b""
        """Names the directory, also after it was removed and made again."""

    def open(self, name: str) -> int:
        """A descriptor of the shared file `name`, which is made usable for all if it is new."""
        if not self._identity:
            self._prepare()
        path = f"{self.path}/{name}"
        try:
            try:
                descriptor = self._open_or_create(path)
            except FileNotFoundError:
                self._prepare()
                descriptor = self._open_or_create(path)
            except PermissionError:
                time.sleep(0.1)  # Its maker may be between creating it and opening it up.
                descriptor = self._open_or_create(path)
        except OSError as error:
            cause = "is a symlink, which is not followed" if error.errno == errno.ELOOP else ""
            raise self._unusable(self.path / name, cause or str(error.strerror)) from None
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            os.close(descriptor)
            raise self._unusable(self.path / name, "is not a plain file of its own")
        return descriptor

    def try_lock(self, name: str) -> int | None:
        """A descriptor that holds the lock, or None while someone else does."""
        descriptor = self.open(name)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise self._unusable(self.path / name, str(error.strerror)) from None
        return descriptor

    def try_claim(self, name: str) -> list[int] | None:
        """Descriptors that hold the lock `name` in the kernel, or None while someone else does.

        It is the address of an abstract socket, which nobody can unlink. Only processes of this
        network namespace see it, so it backs up `try_lock` and cannot replace it.
        """
        address = "\0presmoke-" + hashlib.sha256(self._identity + name.encode()).hexdigest()
        try:
            with socket.socket(socket.AF_UNIX) as claim:
                claim.bind(address)
                return [claim.detach()]
        except OSError as error:
            return None if error.errno == errno.EADDRINUSE else []

    def write(self, name: str, line: str) -> None:
        """Replace the first line of the file `name`. A new file is never seen empty."""
        is_new = not os.path.lexists(self.path / name)
        draft = f".{os.urandom(8).hex()}.{name}" if is_new else name
        descriptor = self.open(draft)
        try:
            write_note(descriptor, line)
            if is_new:
                os.replace(self.path / draft, self.path / name)
        except OSError as error:
            if is_new:
                (self.path / draft).unlink(missing_ok=True)
            raise PresmokeError(f"cannot write {self.path / name}: {error.strerror}") from None
        finally:
            os.close(descriptor)

    def read(self, name: str) -> str:
        """The first line of the file `name`, or nothing if it cannot be read."""
        try:
            descriptor = os.open(f"{self.path}/{name}", os.O_RDONLY | _SAFELY)
        except OSError:
            return ""
        try:
            return read_note(descriptor)
        finally:
            os.close(descriptor)

    def _prepare(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.mkdir()
                self.path.chmod(0o1777)
            in_public_place = self.path.parent.stat().st_mode & stat.S_IWOTH
            identity = f"{self.path.stat().st_dev}:{self.path.resolve()}/"
        except OSError as error:
            raise self._unusable(self.path, str(error.strerror)) from None
        if self.path.is_symlink() and in_public_place:
            raise self._unusable(self.path, "is a symlink that anyone could have planted")
        self._identity = os.fsencode(identity)

    @staticmethod
    def _open_or_create(path: str) -> int:
        # In a sticky directory, O_CREAT is refused on another user's file even when it exists.
        while True:
            try:
                return os.open(path, os.O_RDWR | _SAFELY)
            except PermissionError:
                return os.open(path, os.O_RDONLY | _SAFELY)  # Enough for flock.
            except FileNotFoundError:
                with suppress(FileExistsError):
                    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | _SAFELY)
                    os.fchmod(descriptor, 0o666)
                    return descriptor

    @staticmethod
    def _unusable(path: Path, cause: str) -> PresmokeError:
        return PresmokeError(
            f"cannot use the card lock {path}: {cause}. All users of this host must be able to "
            "open the same lock files (mode 666, in a directory of mode 1777); see --card-lock-dir"
        )


def read_note(descriptor: int) -> str:
    try:
        data = os.pread(descriptor, MAX_NOTE_BYTES, 0)
    except OSError:
        return ""
    return data.rstrip(b"\0").decode("utf-8-sig", "replace").lstrip().partition("\n")[0]


def write_note(descriptor: int, text: str) -> None:
    """Replace the first line in one write, so that a reader never finds the file empty."""
    line = text.replace("\n", " ").encode(errors="replace")[: MAX_NOTE_BYTES - 1]
    os.pwrite(descriptor, line + b"\n", 0)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"
