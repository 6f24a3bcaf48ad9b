"""What a run prints: a live panel on a terminal, and plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from presmoke.model.events import CardExcluded, Event, HostLost, Warned
from presmoke.record.fold import RecordBuilder
from presmoke.record.run import RunRecord
from presmoke.report import summaries
from presmoke.report.console.commentary import Commentary
from presmoke.report.console.output import Line, Output, Span, is_terminal
from presmoke.report.console.progress import RunProgress
from presmoke.report.console.summary import summary
from presmoke.report.templates import Templates
from presmoke.util.interrupts import is_in_ci

if TYPE_CHECKING:
    from presmoke.report.console.live import Panel
    from presmoke.report.console.stream import Stream

SUCCESS_LINE = "execute samples success"
FAILURE_LINE = "execute samples failed"
TICK_S = 0.2


class Console:
    """Call `begin`, then `show` with each event after the builder has it, and always `close`.

    In between, a thread of its own keeps the clocks going. It shares `_lock` with the callers.
    """

    def __init__(
        self,
        verbose: bool = False,
        quiet: bool = False,
        slow_after: float = 60,
        heartbeat: float = 30,
        streams: bool = False,
    ) -> None:
        self._verbose, self._quiet = verbose, quiet
        self._slow_after, self._heartbeat = slow_after, heartbeat
        self._stdout, self._stderr = Output(sys.stdout), Output(sys.stderr)
        self._panel: Panel | None = None
        self._streams = streams
        self._stream: Stream | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._clock = threading.Thread(target=self._keep_time, name="console", daemon=True)
        self._last_printed = time.monotonic()

    def begin(self, builder: RecordBuilder) -> None:
        self._progress = RunProgress(builder.record)
        self._commentary = Commentary(builder, self._progress, self._verbose, self._quiet)
        self._print([self._commentary.opening()])
        if self._streams:
            from presmoke.report.console.stream import Stream

            self._stream = Stream(builder.record, self._stdout)
        elif not self._quiet and _is_interactive():
            from presmoke.report.console.live import Panel

            self._panel = Panel(self._stdout, self._progress)
        self._clock.start()

    def show(self, event: Event) -> None:
        with self._lock:
            self._progress.note(event)
            if self._stream:
                self._stream.note(event)
            if lines := list(self._commentary.on(event)):
                self._print(lines)
        match event:
            case CardExcluded():
                card = summaries.place(self._progress.record, event.host, [event.card])
                self.warn(f"{card} is left out: {event.reason}")
            case HostLost():
                self.warn(f"host {event.host} was lost: {event.reason}")
            case Warned():
                self.warn(event.message)

    def close(self) -> None:
        """Stop the clock and take the panel away. Call it after the run's last event."""
        self._closed.set()
        if self._clock.ident is not None:
            self._clock.join()
            self._print(self._commentary.overdue(float("inf")))
        if self._stream:
            self._stream.close()
            self._stream = None
        if self._panel:
            self._panel.close()
            self._panel = None

    def summarise(self, record: RunRecord, templates: Templates) -> None:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self._tell_github(record, templates)
        self._print(summary(record))

    def last_line(self, passed: bool) -> None:
        """Print the line that callers compare, which is never in colour."""
        (self._stdout if passed else self._stderr).print(
            [[SUCCESS_LINE if passed else FAILURE_LINE]]
        )

    def say(self, line: str) -> None:
        self._print([[line]])

    def warn(self, message: str) -> None:
        line: Line = [Span("warning: ", "yellow"), message]
        with self._lock:
            if self._panel and sys.stderr.isatty():
                self._panel.print([line])  # The next redraw would wipe it off the screen.
            else:
                self._send(self._stderr, [line])

    def _print(self, lines: Iterable[Line]) -> None:
        with self._lock:
            if lines := list(lines):
                self._send(self._panel or self._stdout, lines)
                self._last_printed = time.monotonic()

    def _send(self, target: "Output | Panel", lines: list[Line]) -> None:
        if self._stream:
            self._stream.later(partial(target.print, lines))
        else:
            target.print(lines)

    def _keep_time(self) -> None:
        while not self._closed.wait(TICK_S):
            with self._lock:
                now = time.time()
                self._print(self._commentary.overdue(now))
                if not self._quiet:
                    self._print(self._commentary.slow_stages(now, self._slow_after))
                if self._panel:
                    self._panel.refresh(now)
                elif not self._quiet and time.monotonic() - self._last_printed >= self._heartbeat:
                    self._print([self._commentary.heartbeat(now)])

    def _tell_github(self, record: RunRecord, templates: Templates) -> None:
        from presmoke.report import github

        self._stdout.write("".join(github.annotations(record, os.environ)))
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            try:
                github.append_step_summary(record, templates, path)
            except OSError as error:
                self.warn(f"cannot write the step summary to {path}: {error.strerror}")


def _is_interactive() -> bool:
    """Whether a person sees stdout. Some CI systems give a job a terminal, and record it."""
    return is_terminal(sys.stdout) and not is_in_ci(os.environ)
