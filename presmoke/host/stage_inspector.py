"""Add to a stage's event what the host can find out about why it failed."""

import asyncio
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.accel.backends import HARDWARE
from presmoke.cards.memory import CardMemory
from presmoke.host.stage_env import StageEnv, torch_cache
from presmoke.host.workspace import Workspace
from presmoke.keeper.protocol import Outcome
from presmoke.keeper.shared_memory import describe_kept
from presmoke.model.case import Stage
from presmoke.model.events import StageFinished, Warned
from presmoke.model.messages import Reply, RunStage
from presmoke.model.outcome import CodeGroup, Ending
from presmoke.util.cgroup import Cgroup

MAX_DUMPS = 32
# The others stop a process or are ignored, so 128 plus their number is an ordinary exit code.
_FATAL_SIGNALS = {
    *range(signal.SIGHUP, signal.SIGCHLD),
    signal.SIGXCPU,
    signal.SIGXFSZ,
    signal.SIGSYS,
}
_FILE_CLOCK_LAG_S = 0.05


class Before(NamedTuple):
    """The time and the cgroup's count of kills when a stage began."""

    time: float
    oom_kills: int


class StageInspector:
    def __init__(
        self,
        env: StageEnv,
        cgroup: Cgroup,
        memory: CardMemory,
        deliver: Callable[[Reply], None],
    ) -> None:
        self._env = env
        self._cgroup = cgroup
        self._memory = memory
        self._deliver = deliver

    def before(self) -> Before:
        return Before(time.time(), self._cgroup.oom_kills())

    async def explain(
        self,
        order: RunStage,
        attempt: Workspace,
        outcome: Outcome,
        event: StageFinished,
        before: Before,
    ) -> StageFinished:
        """Add the signal, memory and crash files to the event, while its cards are still leased."""
        if outcome.kept_segments:
            message = describe_kept(outcome.kept_segments)
            self._deliver(Warned(message=f"{attempt.case.label}: {message}"))
        if event.ending is Ending.INTERRUPTED or order.stage is Stage.CLEANUP:
            return event
        has_failed = event.rc != 0
        if event.ending is Ending.EXITED and (event.rc or 0) - 128 in _FATAL_SIGNALS:
            event = replace(event, signal=(event.rc or 0) - 128)
        if has_failed and self._cgroup.oom_kills() > before.oom_kills:
            # The cgroup does not say whose process it was.
            if event.signal == signal.SIGKILL:
                event = replace(event, out_of_memory=True)
            else:
                event = _hint(event, "The kernel killed a process for memory while this stage ran.")
        if order.cards:
            event = await self._look_at_memory(order, event)
            self._memory.note_use(order.key, order.cards)
        if event.hung or event.signal:
            with suppress(OSError):
                event = await self._keep_dumps(attempt, event, before)
        if outcome.was_killed or event.signal:
            with suppress(OSError):
                event = await self._avoid_stale_locks(
                    attempt, Path(attempt.case.commands[order.stage].directory), event
                )
        return event

    async def _look_at_memory(self, order: RunStage, event: StageFinished) -> StageFinished:
        """A failure on a card that others have filled is evidence against neither side."""
        says_so = event.lacked_memory or event.code_group is CodeGroup.MEMORY
        is_unexplained = says_so or (event.rc != 0 and event.forbidden is None)
        if order.may_have_neighbours or not is_unexplained:
            return event
        if not self._memory.may_explain(order.cards, says_so):
            return event
        if (filled := await self._memory.look(order.key, order.cards, says_so)) is None:
            return event
        hints = (*event.hints, *filled.hints)
        return replace(event, card_was_full=True, card_came_free=filled.came_free, hints=hints)

    async def _keep_dumps(
        self, attempt: Workspace, event: StageFinished, before: Before
    ) -> StageFinished:
        work_path, pattern = HARDWARE.crash_files(self._env.variables(attempt))
        pids = {str(process.pid) for process in event.hung}
        names = await asyncio.to_thread(
            _copy_dumps, work_path, pattern, before.time, pids, attempt.runtime_log_dir
        )
        if names:
            return _hint(
                event, f"The runtime logs have what CANN dumped meanwhile: {', '.join(names)}."
            )
        return event

    async def _avoid_stale_locks(
        self, attempt: Workspace, directory: Path, event: StageFinished
    ) -> StageFinished:
        cache = torch_cache(self._env.variables(attempt))
        if not (locks := await asyncio.to_thread(_stale_torch_locks, directory / cache)):
            return event
        self._env.avoid_torch_cache(cache)
        message = (
            f"No process holds {', '.join(locks)}, and torch may wait for that lock for ever. "
            "Later stages of this run get a fresh extension cache; delete the lock before the next."
        )
        self._deliver(Warned(message=f"{attempt.case.label}: {message}"))
        return _hint(event, message)


def _hint(event: StageFinished, sentence: str) -> StageFinished:
    return replace(event, hints=(*event.hints, sentence))


def _copy_dumps(
    work_path: Path, pattern: str, since: float, pids: Collection[str], target: Path
) -> list[str]:
    """All programs of a user dump to one place, in directories that are named after their pids."""

    def may_be_ours(path: Path) -> bool:
        named = set(re.findall("[0-9]+", str(path.parent.relative_to(work_path))))
        is_new = path.stat().st_mtime > since - _FILE_CLOCK_LAG_S
        return is_new and not (pids and named and named.isdisjoint(pids))

    dumps = sorted(filter(may_be_ours, work_path.glob(pattern)))[:MAX_DUMPS]
    for dump in dumps:
        shutil.copyfile(dump, target / dump.name)
    return [dump.name for dump in dumps]


def _stale_torch_locks(cache: Path) -> list[str]:
    """The lock files that no build has open. torch waits until such a file is gone."""
    # The default cache has a level for the version of Python.
    locks = {os.path.realpath(lock) for name in ("*/lock", "*/*/lock") for lock in cache.glob(name)}
    if locks:
        import psutil

        for process in psutil.process_iter(["open_files"]):
            locks.difference_update(file.path for file in process.info["open_files"] or ())
    return sorted(locks)
