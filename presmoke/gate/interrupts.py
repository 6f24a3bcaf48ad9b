"""Turn SIGINT, SIGTERM and SIGHUP into an orderly end."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.number = number


class Interrupts:
    """Collects signals. Where nothing would be lost, `raising` makes them unwind the stack."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.listener: Callable[[], object] = lambda: None
        self._raises = False

    def install(self) -> None:
        signal.signal(signal.SIGINT, self._handle)
        signal.signal(signal.SIGTERM, self._handle)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(signal.SIGHUP, self._handle)

    @contextmanager
    def raising(self) -> Iterator[None]:
        self._raises = True
        try:
            if self.received:
                raise Interrupted(self.received[0])
            yield
        finally:
            self._raises = False

    def _handle(self, number: int, frame: object) -> None:
        self.received.append(number)
        if self._raises:
            self._raises = False
            raise Interrupted(number)
        self.listener()
