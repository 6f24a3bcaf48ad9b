"""Write a command's output to its logs, up to a limit and with its secrets masked."""

import os

from presmoke.keeper.protocol import Job
from presmoke.keeper.secrets import Masker, Secrets, mask

TAIL_BYTES = 2**18


class Logs:
    """Past the limit, only the end is kept, and is written after a marked cut.

    A write that fails is remembered, not raised: the command must still be seen to its end.
    """

    def __init__(self, job: Job, secrets: Secrets) -> None:
        self._secrets = secrets
        self._masker = Masker(secrets)
        self._margin = max(map(len, secrets), default=0)
        """The tail may begin in the middle of a secret, so this much more is kept and dropped."""
        self._room = job.log_limit
        self._limit = job.log_limit
        self._tail = bytearray()
        self._dropped = 0
        self._files: dict[str, int] = {}
        self._ends_a_line = True
        self.captured = bytearray()
        self.error: str | None = None
        for path, title in job.logs:
            try:
                self._files[path] = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            except OSError as error:
                self.error = f"{path}: {error.strerror}"
            else:
                is_new = not _size_of(self._files[path])
                opening = os.fsencode(title + job.opening if is_new else job.opening)
                self._write_to(path, mask(opening, secrets))
        self._start = self._size()

    def write(self, data: bytes) -> None:
        if self._room:
            head, data = data[: self._room], data[self._room :]
            self._room -= len(head)
            self._write(self._masker.feed(head))
        # What is dropped needs no mask, so the tail gets its own only at the end.
        self._tail += data
        if (excess := len(self._tail) - TAIL_BYTES - self._margin) > 0:
            self._dropped += excess
            del self._tail[:excess]

    def close(self, closing: str) -> tuple[int, int]:
        """Returns where the command's own output begins and ends in the first log."""
        if self._dropped:
            dropped = self._dropped + self._margin + self._masker.held_bytes
            cut = f"\n[CUT] {dropped} bytes left out: a stage may log {self._limit} bytes\n"
            self._write(cut.encode() + mask(bytes(self._tail), self._secrets)[self._margin :])
        else:
            self._write(self._masker.feed(bytes(self._tail), is_last=True))
        end = self._size()
        if self._files:
            closing = closing if self._ends_a_line else "\n" + closing
            self._write(mask(os.fsencode(closing), self._secrets))
        for descriptor in self._files.values():
            os.close(descriptor)
        return self._start, end

    def _size(self) -> int:
        return next(map(_size_of, self._files.values()), 0)

    def _write(self, data: bytes) -> None:
        if data:
            self._ends_a_line = data.endswith(b"\n")
            for path in self._files:
                self._write_to(path, data)
            if not self._files:
                self.captured += data

    def _write_to(self, path: str, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._files[path], data) :]
        except OSError as error:
            self.error = f"{path}: {error.strerror}"


def _size_of(descriptor: int) -> int:
    """Building the result of `fstat` would cost a short stage 1.5% of its time."""
    try:
        return os.lseek(descriptor, 0, os.SEEK_END)
    except OSError:  # A pipe or a terminal.
        return 0
