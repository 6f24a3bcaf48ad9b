"""Fork keepers on request, and clean up after one that is killed."""

import os
import resource  # noqa: F401  Or os.wait4 would load it again in each keeper.
import select
import signal
import socket
from contextlib import suppress
from pathlib import Path

from presmoke.keeper import protocol, tree
from presmoke.keeper.supervisor import catch_signals, signal_pipe
from presmoke.keeper.watch import serve
from presmoke.util.files import remove_tree


def main(descriptor: int) -> None:
    """Runs until the caller has closed `descriptor` and every keeper has ended."""
    os.set_inheritable(descriptor, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    tree.adopt_orphans()
    ForkServer(socket.socket(fileno=descriptor)).run()
    os._exit(0)  # The caller is waiting, and there is nothing to finalise.


class ForkServer:
    def __init__(self, caller: socket.socket) -> None:
        self._caller = caller
        self._signals = signal_pipe()
        catch_signals()
        # Holding a keeper's end of its socket delays the caller's end of file. So the caller
        # learns of a keeper's death, and reuses its card, only when the orphans are gone.
        self._channels: dict[int, int] = {}
        self._to_remove: list[Path] = []

    def run(self) -> None:
        watched = [self._caller.fileno(), self._signals]
        while self._channels or self._caller.fileno() in watched:
            readable, _, _ = select.select(watched, [], [])
            if self._signals in readable:
                os.read(self._signals, 4096)
                self._reap_keepers()
            if self._caller.fileno() in readable and not self._read_order():
                watched.remove(self._caller.fileno())
        for directory in self._to_remove:
            with suppress(OSError):
                remove_tree(directory)

    def _read_order(self) -> bool:
        """Returns whether the caller is still there."""
        message, descriptors = protocol.receive(self._caller)
        match message:
            case protocol.FORK:
                self._fork_keeper(descriptors[0])
            case (protocol.REMOVE, directory):
                self._to_remove.append(Path(directory))
        return message is not None

    def _fork_keeper(self, channel: int) -> None:
        try:
            pid = os.fork()
        except OSError:
            os.close(channel)
            return
        if pid:
            self._channels[pid] = channel
            return
        exit_code = 1
        try:
            self._caller.close()
            for descriptor in (self._signals, *self._channels.values()):
                os.close(descriptor)
            own_channel = socket.socket(fileno=channel)
            with suppress(OSError):
                protocol.send(own_channel, os.getpid())
            serve(own_channel)
            exit_code = 0
        finally:
            os._exit(exit_code)

    def _reap_keepers(self) -> None:
        dead: dict[int, int] = {}
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] in self._channels:
                    dead[reaped[0]] = reaped[1]
        channels = [self._channels.pop(pid) for pid in dead]
        if any(dead.values()):
            tree.kill_orphans(spared=self._channels)
        for channel in channels:
            os.close(channel)
