"""Run a command under a keeper, with the caller's terminal, streams and process group.

Nothing is relayed: the command is a part of the caller's job, as under `time` or `nice`, so the
terminal and the user's shell deal with it directly. Its keeper is a fork of the caller, and so
shares the caller's locks. Each of the two ends the command's processes if the other is killed.
"""

import fcntl
import os
import signal
import socket
import termios
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from presmoke.keeper import protocol, tree
from presmoke.keeper.client import LOST
from presmoke.keeper.orphans import JobRecord
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.supervisor import Supervisor, catch_signals, signal_pipe

AWAITED_SIGNALS = {
    *(signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGWINCH),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT, signal.SIGCHLD),
}
"""Any other thread of the caller must have these blocked."""
_SI_KERNEL = 0x80
_FIRST_HIGH_DESCRIPTOR = 100
"""Scripts use the low numbers for their own redirections."""


def run_attached(job: Job, locks: Sequence[int], is_quiet: bool = False) -> Outcome:
    """Returns when no process of the job is left. The job's output is neither logged nor scanned.

    With `is_quiet`, the command leaves stdin and stdout alone, and prints to stderr.
    """
    tree.adopt_orphans()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, no exit would be reported.
    with ExitStack() as exits:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
        exits.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        terminal = _Terminal(exits)
        ours, theirs = map(exits.enter_context, socket.socketpair())
        if not (pid := os.fork()):
            try:
                ours.close()
                keeper = _AttachedKeeper(job, theirs, signal_pipe(), JobRecord(locks))
                protocol.send(theirs, tuple(keeper.run(is_quiet)))
            finally:
                os._exit(0)
        theirs.close()
        outcome = _wait_for_keeper(pid, ours, terminal)
        terminal.take_back(resets_modes=outcome.ending != "exited" or (outcome.rc or 0) > 128)
        return outcome


def _wait_for_keeper(pid: int, channel: socket.socket, terminal: "_Terminal") -> Outcome:
    keeper = tree.read_process(pid)
    message, _ = protocol.receive(channel)
    if isinstance(message, int):
        command = _Command(message, pid, terminal)
        while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            command.pass_on(signal.sigwaitinfo(AWAITED_SIGNALS))
        message, _ = protocol.receive(channel)
    os.waitpid(pid, 0)
    if message is not None:
        return Outcome(*message)
    earlier = (each for each in tree.all_processes() if keeper and each.started < keeper.started)
    tree.kill_orphans(spared={process.pid for process in earlier})
    return LOST


class _Terminal:
    """The caller's controlling terminal. Without one, the methods do nothing."""

    def __init__(self, exits: ExitStack) -> None:
        self._descriptor, self._modes = -1, None
        with suppress(OSError, termios.error):
            self._descriptor = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
            exits.callback(os.close, self._descriptor)
            if self.foreground == os.getpgrp():
                self._modes = termios.tcgetattr(self._descriptor)

    @property
    def foreground(self) -> int | None:
        with suppress(OSError):
            return os.tcgetpgrp(self._descriptor)
        return None

    def give_to(self, group: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError):
            os.tcsetpgrp(self._descriptor, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def take_back(self, resets_modes: bool) -> None:
        """Undo what a killed shell or editor had no chance to undo."""
        if self._modes is None or not (group := self.foreground):
            return
        try:
            os.killpg(group, 0)
        except ProcessLookupError:
            self.give_to(os.getpgrp())
        except PermissionError:
            return
        if resets_modes and self.foreground == os.getpgrp():
            with suppress(termios.error):
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)


class _Command:
    """Passes on the signals that reach the caller and not the command.

    Some commands, such as a shell or `timeout`, move to a process group of their own.
    """

    def __init__(self, pid: int, keeper: int, terminal: _Terminal) -> None:
        self._pid = pid
        self._keeper = keeper
        self._terminal = terminal
        self._had_the_terminal = False

    def pass_on(self, received: signal.struct_siginfo) -> None:
        number, process = received.si_signo, tree.read_process(self._pid)
        if received.si_code == os.CLD_STOPPED and number == signal.SIGCHLD:
            os.kill(self._keeper, signal.SIGCONT)  # Or nobody would see the command end.
        if process is None or process.parent != self._keeper:
            return
        with suppress(ProcessLookupError, PermissionError):
            group = os.getpgid(self._pid)
            if number == signal.SIGCHLD:
                if process.state == "T":
                    self._stop_with(group)
            elif group != os.getpgrp():
                self._pass_to_group(group, number)
            else:
                # A terminal signals the whole group, but reports a hang-up to its leader alone.
                if received.si_code != _SI_KERNEL or number == signal.SIGHUP:
                    os.kill(self._pid, number)
                if number == signal.SIGTSTP:
                    _stop_this_process()

    def _stop_with(self, group: int) -> None:
        """Stop the whole job if the command has stopped itself, or the user would get no prompt."""
        if self._terminal.foreground == group and signal.SIGCONT not in signal.sigpending():
            self._had_the_terminal = group != os.getpgrp()
            os.killpg(0, signal.SIGTSTP)

    def _pass_to_group(self, group: int, number: int) -> None:
        if number == signal.SIGTSTP:
            # Its parent is in another session, so the kernel would drop a SIGTSTP.
            os.killpg(group, signal.SIGSTOP)
            _stop_this_process()
        elif number == signal.SIGCONT:
            if self._had_the_terminal and self._terminal.foreground == os.getpgrp():
                self._terminal.give_to(group)
                self._had_the_terminal = False
            os.killpg(group, number)
        else:
            os.killpg(group, number)


def _stop_this_process() -> None:
    """Returns with a SIGCONT pending, at once if no shell is there to continue this process."""
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
    os.kill(os.getpid(), signal.SIGCONT)


class _AttachedKeeper(Supervisor):
    def run(self, is_quiet: bool) -> Outcome:
        """Sends the command's pid to the caller as soon as it has one."""
        tree.adopt_orphans()
        self._caller = os.getppid()
        try:
            self._start_command(is_quiet)
        except (OSError, ValueError) as error:
            self._record.close(is_over=True)
            rc = 127 if isinstance(error, FileNotFoundError) else 126
            name, cause = getattr(error, "filename", None), getattr(error, "strerror", error)
            return Outcome("broken", rc, problem=f"{name or self._job.argv[0]}: {cause}")
        os.setsid()  # So that a kill of the job's process group spares its cleaner.
        catch_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        with suppress(OSError):
            protocol.send(self._channel, self._pid)
        ending, problem = self._wait_for_command()
        leftovers = self._end_tree(ending)
        return Outcome(
            ending,
            protocol.TIMEOUT_RC if ending == "timed_out" else self._rc,
            leftovers=leftovers,
            stuck=self._has_children,
            problem=problem,
            kept_segments=tuple(self._segments.kept),
        )

    def _start_command(self, is_quiet: bool) -> None:
        job = self._job
        os.chdir(job.directory)
        os.environ["PATH"] = job.env.get("PATH", os.defpath)  # posix_spawnp searches ours.
        # The streams are the user's too, so the job's processes get a pipe to be known by.
        pipe = fcntl.fcntl(os.pipe()[0], fcntl.F_DUPFD, _FIRST_HIGH_DESCRIPTOR)
        if is_quiet:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(2, 1)
        self._pid = os.posix_spawnp(
            job.argv[0],
            list(job.argv),
            self._record.begin(job.env),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
            setsigmask=(),
        )
        self._record.note_command(self._pid, pipe)

    def _read_signals(self) -> None:
        super()._read_signals()
        if os.getppid() == self._caller:
            with suppress(OSError):
                os.kill(self._caller, signal.SIGCHLD)  # The command may have stopped.

    def _give_grace(self, ending: str) -> None:
        if ending != "exited" and self._rc is None:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGHUP)  # An interactive shell ignores SIGTERM.
        super()._give_grace(ending)
