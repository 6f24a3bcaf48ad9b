"""Turn SIGINT, SIGTERM and SIGHUP into an orderly end, and likewise the end of a CI job."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

POLL_INTERVAL_S = 0.25
SAME_REQUEST_S = 0.3


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.number = number


def once_per_request(handle: Callable[[int], object]) -> Callable[[int, object], None]:
    """A signal handler that drops the signals which only repeat an earlier one.

    A second request skips teardowns, and one request often arrives twice: wrappers such as
    `timeout` pass on what the whole group got, and a shell's death brings SIGHUP.
    """
    last_at: float | None = None

    def handler(number: int, frame: object) -> None:
        nonlocal last_at
        now = time.monotonic()
        if last_at is None or (number != signal.SIGHUP and now - last_at >= SAME_REQUEST_S):
            last_at = now
            handle(number)

    return handler


class Interrupts:
    """Collects signals. Where nothing would be lost, `raising` makes them unwind the stack."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.listener: Callable[[], object] = lambda: None
        self._raises = False

    def install(self) -> None:
        handler = once_per_request(self._handle)
        signal.signal(signal.SIGINT, handler)
        signal.signal(signal.SIGTERM, handler)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, handler)

    @contextmanager
    def raising(self) -> Iterator[None]:
        self._raises = True
        try:
            if self.received:
                raise Interrupted(self.received[0])
            yield
        finally:
            self._raises = False

    def _handle(self, number: int) -> None:
        self.received.append(number)
        if self._raises:
            self._raises = False
            raise Interrupted(number)
        self.listener()


def is_in_ci(environ: Mapping[str, str]) -> bool:
    return environ.get("CI", "").lower() not in ("", "0", "false")


@contextmanager
def ending_with_the_job(environ: Mapping[str, str]) -> Iterator[None]:
    """With CI set, this process gets SIGHUP once the job's shell is gone. nohup ignores that.

    A job may be cancelled by killing its shell, which sends presmoke no signal.
    It polls: PR_SET_PDEATHSIG sees only the parent, and also fires when one of its threads ends.
    """
    if not is_in_ci(environ):
        yield
        return
    links, is_over = _links_to_the_shell(), threading.Event()

    def watch() -> None:
        while not is_over.wait(POLL_INTERVAL_S):
            if any(_parent_of(child) != parent for child, parent in links):
                os.kill(os.getpid(), signal.SIGHUP)
                return

    # The thread inherits the mask, and must not take a signal that is meant for exec's command.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    threading.Thread(target=watch, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield
    finally:
        is_over.set()


def _links_to_the_shell() -> list[tuple[int, int]]:
    """Child and parent, from this process up through the wrappers that the job started."""
    links = [(os.getpid(), os.getppid())]
    while (parent := _parent_of(links[-1][1])) and _is_of_the_job(parent):
        links.append((links[-1][1], parent))
    return links


def _parent_of(pid: int) -> int | None:
    if pid == os.getpid():
        return os.getppid()
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def _is_of_the_job(pid: int) -> bool:
    with suppress(OSError):
        has_ci = b"\0CI=" in b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
        return has_ci and os.getsid(pid) == os.getsid(0)
    return False
