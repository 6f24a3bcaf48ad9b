"""Record where a job's processes are when its time runs out, before they are ended."""

import os
import select
import shlex
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from presmoke.keeper import stacks, tree
from presmoke.keeper.protocol import Job
from presmoke.keeper.secrets import mask_text, secrets_in
from presmoke.keeper.stdio_buffer import unflushed_output

TIME_LIMIT_S = 10.0
MAX_PROCESSES = 32
MAX_COMMAND_CHARS = 300
MAX_STACK_CHARS = 6000
SHORTEST_SECRET = 8
_PUBLIC_VARIABLES = ("PRESMOKE_CASE", "PRESMOKE_ITEM", "PRESMOKE_ARCH", "PRESMOKE_HOST")
_CANNOT_RUN = ("D", "T", "t")


class ProcessState:
    """One process of the job. All but `output` are the fields of a HungProcess."""

    def __init__(self, process: tree.Process) -> None:
        self.pid = process.pid
        self.command = process.name
        self.state = process.state
        self.wait_channel = ""
        self.stack = ""
        self.output = b""
        """What it has printed and not flushed."""

    def fields(self) -> tuple[int, str, str, str, str]:
        command, stack = self.command[:MAX_COMMAND_CHARS], self.stack[:MAX_STACK_CHARS]
        return self.pid, command, self.state, self.wait_channel, stack


def examine(job: Job, channel: socket.socket) -> list[ProcessState]:
    """Returns what it has learnt by the time limit, or by the caller's next order on `channel`.

    A thread does the work, since reading about a process that is stuck in a driver can block.
    """
    alive = [process for process in tree.descendants() if not process.is_zombie]
    processes = [ProcessState(process) for process in alive[:MAX_PROCESSES]]
    examination = _Examination(job)
    done, done_end = os.pipe()

    def work() -> None:
        try:
            examination.run(processes)
        finally:
            os.close(done_end)

    threading.Thread(target=work, daemon=True).start()
    select.select([done, channel.fileno()], [], [], TIME_LIMIT_S)
    examination.give_up_at = 0
    os.close(done)
    return processes


def describe(processes: Sequence[ProcessState]) -> str:
    """For the log."""
    lines = []
    for pid, command, state, wait_channel, stack in map(ProcessState.fields, processes):
        where = f" in {wait_channel}" if wait_channel else ""
        lines.append(f"pid {pid}, state {state}{where}: {command}")
        lines += (f"  {line}" for line in stack.splitlines() if line)
    return "\n[HUNG] ".join(lines)


class _Examination:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._secrets = secrets_in(job.env)
        self.give_up_at = time.monotonic() + TIME_LIMIT_S

    def run(self, processes: Sequence[ProcessState]) -> None:
        """Quick steps first. Reading about a process that cannot run is likeliest to block."""
        runnable = [process for process in processes if process.state not in _CANNOT_RUN]
        others = [process for process in processes if process not in runnable]
        self._each(processes, self._read_wait_channel)
        self._each(runnable, self._read_command, self._read_output, self._ask_python)
        self._each(others, self._read_command, self._read_output)
        self._each(runnable[::-1], self._ask_debugger)

    def _each(
        self, processes: Sequence[ProcessState], *steps: Callable[[ProcessState], None]
    ) -> None:
        for process in processes:
            for step in steps:
                if time.monotonic() < self.give_up_at:
                    with suppress(OSError):  # It has ended, or is not ours to look into.
                        step(process)

    def _read_wait_channel(self, process: ProcessState) -> None:
        name = Path(f"/proc/{process.pid}/wchan").read_text().strip()
        process.wait_channel = "" if name == "0" else name

    def _read_command(self, process: ProcessState) -> None:
        if line := Path(f"/proc/{process.pid}/cmdline").read_bytes().rstrip(b"\0"):
            text = _hide_values(line.decode(errors="replace"), self._job.env)
            words = mask_text(text, self._secrets).split("\0")
            process.command = " ".join(shlex.join(words).split())

    def _read_output(self, process: ProcessState) -> None:
        process.output = unflushed_output(process.pid)

    def _ask_python(self, process: ProcessState) -> None:
        stack = stacks.python_stack(process.pid, self._job.stacks_file)
        process.stack = mask_text(stack, self._secrets)

    def _ask_debugger(self, process: ProcessState) -> None:
        if not process.stack:
            time_left = self.give_up_at - time.monotonic()
            stack = stacks.native_stack(process.pid, self._job.env.get("PATH"), time_left)
            process.stack = mask_text(stack, self._secrets)


def _hide_values(text: str, variables: Mapping[str, str]) -> str:
    """The shell has put values in the command, and reports must hold none that may be secret."""
    for name, value in sorted(variables.items(), key=lambda item: -len(item[1])):
        if len(value) >= SHORTEST_SECRET and value[0] != "/" and name not in _PUBLIC_VARIABLES:
            text = text.replace(value, f"${name}")
    return text
