"""The run lock, among processes of one run that may see the same checkout."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from presmoke.host.run_lock import run_lock
from presmoke.util.files import write_atomically


@contextmanager
def shared_run_lock(directory: Path, session: str) -> Iterator[None]:
    """Take the lock, unless this session has it: on this machine, or over NFS on another."""
    holder = Path(f"{directory}.session")
    if _content(holder) == session.encode():
        yield
        return
    with run_lock(directory):
        write_atomically(holder, session)
        try:
            yield
        finally:
            with suppress(OSError):
                holder.unlink()


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
