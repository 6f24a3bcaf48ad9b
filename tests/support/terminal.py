"""A real pseudo-terminal, with a program as the leader of its session."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress


class Terminal:
    def __init__(self, argv, env, cwd):
        self._master, slave = os.openpty()
        self.resize(24, 80)
        self.process = subprocess.Popen(
            argv,
            env={**env, "TERM": "dumb"},
            cwd=cwd,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=_take_the_terminal,
        )
        os.close(slave)
        self._unread = ""

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, pattern, timeout=30):
        """Read up to the next match of the pattern, and return that match."""
        give_up = time.monotonic() + timeout
        while not (match := re.search(pattern, self._unread)):
            assert time.monotonic() < give_up, f"no {pattern!r} in {self._unread!r}"
            if select.select([self._master], [], [], 0.1)[0]:
                with suppress(OSError):
                    self._unread += os.read(self._master, 4096).decode(errors="replace")
        self._unread = self._unread[match.end() :]
        return match

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    @property
    def foreground(self):
        return os.tcgetpgrp(self._master)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None
        return self.process.wait(60)


def _take_the_terminal():
    """As a terminal emulator would, whatever the process that runs the tests ignores."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for name in ("SIGINT", "SIGQUIT", "SIGHUP", "SIGTSTP", "SIGTTIN", "SIGTTOU"):
        signal.signal(getattr(signal, name), signal.SIG_DFL)
