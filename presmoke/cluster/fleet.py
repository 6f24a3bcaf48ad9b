"""The Fleet of a run with --hosts or --scheduler."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any, TypeVar

from presmoke.bootstrap import extras
from presmoke.cluster.identity import identify
from presmoke.cluster.link import HostLink
from presmoke.cluster.members import gather_members
from presmoke.cluster.run_lock import shared_run_lock
from presmoke.cluster.target import Local, choose_target
from presmoke.host.host import RunContext
from presmoke.model.card import HostInfo
from presmoke.model.case import Case, CaseKey
from presmoke.model.layout import AttemptFiles
from presmoke.model.messages import FileAttempt, Order, Reply
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

T = TypeVar("T")


class Cluster:
    """Dask gets a thread and an event loop of its own, as heartbeats go on outside the gate's."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        self._settings = settings
        self._environ = environ
        self._target = choose_target(settings)
        self._session = os.urandom(8).hex()
        self._exits = ExitStack()
        self._run_lock = self._exits.enter_context(ExitStack())  # It is released last.
        self._dask_exits = AsyncExitStack()
        self._opening: asyncio.Task[Any] | None = None
        self._links: dict[str, HostLink] = {}
        self._last_attempts: dict[CaseKey, AttemptFiles] = {}

    @property
    def is_local(self) -> bool:
        """Whether this machine plays all hosts, in this very checkout."""
        return isinstance(self._target, Local)

    def on_each_host(self, function: Callable[..., T], *arguments: object) -> dict[str, T]:
        """What `function` returns there, by the host's name. It needs no `open`."""
        self._connect()
        calls = _all(link.call(function, *arguments) for link in self._links.values())
        return dict(zip(self._links, self._submit(calls).result(), strict=True))

    def open(self, cases: Sequence[Case]) -> list[HostInfo]:
        self._file_names = {case.key: case.file_name for case in cases}
        self._run_lock.enter_context(shared_run_lock(self._settings.run_lock_path, self._session))
        self._connect()
        return self._submit(self._open(cases)).result()

    def begin(self, context: RunContext, deliver: Callable[[Reply], None]) -> None:
        self._run_dir = context.run_dir
        gates_loop = asyncio.get_running_loop()

        def later(reply: Reply) -> None:
            gates_loop.call_soon_threadsafe(deliver, reply)

        beginnings = _all(link.begin(context, later) for link in self._links.values())
        # What stops the run must be known before the first stage starts.
        for stops in self._submit(beginnings).result():
            for stop in stops:
                deliver(stop)

    def send(self, order: Order) -> None:
        # A resumed run also names the hosts of its earlier parts.
        if link := self._links.get(order.host):
            if isinstance(order, FileAttempt):
                self._file_our_copy(order)
            self._loop.call_soon_threadsafe(link.send, order)

    async def drain(self, last_snapshot: bool) -> None:
        drainings = _all(link.drain(last_snapshot) for link in self._links.values())
        await asyncio.wrap_future(self._submit(drainings))
        for files in self._last_attempts.values():
            with suppress(OSError):  # Then they stay with the attempt.
                files.publish_artifacts(self._run_dir)

    def close(self) -> None:
        self._exits.close()

    def _file_our_copy(self, order: FileAttempt) -> None:
        """The logs came before the StageFinished that led to the order, so they are all here."""
        name = self._file_names[order.key]
        target = AttemptFiles(order.directory, name)
        running = AttemptFiles.while_running(name, order.attempt, order.is_control)
        running.move_to(target, self._run_dir, only_logs=order.is_control)
        if not order.is_control:
            # Artifacts that are here already are from before a resume.
            AttemptFiles.while_running(name, order.attempt - 1).take_artifacts(self._run_dir)
            self._last_attempts[order.key] = target

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _connect(self) -> None:
        if self._links:
            return
        extras.require("cluster")
        # Dask logs tracebacks for what is an ordinary event here, such as a lost host.
        logging.disable()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="dask", daemon=True).start()
        self._exits.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._exits.callback(lambda: self._submit(self._close()).result())
        self._submit(self._link_up()).result()

    async def _link_up(self) -> None:
        self._opening = asyncio.current_task()
        members = await gather_members(self._target, self._environ, self._dask_exits)
        self._links = {member.name: HostLink(member, self._session) for member in members}
        if not self.is_local:
            root = self._settings.project_root
            ours = identify(str(root))
            await _all(link.check_identity(root, ours) for link in self._links.values())

    async def _open(self, cases: Sequence[Case]) -> list[HostInfo]:
        self._opening, links = asyncio.current_task(), self._links.values()
        # In turn, since hosts that share a file system also share the run lock.
        for link in links:
            await link.join(self._settings)
        return await _all(link.open(cases) for link in links)

    async def _close(self) -> None:
        if self._opening and self._opening.cancel():
            await asyncio.wait([self._opening])
        await _all(link.close() for link in self._links.values())
        with suppress(OSError):
            await self._dask_exits.aclose()


async def _all(works: Iterable[Awaitable[T]]) -> list[T]:
    """Let every host answer, so that one error names all those that refuse."""
    results = await asyncio.gather(*works, return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    for error in errors:
        if not isinstance(error, PresmokeError):
            raise error
    if errors:
        raise PresmokeError("\n".join(map(str, errors)))
    return [result for result in results if not isinstance(result, BaseException)]
