"""Keep the bulk of a job's data on disk until it is written out, so that memory stays small."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class Spooled(Struct, Generic[T], frozen=True, gc=False):
    path: str
    offset: int
    size: int

    def load(self) -> T:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            value: T = pickle.loads(os.pread(descriptor, self.size, self.offset))
        finally:
            os.close(descriptor)
        return value


class Spool:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def store(self, value: T) -> Spooled[T]:
        """Tuples, lists and dicts are several times faster than instances of classes."""
        file = self._file
        return Spooled(file.name, file.tell(), file.write(pickle.dumps(value, protocol=5)))


@contextmanager
def spooling(directory: Path) -> Iterator[Spool]:
    """Each process appends to its own file in this private directory. Load after the block."""
    with open(f"{directory}/{os.getpid()}", "ab", buffering=2**18) as file:
        yield Spool(file)
