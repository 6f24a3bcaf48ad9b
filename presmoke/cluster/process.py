"""A worker that we start: a child of ours, or a command over ssh.

Its standard input carries the credentials, and is then its lifeline. It ends when that closes,
which the kernel sees to however we die.
"""

import asyncio
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

import msgspec
import psutil

from presmoke.bootstrap import launcher
from presmoke.cluster.target import Local, Ssh
from presmoke.cluster.worker_main import MARK, WorkerConfig
from presmoke.keeper.client import OVERDUE_S, python_command
from presmoke.util.errors import PresmokeError

START_TIME_LIMIT_S = 900
"""The first start on a host installs the dependencies."""
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=15")
_SSH_FAILED = 255
_WORKER = "from presmoke.cluster.worker_main import main; main(over_ssh={})"
_ENTER_VENV = (
    "import os, sys; sys.path.insert(0, {!a}); from presmoke.bootstrap import launcher; "
    'python = launcher.python_in(launcher.prepare(".venv", "runtime")); '
    "os.execv(python, [python, *sys.argv[1:]])"
)


class DaskWorker:
    def __init__(
        self, name: str, is_local: bool, child: asyncio.subprocess.Process, errors: IO[bytes]
    ) -> None:
        assert child.stdin and child.stdout
        self.name = name
        self.is_local = is_local
        self._child = child
        self._input, self._output, self._errors = child.stdin, child.stdout, errors
        self._fork_servers: list[psutil.Process] = []

    @classmethod
    async def start(
        cls, name: str, target: Local | Ssh, environ: Mapping[str, str]
    ) -> "DaskWorker":
        is_local = isinstance(target, Local)
        argv = python_command(_WORKER.format(not is_local))
        if isinstance(target, Ssh):
            argv = _over_ssh(name, target, argv)
        errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                env=environ,
                start_new_session=True,  # Ctrl-C is for the orchestrator alone.
            )
        except OSError as error:
            raise PresmokeError(f"host {name}: cannot run {argv[0]}: {error.strerror}") from None
        return cls(name, is_local, child, errors)

    async def greeting(self) -> str:
        """The address under which the worker knows this machine."""
        return await self._answer(
            "It needs presmoke and its Python at the same paths as this machine"
        )

    async def invite(self, config: WorkerConfig) -> str:
        """The worker's address, once it has joined."""
        self._input.write(msgspec.json.encode(config) + b"\n")
        return await self._answer(f"It must be able to reach {config.scheduler}")

    def note_fork_server(self) -> None:
        """A killed worker's fork server lives until the stages are gone; `end` waits for it."""
        if self.is_local:
            with suppress(psutil.Error):
                self._fork_servers = psutil.Process(self._child.pid).children()

    async def end(self, patience: float = OVERDUE_S) -> None:
        self._input.close()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._child.wait(), patience)
        if self._child.returncode is None:
            with suppress(ProcessLookupError):
                self._child.kill()
        give_up = time.monotonic() + OVERDUE_S
        while self._is_running() and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
        self._errors.close()

    def _is_running(self) -> bool:
        return self._child.returncode is None or any(map(_is_alive, self._fork_servers))

    async def _answer(self, advice: str) -> str:
        try:
            answer = await asyncio.wait_for(self._marked_line(), START_TIME_LIMIT_S)
        except asyncio.TimeoutError:
            raise PresmokeError(f"host {self.name}: no answer in {START_TIME_LIMIT_S} s") from None
        if answer is not None:
            return answer
        code = await self._child.wait()
        said = self._last_words() or f"exit code {code}"
        if code == _SSH_FAILED and not self.is_local:
            raise PresmokeError(f"host {self.name}: ssh failed: {said}")
        problem = f"host {self.name}: its worker did not start: {said}"
        raise PresmokeError(problem if self.is_local else f"{problem.rstrip('.')}. {advice}")

    async def _marked_line(self) -> str | None:
        """A shell's start-up files may print anything before it."""
        while not self._output.at_eof():
            with suppress(ValueError):  # The line is too long to be ours.
                line = (await self._output.readline()).decode(errors="replace")
                if MARK in line:
                    return line.partition(MARK)[2].strip()
        return None

    def _last_words(self) -> str:
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 500))
        return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]


def _over_ssh(name: str, target: Ssh, argv: list[str]) -> list[str]:
    if "presmoke" in sys._xoptions:  # run_presmoke.py set our environment up, so do that there too.
        argv = ["python3", "-I", "-c", _ENTER_VENV.format(launcher.CHECKOUT), *argv[1:]]
    config = ["-F", str(target.config)] if target.config else []
    options = [f"-o{option}" for option in _SSH_OPTIONS]
    return ["ssh", *config, *options, "-T", "--", name, f"exec {shlex.join(argv)}"]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
