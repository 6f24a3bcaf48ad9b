"""End a session in good order on SIGINT, SIGTERM and SIGHUP."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from presmoke.keeper.supervisor import ENDING_SIGNALS
from presmoke.util.interrupts import once_per_request


@contextmanager
def redirecting_signals(listener: Callable[[int], object]) -> Iterator[None]:
    """pytest may be a guest in this process, so the old handlers come back."""
    handler = once_per_request(listener)
    with ExitStack() as exits:
        for number in ENDING_SIGNALS:
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN
            if threading.current_thread() is threading.main_thread() and not is_under_nohup:
                before = signal.signal(number, handler)
                exits.callback(signal.signal, number, before or signal.SIG_DFL)
        yield
