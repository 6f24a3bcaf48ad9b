"""Keep what one attempt wrote in the checkout from the next attempt, run and matrix value.

A file that a stage made is moved away before the next attempt. One that was there before a stage
overwrote it is the user's, and stays: an attempt fails if verify reads it without a new write.
"""

import asyncio
import math
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from presmoke.host.file_listing import Listing, TooManyFiles, changes, list_files
from presmoke.host.output_ledger import Ledger, Ledgers, Writer
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import StageFinished
from presmoke.model.layout import RUNNING_DIR
from presmoke.model.locations import Extent, Location, output_locations, shared_paths
from presmoke.util import git
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree

QUICK_FILES = 100
"""Up to so many are listed in the event loop, where a thread would cost more than it saves."""


class _Watch(Struct):
    """One location during one attempt."""

    location: Location
    path: bytes
    name: str
    """The path from the project root, which holds in a checkout that has moved."""
    seen: Listing = {}
    number: int = 0
    is_shared: bool = False
    """Another attempt was under way here during this one."""
    is_written: bool = False
    of_build: set[bytes] = set()
    changed_build: bool = False
    old_outputs: set[bytes] = set()
    """What earlier run stages wrote, and this attempt has not written again."""


class CaseOutputs:
    """Call `begin` for each attempt, then `before_stage` and `after_stage`, and `end`."""

    def __init__(self, cases: Sequence[Case], root: Path, own_dir: Path) -> None:
        self._root = root
        self._locations = output_locations(cases)
        self._ledgers = Ledgers(own_dir)
        self._is_writable = os.access(own_dir, os.W_OK)
        trees = (each for found in self._locations.values() for each in found)
        self._others = {self._path(each.path) for each in trees if each.extent is not Extent.FILE}
        self._needed = {CaseKey(other, case.mode).label for case in cases for other in case.needs}
        self._watches: dict[CaseKey, list[_Watch]] = {}

    def written_before(self) -> tuple[str, ...]:
        """The shared locations that the latest run wrote to."""
        shared = sorted(shared_paths(self._locations))
        return tuple(path for path in shared if self._ledgers.read(self._name(path)).was_written)

    def open(self, run_dir: Path, run_id: str) -> Path:
        """Returns the file that must be removed once no stage is left, however the run ends."""
        self._run_id = run_id
        self._others.add(os.fsencode(run_dir))
        if not self._is_writable:
            self._ledgers = Ledgers(run_dir / RUNNING_DIR)
        self._ledgers.open_session()
        return self._ledgers.session_lock

    def close(self) -> None:
        self._ledgers.close_session(all_ended=not self._watches)

    async def begin(self, case: Case, is_fresh: bool) -> None:
        """Clear away earlier outputs. Unless `is_fresh`, what the case's build left stays."""
        watches = self._watches[case.key] = []
        for location in self._locations.get(case.key, ()):
            watch = _Watch(location, self._path(location.path), self._name(location.path))
            await _inline_or_in_thread(partial(self._begin, watch, case, is_fresh))
            watches.append(watch)

    def before_stage(self, case: Case, stage: Stage) -> None:
        """Set the atimes of old outputs back, so that a read by verify shows in them."""
        for watch in self._watches[case.key] if stage is Stage.VERIFY else ():
            for name in watch.old_outputs:
                with suppress(OSError):
                    entry = watch.seen[name]
                    os.utime(watch.path + name, ns=(0, entry.modified_ns), follow_symlinks=False)
                    changed_ns = os.lstat(watch.path + name).st_ctime_ns
                    watch.seen[name] = entry._replace(changed_ns=changed_ns)

    async def after_stage(self, case: Case, event: StageFinished) -> StageFinished:
        """The event, with what the attempt has done to the locations."""
        watches, writer = self._watches[case.key], Writer(self._run_id, case.label, event.stage)
        for watch in watches:
            await _inline_or_in_thread(partial(self._note_changes, watch, writer))
        if written := [watch for watch in watches if watch.is_written]:
            event = replace(
                event,
                written=tuple(watch.location.path for watch in written),
                collided=any(watch.is_shared for watch in written),
                changed_build=any(watch.changed_build for watch in written),
            )
        if event.stage is Stage.VERIFY and (stale := min(_read_outputs(watches), default=None)):
            name = os.path.relpath(stale.decode(errors="replace"), self._root)
            hint = f"An earlier run stage wrote {name}. If it is an input now, `touch` it."
            event = replace(event, stale_output=name, hints=(*event.hints, hint))
        return event

    async def end(self, key: CaseKey) -> None:
        for watch in self._watches.pop(key, ()):
            await _inline_or_in_thread(partial(self._end, watch))

    def _begin(self, watch: _Watch, case: Case, is_fresh: bool, is_quick: bool) -> None:
        with self._ledgers.changing(watch.name, may_wait=not is_quick) as ledger:
            watch.seen = self._list(watch, is_quick)
            self._take_over_killed(ledger, watch.seen)
            watch.is_shared = bool(ledger.under_way)
            if not watch.is_shared:
                ledger.forget_edited(watch.seen)
            stale = [
                name for name in ledger.outputs if self._is_stale(ledger, name, case, is_fresh)
            ]
            if watch.is_shared:  # Nothing can be moved from under the other, so this one waits.
                watch.is_written = bool(stale or changes(ledger.before, watch.seen))
            elif stale and is_quick:
                raise BlockingIOError
            else:
                if stale:
                    self._move_away(watch, ledger, stale)
                    watch.seen = self._list(watch, is_quick)
                ledger.before = watch.seen
            for name, output in ledger.outputs.items():
                if name in watch.seen and not watch.seen[name].is_directory:
                    if output.writer.stage is Stage.RUN:
                        watch.old_outputs.add(name)
                    elif output.writer.is_build and not is_fresh:
                        watch.of_build.add(name)
            ledger.was_written &= ledger.latest.run_id == self._run_id
            ledger.latest = Writer(self._run_id, case.label)
            watch.number = ledger.begun = ledger.begun + 1
            session = self._ledgers.session
            ledger.under_way[session] = ledger.under_way.get(session, 0) + 1

    def _take_over_killed(self, ledger: Ledger, now: Listing) -> None:
        """Put down to a killed session what changed until its last stage had ended."""
        for session in [each for each in ledger.under_way if not self._ledgers.is_alive(each)]:
            del ledger.under_way[session]
            end = self._ledgers.end_of(session)
            late = {name for name, e in now.items() if e.changed_ns > (end or math.inf)}
            then = {n: entry for n, entry in now.items() if entry.is_directory or n not in late}
            ledger.note(ledger.before, then, ledger.latest, is_sure=end is not None)

    def _is_stale(self, ledger: Ledger, name: bytes, case: Case, is_fresh: bool) -> bool:
        output = ledger.outputs[name]
        writer = output.writer
        if not output.is_ours or writer.run_id != self._run_id:
            return output.is_ours
        if writer.case == case.label:
            return is_fresh or not writer.is_build
        return writer.case not in self._needed  # Its dependents have yet to read it.

    def _move_away(self, watch: _Watch, ledger: Ledger, stale: Iterable[bytes]) -> None:
        """Move stale files to where they stay for one run, in case a person made one."""
        kept_in = os.fsencode(f"{self._ledgers.path_of(watch.name)}.removed/files")
        tracked: set[bytes] = set()
        if ledger.latest.run_id != self._run_id:
            remove_tree(Path(os.fsdecode(kept_in)))
            tracked = _tracked(watch)
        for name in sorted(stale, reverse=True):
            path, is_directory = watch.path + name, watch.seen[name].is_directory
            if path in tracked:
                ledger.outputs[name].is_ours = False
            elif is_directory:
                with suppress(OSError):  # It holds something that stays.
                    os.rmdir(path)
                    del ledger.outputs[name]
            else:
                if name.rpartition(b"/")[0] in ledger.outputs:
                    os.chmod(os.path.dirname(path), 0o755)  # Packages install read-only.
                _move(path, kept_in + name)
                del ledger.outputs[name]

    def _note_changes(self, watch: _Watch, writer: Writer, is_quick: bool) -> None:
        now = self._list(watch, is_quick)
        if changed := changes(watch.seen, now):
            with self._ledgers.changing(watch.name, may_wait=not is_quick) as ledger:
                ledger.note(watch.seen, now, writer)
                ledger.was_written, ledger.before = True, now
                watch.is_shared |= ledger.begun != watch.number
            watch.is_written = True
            watch.old_outputs.difference_update(changed)
            if writer.is_build:
                watch.of_build.update(n for n in changed if n in now and not now[n].is_directory)
            else:
                watch.changed_build |= not watch.of_build.isdisjoint(changed)
        watch.seen = now

    def _end(self, watch: _Watch, is_quick: bool) -> None:
        with self._ledgers.changing(watch.name, may_wait=not is_quick) as ledger:
            session = self._ledgers.session
            if left := ledger.under_way.pop(session, 1) - 1:
                ledger.under_way[session] = left
            if not ledger.under_way:
                ledger.before = {}

    def _list(self, watch: _Watch, is_quick: bool) -> Listing:
        limit = QUICK_FILES if is_quick else math.inf
        return list_files(watch.path, watch.location.extent, self._others, limit)

    def _path(self, path: str) -> bytes:
        return os.fsencode(os.path.join(self._root, path))

    def _name(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")


async def _inline_or_in_thread(work: Callable[[bool], None]) -> None:
    """Do the work in the event loop if that takes no time, and else in a thread."""
    try:
        work(True)
    except (TooManyFiles, BlockingIOError):
        await asyncio.to_thread(work, False)


def _read_outputs(watches: Iterable[_Watch]) -> Iterable[bytes]:
    """The old outputs that were read. Without atimes, each counts as read."""
    for path in (watch.path + name for watch in watches for name in watch.old_outputs):
        with suppress(OSError):
            if os.lstat(path).st_atime_ns or os.statvfs(path).f_flag & os.ST_NOATIME:
                yield path


def _tracked(watch: _Watch) -> set[bytes]:
    """The files that git tracks here. The user may have committed what a stage once made."""
    directory, name = os.path.split(os.fsdecode(watch.path))
    if watch.location.extent is not Extent.FILE:
        directory, name = os.fsdecode(watch.path), "."
    try:
        listed = git.run(Path(directory), "--literal-pathspecs", "ls-files", "-z", "--", name)
    except PresmokeError:
        return set()
    return {os.fsencode(f"{directory}/{each}") for each in listed.split("\0")}


def _move(source: bytes, target: bytes) -> None:
    """Move a file, and drop what an earlier attempt left at the target or in its way."""
    destination = Path(os.fsdecode(target))
    for parent in destination.parents:
        if os.path.lexists(parent):
            if parent.is_symlink() or not parent.is_dir():
                parent.unlink()
            break
    destination.parent.mkdir(parents=True, exist_ok=True)
    remove_tree(destination)
    shutil.move(os.fsdecode(source), destination)
