"""Keep a lock from its next user while a job that ran under it has outlived all its cleaners.

A keeper records each job in the lock files that it holds for it, and puts a mark in the job's
environment. Whoever takes the lock next, and finds a record that was never closed, looks for the
job's processes. Anyone may write a lock file, so a record can only make a run wait. A process is
signalled only on the evidence of the mark.
"""

import os
import signal
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from presmoke.keeper import tree
from presmoke.keeper.tree import Process

MARK_VARIABLE = "PRESMOKE_KEEPER"
RECORDS_OFFSET = 8192
"""A lock file begins with its holder's name. One that is shorter than this takes no records."""
MAX_RECORDS_BYTES = 2**24
KILL_PATIENCE_S = 1.0


class JobRecord:
    """The keeper's side. A record is the mark, then `begin`, `end` or the command's numbers."""

    def __init__(self, locks: Sequence[int]) -> None:
        self._files: list[int] = []
        for lock in locks:
            with suppress(OSError):
                if os.fstat(lock).st_size >= RECORDS_OFFSET:
                    # Keepers that share a card share the descriptor's position too.
                    self._files.append(os.open(f"/proc/self/fd/{lock}", os.O_WRONLY | os.O_APPEND))
        self._mark = f"{_scope(self._files[0])}-{_name_of(os.getpid())}" if self._files else ""

    def begin(self, environ: dict[str, str]) -> dict[str, str]:
        """Returns the job's environment, which keeps the marks of any jobs around it."""
        self._append("begin")
        return self.marked(environ)

    def marked(self, environ: dict[str, str]) -> dict[str, str]:
        if not self._mark:
            return environ
        return {**environ, MARK_VARIABLE: f"{environ.get(MARK_VARIABLE, '')} {self._mark}".strip()}

    def note_command(self, pid: int, pipe: int) -> None:
        """`pipe` is one that the job's processes inherit, and by which they can be known."""
        if self._files and (command := tree.read_process(pid)):
            self._append(f"{pid} {command.started} {os.fstat(pipe).st_ino}")

    def close(self, is_over: bool) -> None:
        if is_over:
            self._append("end")
        for file in self._files:
            os.close(file)

    def _append(self, text: str) -> None:
        for file in self._files:
            with suppress(OSError):
                os.write(file, f"{self._mark} {text}\n".encode())


class Orphans:
    """The side of a lock's next user."""

    def __init__(self) -> None:
        self.remaining: list[Process] = []
        """The orphans that are not provably a job's, or that could not be ended."""
        self._ended: dict[str, None] = {}

    def pop_ended(self) -> list[str]:
        ended, self._ended = self._ended, {}
        return list(ended)

    def clear(self, locks: Sequence[int]) -> bool:
        """End the orphans of the lock files that were just locked. Returns whether none is left."""
        if any(map(_is_alive, self.remaining)):
            return False
        self.remaining = []
        give_up = time.monotonic() + KILL_PATIENCE_S
        proven, suspects = _find(locks)
        while proven and time.monotonic() < give_up:
            tree.signal_all(filter(_is_alive, proven), signal.SIGKILL)
            self._ended.update(dict.fromkeys(map(str, proven)))
            time.sleep(0.02)
            proven, suspects = _find(locks)
        self.remaining = sorted(proven | suspects)
        if not self.remaining:
            for lock in locks:
                with suppress(OSError):
                    os.ftruncate(lock, RECORDS_OFFSET)
        return not self.remaining


def survivors(locks: Sequence[int]) -> list[Process]:
    """The processes that `Orphans.clear` would end or wait for. Nothing is signalled."""
    proven, suspects = _find(locks)
    return sorted(proven | suspects)


def _find(locks: Sequence[int]) -> tuple[set[Process], set[Process]]:
    """The processes that are provably of the unended jobs of these locks, and those that may be."""
    jobs = {mark: rest for lock in locks for mark, rest in _open_records(lock).items()}
    # A new file may stand in for one that a cleaner removed, with its records.
    is_new = any(os.fstat(lock).st_size == 0 for lock in locks)
    if not (jobs or is_new):
        return set(), set()
    scope = _scope(locks[0])
    commands = [
        tuple(map(int, words))
        for mark, words in jobs.items()
        if mark.startswith(scope) and len(words) == 3 and all(map(str.isdecimal, words))
    ]
    alive = [each for each in tree.all_processes() if not each.is_zombie]
    marked = [
        process
        for process in alive
        if any(is_new or mark in jobs for mark in _marks_of_dead_keepers(process, scope))
    ]
    proven = _with_relatives(marked, alive, {command[0] for command in commands})
    return proven, {each for command in commands for each in _suspects(alive, *command)}


def _open_records(lock: int) -> dict[str, list[str]]:
    """The words of the last record of each job that has not ended, by its mark."""
    size = min(os.fstat(lock).st_size - RECORDS_OFFSET, MAX_RECORDS_BYTES)
    text = os.pread(lock, size, RECORDS_OFFSET).decode(errors="replace") if size > 0 else ""
    last = {words[0]: words[1:] for words in map(str.split, text.splitlines()) if words}
    return {mark: words for mark, words in last.items() if words != ["end"]}


def _marks_of_dead_keepers(process: Process, scope: str) -> Iterator[str]:
    if process.state == "D":  # Reading its memory could block for as long as it does.
        return
    try:
        environ = b"\0" + Path(f"/proc/{process.pid}/environ").read_bytes()
    except OSError:
        return
    marks = environ.partition(f"\0{MARK_VARIABLE}=".encode())[2].partition(b"\0")[0]
    for mark in marks.decode(errors="replace").split():
        its_scope, _, keeper = mark.partition("-")
        pid = keeper.partition(".")[0]
        if its_scope == scope and pid.isdecimal() and _living_name(int(pid)) != keeper:
            yield mark


def _with_relatives(
    marked: Sequence[Process], alive: Sequence[Process], job_sessions: Collection[int]
) -> set[Process]:
    """Add the processes that have dropped their environment, but not their session or parent."""
    sessions = {p.session for p in marked if p.session == p.pid or p.session in job_sessions}
    found = {*marked, *(process for process in alive if process.session in sessions)}
    return {*found, *tree.below((process.pid for process in found), alive)}


def _suspects(alive: Sequence[Process], pid: int, started: int, pipe: int) -> Iterator[Process]:
    """A job's command, and the processes in a session that it leads or with the job's pipe."""
    is_reused = any(process.pid == pid and process.started != started for process in alive)
    for process in alive:
        is_in_session = pid in (process.pid, process.session) and not is_reused
        if process.started >= started and (is_in_session or _has_pipe(process, pipe)):
            yield process


def _has_pipe(process: Process, inode: int) -> bool:
    with suppress(OSError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(descriptor) == f"pipe:[{inode}]":
                    return True
    return False


def _is_alive(process: Process) -> bool:
    return _living_name(process.pid) == f"{process.pid}.{process.started}"


def _living_name(pid: int) -> str | None:
    process = tree.read_process(pid)
    return f"{pid}.{process.started}" if process and not process.is_zombie else None


_name_of = cache(_living_name)


def _scope(lock: int) -> str:
    """Names the lock's directory, and the boot and namespace in which pids keep their meaning."""
    directory = os.path.dirname(os.readlink(f"/proc/self/fd/{lock}"))
    return f"{zlib.crc32(os.fsencode(directory + _pid_space())):08x}"


@cache
def _pid_space() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot + os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
