"""The keeper of stages: run each job that the caller sends, and log and scan its output."""

import os
import signal
import socket
import time
from contextlib import suppress

from presmoke.keeper import hang, protocol, tree
from presmoke.keeper.logs import Logs
from presmoke.keeper.orphans import JobRecord
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.scan import MAX_LINE_CHARS, Scanner
from presmoke.keeper.secrets import mask_cut_text, mask_text, secrets_in
from presmoke.keeper.supervisor import Supervisor, signal_pipe

_READ_BYTES = 2**16
# Python ignores two signals, and the caller may ignore more. Of one that is not named here,
# posix_spawn would also have to ask first how it is handled.
_RESET_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def serve(channel: socket.socket) -> None:
    """Run jobs until the caller is gone."""
    tree.adopt_orphans()
    signals = signal_pipe()
    while True:
        message, locks = protocol.receive(channel)
        if message is None:
            return
        if message in (protocol.STOP, protocol.KILL):
            continue  # It crossed the outcome of the job that it was meant for.
        outcome = Watch(Job(*message), channel, signals, JobRecord(locks)).run()
        for descriptor in locks:
            os.close(descriptor)
        try:
            protocol.send(channel, tuple(outcome))
        except OSError:
            return
        if outcome.stuck:
            return


class Watch(Supervisor):
    """Supervises a job whose output goes to its logs and is scanned on the way."""

    def __init__(self, job: Job, channel: socket.socket, signals: int, record: JobRecord) -> None:
        super().__init__(job, channel, signals, record)
        self._secrets = secrets_in(job.env) if job.masks_secrets else ()
        self._logs = Logs(job, self._secrets)
        self._scanner = Scanner(job.expect, job.forbid)
        self._output, self._output_end = os.pipe()
        os.set_blocking(self._output, False)
        self._watch(self._output, self._read_output)
        self._hung: list[hang.ProcessState] = []

    def run(self) -> Outcome:
        started = time.monotonic()
        ending, problem = self._run_command()
        duration = time.monotonic() - started
        rc = protocol.TIMEOUT_RC if ending == "timed_out" else self._rc
        if ending == "timed_out" and self._job.stacks_file:
            self._report_progress()
            self._hung = hang.examine(self._job, self._channel)
            self._report_progress()
        if ending != "exited":
            self._drain_output()
            self._scanner.stop_matching(b"".join(process.output for process in self._hung))
        leftovers = self._end_tree(ending)
        # Never wait for end of file: a process that is not ours may hold the pipe.
        os.close(self._output_end)
        self._drain_output()
        os.close(self._output)
        for process in self._hung:
            self._take_output(process.output)
        self._scanner.finish()
        if ending == "exited" and self._scanner.problem:
            ending = "broken"
        problem = problem or self._scanner.problem

        closing = self._job.closing.format(rc=rc, duration=duration)
        output = self._logs.close(self._notes(ending, problem, leftovers) + closing)
        return Outcome(
            ending=ending,
            rc=rc,
            duration_s=duration,
            cpu_s=self._cpu_s,
            peak_memory_kb=self._peak_memory_kb,
            output=output,
            leftovers=leftovers,
            stuck=self._has_children,
            codes=tuple(self._scanner.codes),
            expected=tuple(self._scanner.expected),
            forbidden=self._scanner.forbidden,
            skip_line=self._scanner.skip_line and self._mask_line(self._scanner.skip_line),
            last_line=self._mask_line(self._scanner.last_line),
            problem=problem,
            log_error=self._logs.error,
            captured=bytes(self._logs.captured),
            says_out_of_memory=self._scanner.says_out_of_memory,
            hung=tuple(process.fields() for process in self._hung),
            expected_codes=tuple(self._scanner.expected_codes),
            lost_keeper=ending == "broken" and self._killed_by is not None,
            kept_segments=tuple(self._segments.kept),
        )

    def _mask_line(self, line: str) -> str:
        """The scanner reads unmasked output, so that a mask never changes a verdict."""
        return (mask_text if len(line) < MAX_LINE_CHARS else mask_cut_text)(line, self._secrets)

    def _notes(self, ending: str, problem: str | None, leftovers: tuple[str, ...]) -> str:
        notes = {
            "HUNG": hang.describe(self._hung),
            "TIMEOUT": f"after {self._job.timeout:g}s" if ending == "timed_out" else None,
            "INTERRUPTED": "the run ended early" if ending == "interrupted" else None,
            "ERROR": problem,
            "LEFTOVER": f"ended {', '.join(leftovers)}" if leftovers else None,
            "SHM": self._segments.describe(),
            "STUCK": "a process survived SIGKILL" if self._has_children else None,
        }
        return "".join(f"\n[{tag}] {text}\n" for tag, text in notes.items() if text)

    def _run_command(self) -> tuple[str, str | None]:
        """How the command itself ended, and what broke if anything did."""
        try:
            os.chdir(self._job.directory)
            marked = self._job._replace(env=self._record.begin(self._job.env))
            self._pid = _spawn(marked, self._output_end)
        except (OSError, ValueError) as error:
            self._has_children = False
            return "broken", f"cannot start: {error}"
        finally:
            os.chdir("/")
        self._record.note_command(self._pid, self._output)
        return self._wait_for_command()

    def _give_grace(self, ending: str) -> None:
        super()._give_grace(ending)
        if ending == "timed_out":
            self._wait_for_dumps()

    def _wait_for_dumps(self) -> None:
        give_up = time.monotonic() + protocol.DUMP_S
        while self._has_children and self._stop is None and time.monotonic() < give_up:
            names = {process.name for process in tree.descendants() if not process.is_zombie}
            if self._job.dump_program not in names:
                return
            self._report_progress()
            self._wait(1, lambda: not self._has_children or self._stop is not None)

    def _report_progress(self) -> None:
        """Or the caller would take this keeper for hung."""
        with suppress(OSError):
            protocol.send(self._channel, os.getpid())

    def _drain_output(self) -> None:
        for _ in range(64):
            if not self._read_output():
                break

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, _READ_BYTES)
        except BlockingIOError:
            return False
        self._take_output(data)
        return bool(data)

    def _take_output(self, data: bytes) -> None:
        self._logs.write(data)
        self._scanner.feed(data)


def _spawn(job: Job, output: int) -> int:
    """Start the command in a session of its own. It inherits our stdin, which is empty."""
    redirections = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
    try:
        return os.posix_spawn(
            job.argv[0],
            list(job.argv),
            job.env,
            file_actions=redirections,
            setsid=True,
            setsigdef=_RESET_SIGNALS,
            setsigmask=(),
        )
    except NotImplementedError:  # A Python built for glibc before 2.26 has no `setsid` there.
        return _fork_and_exec(job, output)


def _fork_and_exec(job: Job, output: int) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        for number in _RESET_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        os.execve(job.argv[0], list(job.argv), job.env)
    finally:
        os._exit(127)
