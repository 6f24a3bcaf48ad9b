"""Keep the bulk of a job's data on disk until it is written out, so that memory stays small."""

import os
import pickle
from pathlib import Path
from typing import Generic, TypeVar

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
    """A private directory, in which each process appends to a file of its own."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def store(self, value: T) -> Spooled[T]:
        """Tuples, lists and dicts are several times faster than instances of classes."""
        path = f"{self._directory}/{os.getpid()}"
        with open(path, "ab") as file:
            return Spooled(path, file.tell(), file.write(pickle.dumps(value, protocol=5)))
