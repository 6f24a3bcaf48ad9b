"""`events.jsonl`: one JSON object to a line, appended as things happen."""

import functools
import json
import operator
import os
import shlex
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from presmoke.model.events import (
    EVENT_TYPES,
    JOURNAL_FORMAT,
    AttemptFinished,
    CardChecked,
    CasesAdded,
    Event,
    RunStarted,
)
from presmoke.model.layout import JOURNAL
from presmoke.record.in_use import is_in_use, mark_in_use
from presmoke.util.errors import PresmokeError
from presmoke.util.files import try_lock

LATEST_TIME = 1e11
"""Dates end in the year 9999."""


class Journal:
    """The only writer of a run directory, for as long as it is open.

    Writing never raises. After a failure, `error` says why and the file gets nothing more, so
    that it has no gap and no end, and cannot read as green.
    """

    def __init__(self, run_dir: Path) -> None:
        self.path = run_dir / JOURNAL
        self.events: list[Event] = []
        self.error: str | None = None
        try:
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
            self._descriptor = os.open(self.path, flags, 0o666)
        except OSError as error:
            raise PresmokeError(f"{self.path}: {error.strerror}") from None
        if not try_lock(self._descriptor):
            os.close(self._descriptor)
            advice = f"`presmoke status {shlex.quote(str(run_dir))}` shows how far it is"
            raise PresmokeError(f"{run_dir}: another presmoke is still writing this run; {advice}")
        mark_in_use(self._descriptor)

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def start_over(self) -> None:
        os.ftruncate(self._descriptor, 0)

    def take_over(self) -> None:
        """Go on where an earlier process stopped, perhaps in the middle of a line."""
        data = self.path.read_bytes()
        self.events, sound = _decode_lines(data, self.path)
        os.ftruncate(self._descriptor, sound)
        if not data[:sound].endswith(b"\n"):
            self._write(b"\n")

    def append(self, event: Event) -> Event:
        """Returns the event with its time."""
        event = replace(event, time=event.time or time.time_ns() // 1000 / 1e6)
        self.events.append(event)
        self._write(encode_json(event) + b"\n")
        return event

    def is_in_place(self) -> bool:
        """A case may have removed the run directory, for example with `git clean`."""
        return os.fstat(self._descriptor).st_nlink > 0

    def take_back_last(self) -> None:
        """Take back the last line, which needs no room on a full disk. `append` goes on."""
        last = self.events.pop()
        if self.error is None:
            size = os.fstat(self._descriptor).st_size
            os.ftruncate(self._descriptor, size - len(encode_json(last)) - 1)

    def _write(self, data: bytes) -> None:
        try:
            while data and self.error is None:
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            self.error = f"{self.path}: {error.strerror}"


def encode_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A path that is not UTF-8.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def read_journal(run_dir: Path) -> list[Event]:
    """The first event is a RunStarted. Events of later releases are left out."""
    return _decode_lines(_read_from(run_dir, 0), run_dir / JOURNAL)[0]


class JournalReader:
    """Reads a journal while it grows, in a way that its writer cannot notice."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self._path = run_dir, run_dir / JOURNAL
        self._offset = self._count = 0
        self._last_bytes = b""
        self.is_live = False
        """Whether a process had the journal open for writing just before the latest `read`."""

    def read(self) -> list[Event]:
        """The events that are new. A last line that is not whole waits for the next call."""
        self.is_live = is_in_use(self._path)
        data = _read_from(self._run_dir, self._offset - len(self._last_bytes))
        if not data.startswith(self._last_bytes):
            raise PresmokeError(f"{self._run_dir}: another run has taken the place of this one")
        data = data[len(self._last_bytes) :]
        if self.is_live:
            data = data[: data.rfind(b"\n") + 1]
            if not (data or self._offset):  # The run has yet to write its first line.
                time.sleep(0.05)
                return self.read()
        try:  # In one call, which is much faster.
            events = list(map(_checked, _decoder().decode_lines(data)))
        except (ValueError, msgspec.MsgspecError):
            whole = _read_from(self._run_dir, 0)[: self._offset] + data
            events = _decode_lines(whole, self._path)[0][self._count :]
        if not self._offset:
            _check_beginning(events, self._path)
        self._offset, self._count = self._offset + len(data), self._count + len(events)
        self._last_bytes = data[-256:] or self._last_bytes
        return events


def _read_from(run_dir: Path, offset: int) -> bytes:
    path = run_dir / JOURNAL
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        raise PresmokeError(f"{run_dir}: not a run directory, since it has no {JOURNAL}") from None
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None


@functools.cache
def _decoder() -> "msgspec.json.Decoder[Event]":
    return msgspec.json.Decoder(functools.reduce(operator.or_, EVENT_TYPES))


def _decode_lines(data: bytes, path: Path) -> tuple[list[Event], int]:
    """The events, and the length of the data without a torn last line."""
    events: list[Event] = []
    sound = len(data)
    lines = data.removeprefix(b"\xef\xbb\xbf").rstrip().split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            event = decode_event(line) if line.strip() else None
        except (ValueError, msgspec.MsgspecError) as error:
            is_torn = type(error) in (msgspec.DecodeError, UnicodeDecodeError)
            if number < len(lines) or not is_torn:
                raise PresmokeError(f"{path}: line {number}: {error}") from None
            sound = data.rfind(line)
        else:
            events += [event] if event else []
    _check_beginning(events, path)
    return events, sound


def _check_beginning(events: list[Event], path: Path) -> None:
    if not events or not isinstance(events[0], RunStarted):
        raise PresmokeError(f"{path}: does not begin with a run_started event")


def decode_event(line: bytes) -> Event | None:
    """None for an event of a later release."""
    try:
        event = _decoder().decode(line)
    except msgspec.ValidationError:
        fields = msgspec.json.decode(line, type=dict[str, Any])
        if fields.get("event") == "run_started":
            _check_format(fields.get("format"))
        known = [kind.__struct_config__.tag for kind in EVENT_TYPES]
        if "event" in fields and fields["event"] not in known:
            return None
        raise
    return _checked(event)


def _checked(event: Event) -> Event:
    if not 0 < event.time < LATEST_TIME:
        raise ValueError(f"its time, {event.time:g}, is not one in seconds since the epoch")
    if type(event) is RunStarted:
        _check_format(event.format)
        for case in event.plan.cases:
            _check_name(case.file_name)
    elif type(event) is CasesAdded:
        for case in event.cases:
            _check_name(case.file_name)
    elif type(event) is AttemptFinished:
        _check_name(event.directory)
    elif type(event) is CardChecked and event.log_file:
        for name in event.log_file.split("/"):
            _check_name(name)
    return event


def _check_format(version: object) -> None:
    if version != JOURNAL_FORMAT:
        raise ValueError(f"format {version} needs a newer presmoke")


def _check_name(name: str) -> None:
    """A downloaded journal must not make reports read or write outside its directory."""
    if "/" in name or "\0" in name or name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not the name of a file")
