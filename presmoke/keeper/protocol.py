"""What a keeper and its caller say to each other over a Unix socket."""

import marshal
import os
import signal
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_DESCRIPTORS = 250
_LENGTH_BYTES = 4

FORK = "fork"
REMOVE = "remove"
STOP = "stop"
KILL = "kill"

TIMEOUT_RC = 124

LINGER_S = 0.2
"""For helpers such as `tee`, which are about to end by themselves when the command exits."""
GRACE_S = 2.0
"""From SIGTERM to SIGKILL."""
DUMP_S = 30.0
"""The longest that a job's `dump_program` may add to that."""
STUCK_AFTER_S = 10.0
"""A process in the driver survives SIGKILL, perhaps for ever."""


class Job(NamedTuple):
    argv: Sequence[str]
    env: dict[str, str]
    directory: str
    timeout: float
    logs: Sequence[tuple[str, str]] = ()
    """Each log's path, and the title that it gets if it is new. With none, output is returned."""
    opening: str = ""
    closing: str = ""
    """A format with `rc` and `duration`."""
    log_limit: int = 2**20
    expect: Sequence[str] = ()
    forbid: Sequence[str] = ()
    grace: float = GRACE_S
    stacks_file: str = ""
    """Where its Python processes write their stacks. With one, a timeout leaves evidence."""
    outlasts_a_stop: bool = False
    """It tidies up, so only a stop that is to take effect at once ends it."""
    dump_program: str = ""
    """After a timeout, SIGKILL waits for the processes of this name."""
    masks_secrets: bool = True
    """False only for captured output that the caller never shows as it is."""


class Outcome(NamedTuple):
    """How a job ended. Most fields are those of the StageFinished event."""

    ending: str
    rc: int | None = None
    duration_s: float = 0.0
    cpu_s: float = 0.0
    peak_memory_kb: int = 0
    output: tuple[int, int] = (0, 0)
    leftovers: tuple[str, ...] = ()
    stuck: bool = False
    codes: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    forbidden: str | None = None
    skip_line: str | None = None
    last_line: str = ""
    problem: str | None = None
    log_error: str | None = None
    captured: bytes = b""
    says_out_of_memory: bool = False
    hung: tuple[tuple[int, str, str, str, str], ...] = ()
    expected_codes: tuple[str, ...] = ()
    lost_keeper: bool = False
    """Someone ended its keeper, so the job may have been sound."""
    kept_segments: tuple[str, ...] = ()
    """Files in /dev/shm that the killed job may have left, and that are not provably its own."""

    @property
    def was_killed(self) -> bool:
        """Whether a process of the job may have ended without cleaning up after itself."""
        return self.ending != "exited" or bool(self.leftovers) or self.rc == 128 + signal.SIGKILL


def send(channel: socket.socket, message: Any, descriptors: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)
    data = len(body).to_bytes(_LENGTH_BYTES, "big") + body
    sent = socket.send_fds(channel, [data], descriptors) if descriptors else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    """A message and the descriptors that came with it. None when the other side is gone."""
    try:
        head, descriptors, _, _ = socket.recv_fds(channel, _LENGTH_BYTES, MAX_DESCRIPTORS)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        length = int.from_bytes(head, "big")
        body = b""
        while len(body) < length and (part := channel.recv(length - len(body))):
            body += part
    except OSError:
        return None, []
    return (marshal.loads(body) if 0 < length == len(body) else None), descriptors
