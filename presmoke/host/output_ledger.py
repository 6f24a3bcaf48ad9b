"""Remember, from run to run, which files of the checkout a stage wrote.

Each output location has one ledger file. Hosts that share a checkout share those, under a lock.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from presmoke.host.file_listing import Listing, changes
from presmoke.model.case import Stage
from presmoke.model.locations import SOURCE_SUFFIXES
from presmoke.util.errors import PresmokeError
from presmoke.util.files import is_locked, name_for, try_lock

FORMAT = 1
_SOURCE_SUFFIXES = tuple(map(os.fsencode, SOURCE_SUFFIXES))


class Writer(Struct, frozen=True, array_like=True):
    run_id: str = ""
    case: str = ""
    stage: Stage = Stage.RUN

    @property
    def is_build(self) -> bool:
        return self.stage in (Stage.CLEAN, Stage.BUILD)


class WrittenFile(Struct, array_like=True):
    writer: Writer
    content: tuple[int, int]
    """The file's mtime and size. If they differ later, someone else has edited it."""
    is_ours: bool
    """A stage made the file, and did not merely overwrite it."""


class Ledger(Struct):
    format: int = FORMAT
    outputs: dict[bytes, WrittenFile] = {}
    was_written: bool = False
    """Whether the latest run that used the location wrote to it."""
    begun: int = 0
    """How many attempts have ever begun here."""
    under_way: dict[str, int] = {}
    """How many attempts have not ended, by session."""
    latest: Writer = Writer()
    before: Listing = {}
    """The location's files when the attempts under way began, in case those are killed."""

    def note(self, before: Listing, after: Listing, writer: Writer, is_sure: bool = True) -> None:
        """Put what differs down to the writer. Unless `is_sure`, none of it becomes ours."""
        for name in changes(before, after):
            known, entry = self.outputs.pop(name, None), after.get(name)
            is_new = name not in before
            # A source is a stage's only in a directory that a stage made.
            parent = self.outputs.get(name.rpartition(b"/")[0])
            if entry is None or (name.endswith(_SOURCE_SUFFIXES) and not (known or parent)):
                continue
            is_ours = known.is_ours if known else is_new and is_sure
            if is_ours or not entry.is_directory:
                by = known.writer if known and entry.is_directory else writer
                self.outputs[name] = WrittenFile(by, (entry.modified_ns, entry.size), is_ours)

    def forget_edited(self, listing: Listing) -> None:
        self.outputs = {
            name: output
            for name, output in self.outputs.items()
            if (entry := listing.get(name)) and output.content == (entry.modified_ns, entry.size)
        }


class Ledgers:
    """The ledgers of a checkout, and this process's session among those that use them."""

    def __init__(self, parent: Path) -> None:
        self.directory = parent / "outputs"
        self.sessions_dir = self.directory / "sessions"
        self.session = os.urandom(8).hex()
        self.session_lock = self.sessions_dir / self.session / "lock"
        """Have it removed when the last stage has ended, even after a kill: that dates the end."""
        self._descriptor: int | None = None

    def open_session(self) -> None:
        self.session_lock.parent.mkdir(parents=True)
        self._descriptor = os.open(self.session_lock, os.O_RDWR | os.O_CREAT, 0o666)
        try_lock(self._descriptor, may_wait=True)

    def close_session(self, all_ended: bool) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            with suppress(OSError):
                self.session_lock.unlink()
                if all_ended:
                    self.session_lock.parent.rmdir()

    def is_alive(self, session: str) -> bool:
        return session == self.session or is_locked(self.sessions_dir / session / "lock")

    def end_of(self, session: str) -> int | None:
        """When the last stage of a killed session ended, in ns. None if its keepers died too."""
        directory = self.sessions_dir / session
        with suppress(OSError):
            return None if os.listdir(directory) else directory.stat().st_mtime_ns
        return None

    def path_of(self, name: str) -> str:
        return f"{self.directory}/{name_for(name)}"

    def read(self, name: str) -> Ledger:
        try:
            return _decode(Path(self.path_of(name)).read_bytes(), self.path_of(name))
        except OSError:
            return Ledger()

    @contextmanager
    def changing(self, name: str, may_wait: bool) -> Iterator[Ledger]:
        """Raises BlockingIOError if another has it open, unless `may_wait`."""
        path = self.path_of(name)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            if not try_lock(file.fileno(), may_wait=may_wait):
                raise BlockingIOError(f"{path} is in use")
            old = file.readall()
            ledger = _decode(old, path)
            yield ledger
            new = msgspec.msgpack.encode(ledger)
            os.pwrite(file.fileno(), len(new).to_bytes(8, "big") + new, 0)


def _decode(data: bytes, path: str) -> Ledger:
    """The length comes first, so that one write replaces a longer ledger."""
    try:
        ledger = msgspec.msgpack.decode(data[8 : 8 + int.from_bytes(data[:8], "big")], type=Ledger)
    except msgspec.DecodeError:
        return Ledger()
    if ledger.format > FORMAT:
        raise PresmokeError(f"{path}: format {ledger.format} needs a newer presmoke")
    return ledger
