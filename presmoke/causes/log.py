"""Read a stage's output line by line from any offset, without colours and prefixes."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

MAX_LINE_BYTES = 2000
"""The rest of a longer line is not read."""
REACH_BYTES = 2**18
"""How far from a line its neighbours are looked for."""

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# torchrun, Ray and vLLM, mpirun, and srun or `ctest -V`.
_PROCESS = re.compile(
    r"(?:\[(?:rank|default|gw)?\d+\]: ?|\([^()]{0,60}pid=\d+[^()]{0,60}\) "
    r"|\[\d+,\d+\]<std\w+>: ?| {0,2}\d{1,4}: )*"
)
_LEVEL = r"DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL"
_FIELD = (
    rf"(?:\d[\d/T.,:+-]{{3,}}Z?(?![\w.])|(?:{_LEVEL})\b|\[[^\[\]]{{1,120}}\]|\w+\(\d+,[^()]*\)"
    r"|\w+\.py:\d+\]|[\w.]+(?= - )|[-|](?= )|:)"
)
_LOGGER = re.compile(rf"\[?[DIWEF]\d{{3,4}} [\d:.]+ [^\]]*\] ?|{_FIELD}(?: *{_FIELD}){{0,12}} ?")
_TIME = re.compile(r"\d\d:\d\d:\d\d")
_LEVEL_IN_PREFIX = re.compile(rf"^\[?[DIWEF](?=\d{{3,4}} )|\b(?:{_LEVEL})\b")
_INFO = re.compile(
    r"\s*(?:\[[^\[\]]{0,60}\] ?){0,3}?"
    r"(?:(?i:\[ *(?:info|debug|trace) *[\]|]|(?:info|debug):)|(?:INFO|DEBUG)\b(?![=_]))"
)


class Line(NamedTuple):
    offset: int
    end: int
    """The offset of the next line."""
    text: str
    """Without the prefixes, but with its indentation."""
    process: str
    """The prefix that names the rank or the worker which printed it."""
    level: str
    """The first letter of the level in a logger's prefix, if that is in capitals."""
    prefix: str = ""
    """The logger's whole prefix."""

    @property
    def is_info(self) -> bool:
        """Whether the program itself marks the line as INFO, DEBUG or TRACE."""
        return self.level in ("D", "I") or any(map(_INFO.match, (self.prefix, self.text)))


class Log:
    """The bytes of an open file from `start` to `end`, printed by a stage with this exit code."""

    def __init__(self, descriptor: int, start: int, end: int, exit_code: int | None) -> None:
        self._descriptor = descriptor
        self.start, self.end, self.exit_code = start, end, exit_code

    def read_exactly(self, start: int, end: int) -> bytes:
        start = max(start, self.start)
        return os.pread(self._descriptor, max(0, min(end, self.end) - start), start)

    def read(self, start: int, end: int) -> bytes:
        """These bytes, with a newline for each carriage return. Offsets stay as they are."""
        data = self.read_exactly(start, end)
        return data.replace(b"\r\n", b" \n").replace(b"\r", b"\n") if b"\r" in data else data

    def line_at(self, offset: int) -> Line:
        """The line that holds this byte. Of a very long one, the part around it."""
        before = self.read(offset - MAX_LINE_BYTES // 2, offset).rpartition(b"\n")[2]
        start = offset - len(before)
        data, newline, _ = self.read(start, start + MAX_LINE_BYTES).partition(b"\n")
        return _parse(data, start, start + len(data) + len(newline))

    def after(self, line: Line, limit: int) -> Iterator[Line]:
        """Up to `limit` lines that the same process printed next."""
        return islice((x for x in self.forwards(line.end) if x.process == line.process), limit)

    def before(self, line: Line, limit: int) -> Iterator[Line]:
        """Up to `limit` lines that the same process printed earlier, the nearest first."""
        return islice((x for x in self.backwards(line.offset) if x.process == line.process), limit)

    def backwards(self, offset: int) -> Iterator[Line]:
        reach = max(self.start, offset - REACH_BYTES)
        while offset > reach:
            data = self.read(offset - MAX_LINE_BYTES, offset)
            if not data:  # Someone has cut the file short.
                return
            pieces = data.splitlines(keepends=True)
            for piece in reversed(pieces[1:] or pieces):  # The first may be half a line.
                offset -= len(piece)
                yield _parse(piece, offset, offset + len(piece))

    def forwards(self, offset: int) -> Iterator[Line]:
        reach = offset + REACH_BYTES
        while offset < reach and (data := self.read(offset, offset + MAX_LINE_BYTES)):
            pieces = data.splitlines(keepends=True)
            for piece in pieces[:-1] or pieces:
                yield _parse(piece, offset, offset + len(piece))
                offset += len(piece)


def _parse(data: bytes, offset: int, end: int) -> Line:
    text, process, level, prefix = data.decode(errors="replace"), "", "", ""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if found := _PROCESS.match(text):
        process, text = found[0].strip(), text[found.end() :]
    if (found := _LOGGER.match(text)) and _TIME.search(found[0]):
        prefix = found[0]
        named = _LEVEL_IN_PREFIX.search(prefix)
        level, text = named[0].lstrip("[")[0] if named else "", text[found.end() :]
    return Line(offset, end, text.rstrip(), process, level, prefix)
