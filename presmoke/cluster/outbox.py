"""What a host has for the orchestrator: its replies, each behind the files that it refers to."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain
from pathlib import Path

from presmoke.cluster.file_chunks import CHUNK_BYTES, Chunk, ChunkReader
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import AttemptKept, CardChecked, ProfileAnalysed, StageFinished, Warned
from presmoke.model.layout import ARTIFACTS_DIR, AttemptFiles
from presmoke.model.messages import Analysed, FileAttempt, Reply, RunStage
from presmoke.model.outcome import Purpose

Item = Reply | Chunk
MAX_BATCH_ITEMS = 500


class Priority(Enum):
    """A profile can take minutes to send, and no card may wait for it."""

    PROMPT = "replies and logs"
    BULK = "profiles, runtime logs and artifacts"


class Outbox:
    """Files are read only as they are collected, a batch at a time."""

    def __init__(self, host: str, work_dir: Path, cases: Iterable[Case]) -> None:
        self._host = host
        self._reader = ChunkReader(work_dir)
        self._names = {case.key: case.file_name for case in cases}
        self._filed: dict[CaseKey, dict[int, AttemptFiles]] = {}
        self._growing: dict[CaseKey, list[str]] = {}
        """The logs of the stages that are running."""
        self._queues: dict[Priority, deque[Iterator[Item]]] = {
            priority: deque() for priority in Priority
        }
        self._news = {priority: asyncio.Event() for priority in Priority}
        self._is_sealed = False
        self._emptied: set[Priority] = set()
        self._has_failed = False

    @property
    def is_all_collected(self) -> bool:
        return len(self._emptied) == len(Priority) and not self._has_failed

    def note_started(self, order: RunStage) -> None:
        if order.stage is not Stage.CLEANUP and order.purpose is not Purpose.CONTROL:
            files = AttemptFiles.while_running(self._names[order.key], order.attempt)
            self._growing[order.key] = [files.log, files.stage_log(order.stage)]

    def add_output_so_far(self) -> None:
        """Send what the running stages have logged, unless replies are waiting."""
        if not self._queues[Priority.PROMPT]:
            for log in chain.from_iterable(self._growing.values()):
                self._add(Priority.PROMPT, self._reader.log(log, name=log))

    def note_filed(self, order: FileAttempt) -> None:
        name = self._names[order.key]
        if order.is_control:
            for log in AttemptFiles.while_running(name, order.attempt, is_control=True).logs():
                self._reader.forget_log(log)
            return
        filed = self._filed.setdefault(order.key, {})
        if filed:
            # This attempt may have begun while the last one's artifacts were still being read.
            moved = filed[max(filed)].artifacts
            self._add(Priority.BULK, chain([Chunk(moved, mode=0)], self._reader.tree(moved)))
        filed[order.attempt] = AttemptFiles(order.directory, name)
        self._add_artifacts(filed[order.attempt])

    def post(self, reply: Reply) -> None:
        follows_files = isinstance(reply, AttemptKept | ProfileAnalysed | Analysed)
        priority = Priority.BULK if follows_files else Priority.PROMPT
        match reply:
            case StageFinished():
                self._growing.pop(reply.key, None)
                self._add_logs(reply)
            case CardChecked() if reply.log_file:
                self._add(priority, self._reader.tree(reply.log_file))
            case AttemptKept():
                files = self._filed[reply.key][reply.attempt]
                self._add(priority, self._reader.tree(files.runtime_logs))
                self._add(priority, self._reader.tree(files.profile))
            case ProfileAnalysed():
                self._add(
                    priority, self._reader.tree(self._filed[reply.key][reply.attempt].analysis)
                )
        self._add(priority, iter([reply]))

    def seal(self) -> None:
        """Nothing more will be posted."""
        self._is_sealed = True
        for news in self._news.values():
            news.set()

    async def collect(self, priority: Priority) -> list[Item]:
        """Waits for at least one item. There is none once its queue is sealed and empty."""
        while self._queues[priority] or not self._is_sealed:
            if not self._queues[priority]:
                self._news[priority].clear()
                await self._news[priority].wait()
            elif batch := await asyncio.to_thread(self._take_batch, self._queues[priority]):
                return batch
        self._emptied.add(priority)
        return []

    def _take_batch(self, queue: deque[Iterator[Item]]) -> list[Item]:
        batch: list[Item] = []
        size = 0
        while queue and size < CHUNK_BYTES and len(batch) < MAX_BATCH_ITEMS:
            try:
                batch.append(item := next(queue[0]))
                size += len(item.data) if isinstance(item, Chunk) else 0
            except StopIteration:
                queue.popleft()
            except OSError as error:
                self._has_failed = True
                batch.append(Warned(message=f"files are left on host {self._host}: {error}"))
        return batch

    def _add_logs(self, event: StageFinished) -> None:
        """After every stage, since a host can be lost between a case's verdict and its filing."""
        name = self._names[event.key]
        if event.stage is not Stage.CLEANUP:
            files = AttemptFiles.while_running(name, event.attempt, event.is_control)
            for log in files.logs():
                self._add(Priority.PROMPT, self._reader.log(log, name=log))
            if event.tests and not event.is_control:
                self._add(Priority.PROMPT, self._reader.tree(files.junit))
        elif filed := self._filed.get(event.key):
            attempt = max(filed)
            first_path = AttemptFiles.while_running(name, attempt).log
            self._add(Priority.PROMPT, self._reader.log(filed[attempt].log, name=first_path))
            self._add_artifacts(filed[attempt])

    def _add_artifacts(self, files: AttemptFiles) -> None:
        """They go to the attempt's directory, since another host may make the next attempt."""
        self._add(
            Priority.BULK, self._reader.tree(f"{ARTIFACTS_DIR}/{files.name}", files.artifacts)
        )

    def _add(self, priority: Priority, items: Iterator[Item]) -> None:
        self._queues[priority].append(items)
        self._news[priority].set()
