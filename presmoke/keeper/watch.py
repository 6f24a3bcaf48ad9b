"""The keeper itself: start one command, and see its whole tree to the end."""

import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from presmoke.keeper import hang, protocol, tree
from presmoke.keeper.logs import Logs
from presmoke.keeper.orphans import JobRecord
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.scan import MAX_LINE_CHARS, Scanner
from presmoke.keeper.secrets import mask_cut_text, mask_text, secrets_in
from presmoke.keeper.shared_memory import LOOK_INTERVAL_S, Segments

TIMEOUT_RC = 124
MAX_LEFTOVERS_NAMED = 20
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_READ_BYTES = 2**16
# Python ignores two signals, and the caller may ignore more. Of one that is not named here,
# posix_spawn would also have to ask first how it is handled.
_RESET_SIGNALS = tuple(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def catch_signals() -> None:
    """Once in the fork server, whose keepers inherit it."""
    for number in (signal.SIGCHLD, *ENDING_SIGNALS):
        signal.signal(number, lambda *_: None)


def signal_pipe() -> int:
    """A descriptor from which the numbers of caught signals can be read."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    if (inherited := signal.set_wakeup_fd(writable, warn_on_full_buffer=False)) >= 0:
        os.close(inherited)
    return readable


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


class Watch:
    def __init__(self, job: Job, channel: socket.socket, signals: int, record: JobRecord) -> None:
        self._job = job
        self._record = record
        self._segments = Segments()
        self._channel = channel
        self._signals = signals
        self._secrets = secrets_in(job.env) if job.masks_secrets else ()
        self._logs = Logs(job, self._secrets)
        self._scanner = Scanner(job.expect, job.forbid)
        self._output, self._output_end = os.pipe()
        os.set_blocking(self._output, False)
        self._poll = select.poll()
        for descriptor in (self._output, channel.fileno(), signals):
            self._poll.register(descriptor, select.POLLIN)
        self._pid = 0
        self._rc: int | None = None
        self._has_children = True
        self._had_to_end = False
        self._cpu_s = 0.0
        self._peak_memory_kb = 0
        self._stop: str | None = None
        self._killed_by: str | None = None
        self._hung: list[hang.ProcessState] = []

    def run(self) -> Outcome:
        started = time.monotonic()
        ending, problem = self._run_command()
        duration = time.monotonic() - started
        rc = TIMEOUT_RC if ending == "timed_out" else self._rc
        if ending == "timed_out" and self._job.stacks_file:
            self._report_progress()
            self._hung = hang.examine(self._job, self._channel)
            self._report_progress()
        if ending != "exited":
            self._drain_output()
            self._scanner.stop_matching(b"".join(process.output for process in self._hung))
        leftovers = self._end_tree(ending)
        self._record.close(is_over=not self._has_children)
        died_of_signal = ending == "exited" and (rc or 0) > 128
        if died_of_signal or self._had_to_end:
            self._segments.clean_up(names_unseen=died_of_signal)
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
        self._wait_for_command()
        if self._rc is not None:
            return "exited", None
        if self._killed_by:
            return "broken", f"its keeper got {self._killed_by}"
        return "interrupted" if self._stop else "timed_out", None

    def _wait_for_command(self) -> None:
        def is_over() -> bool:
            return self._rc is not None or self._stop is not None

        deadline = time.monotonic() + self._job.timeout
        while True:
            self._wait(min(deadline - time.monotonic(), LOOK_INTERVAL_S), is_over)
            if is_over() or time.monotonic() >= deadline:
                return
            self._segments.look_if_changed()

    def _end_tree(self, ending: str) -> tuple[str, ...]:
        """Returns the processes that had to be ended after the command exited by itself."""

        def over_or_hurried() -> bool:
            return not self._has_children or self._stop == protocol.KILL

        linger = ending == "exited"
        if linger:
            self._wait(protocol.LINGER_S, over_or_hurried)
        if not self._has_children:
            return ()
        alive = [process for process in tree.descendants() if not process.is_zombie]
        self._had_to_end = True
        self._segments.look(alive)
        # A stopped process sees SIGTERM only once it is continued.
        others = [process for process in alive if process.name != self._job.dump_program]
        tree.signal_all(others, signal.SIGTERM, signal.SIGCONT)
        self._wait(self._job.grace, over_or_hurried)
        if ending == "timed_out":
            self._wait_for_dumps()
        give_up = time.monotonic() + protocol.STUCK_AFTER_S
        while self._has_children and time.monotonic() < give_up:
            tree.signal_all(tree.descendants(), signal.SIGKILL)
            self._wait(0.05, lambda: not self._has_children)
        return tuple(map(str, alive[:MAX_LEFTOVERS_NAMED])) if linger else ()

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

    def _wait(self, seconds: float, is_over: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not is_over():
            left = deadline - time.monotonic()
            for descriptor, _ in self._poll.poll(min(max(left, 0), 3600) * 1000):
                if descriptor == self._signals:
                    self._read_signals()
                elif descriptor != self._output:
                    self._read_order()
                else:
                    self._read_output()
            if left <= 0:
                return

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

    def _read_order(self) -> None:
        order, _ = protocol.receive(self._channel)
        if order is None:
            self._poll.unregister(self._channel)
        if self._stop != protocol.KILL:
            self._stop = order or protocol.STOP

    def _read_signals(self) -> None:
        for number in os.read(self._signals, 4096):
            if number in ENDING_SIGNALS:
                self._killed_by = signal.Signals(number).name
                self._stop = self._stop or protocol.STOP
        try:
            while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = reaped
                self._cpu_s += usage.ru_utime + usage.ru_stime
                self._peak_memory_kb = max(self._peak_memory_kb, usage.ru_maxrss)
                if pid == self._pid:
                    code = os.waitstatus_to_exitcode(status)
                    self._rc = code if code >= 0 else 128 - code
        except ChildProcessError:
            self._has_children = False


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
