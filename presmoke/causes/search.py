"""Run the readers over a log, a block at a time."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

from presmoke.causes.choice import choose_cause, last_words
from presmoke.causes.error import Error, Errors, Rank, Reader
from presmoke.causes.log import Log
from presmoke.causes.readers import READERS

BLOCK_BYTES, LAST_BLOCK_BYTES = 2**14, 2**12
OVERLAP_BYTES = 100
"""Blocks overlap by more than a marker takes."""
MAX_ERRORS = 100
"""The most errors that one reader takes from one log."""
MAX_LINES = 300
"""The most lines that one reader gets. Past a limit, it only gets the last marked lines."""
LAST_LINES = 30

# `-Werror`, `max error: 0.001` and `failed: 0` may stand in every line. The commonest comes first.
_NOT_HARMLESS = rb"(?!: 0\.)(?<!werror)(?![a-z]*[ :=]+(?:0\b|\d+\.\d))"
_WORDS = {
    word: re.compile(re.escape(word) + _NOT_HARMLESS) for reader in READERS for word in reader.words
}


def find_errors(log: Log) -> Errors:
    searches = [_Search(reader, log) for reader in READERS]
    for offset, block, words in _blocks(log):
        for search in searches if words else ():
            if not words.isdisjoint(search.reader.words):
                search.run(offset, block)
    found = _distinct([error for search in searches for error in search.found])
    if all(error.rank is Rank.WRAPPER for error in found):
        found += last_words(log, found[0] if found else None)
    last_line = None
    if found and all(error.rank > Rank.FATAL for error in found):
        last_line = "".join(error.key for error in last_words(log, None))
    is_complete = all(search.is_complete for search in searches)
    return Errors(found, is_complete, last_line, choose_cause(found, log))


def _blocks(log: Log) -> Iterator[tuple[int, bytes, set[bytes]]]:
    """Each block's offset, its bytes, and the readers' words that it holds."""
    ends = [log.end, *range(log.end - LAST_BLOCK_BYTES, log.start, -BLOCK_BYTES), log.start]
    for start, end in pairwise(reversed(ends)):
        block = log.read(start, end + OVERLAP_BYTES)
        lower = block.lower()
        # This is where the time goes, and CPython's fastest search is the one backwards.
        words = [word for word in _WORDS if lower.rfind(word) >= 0]
        if end == log.end:
            yield start, block, set(_WORDS)
        elif words:
            yield start, block, {word for word in words if _WORDS[word].search(lower)}


class _Search:
    """One reader's way through one log."""

    def __init__(self, reader: Reader, log: Log) -> None:
        self.reader, self._log = reader, log
        self.found: list[Error] = []
        self.is_complete = True
        self._read_up_to = self._lines_read = 0

    def run(self, offset: int, block: bytes) -> None:
        is_last = offset + len(block) == self._log.end
        if not (self.is_complete or is_last):
            return
        markers = (pattern for start, pattern in _markers(self.reader) if block.rfind(start) >= 0)
        matches = (match for marker in markers for match in marker.finditer(block))
        positions = sorted(offset + match.start() for match in matches)
        for position in positions:
            if len(self.found) >= MAX_ERRORS or self._lines_read >= MAX_LINES:
                self.is_complete = False
                break
            self._read(position)
        for position in positions[-LAST_LINES:] if is_last else ():
            self._read(position)

    def _read(self, position: int) -> None:
        if position >= self._read_up_to:
            line = self._log.line_at(position)
            self._read_up_to, self._lines_read = line.end, self._lines_read + 1
            if error := self.reader.read(line, self._log):
                self.found.append(error)
                self._read_up_to = max(line.end, error.extent.stop)


@cache
def _markers(reader: Reader) -> list[tuple[bytes, re.Pattern[bytes]]]:
    """Each marker after the plain text that it begins with, which is faster to look for."""
    markers = [marker.encode() for marker in reader.markers]
    return [(re.split(rb"[\\(\[.]|.[?*+{]", marker)[0], re.compile(marker)) for marker in markers]


def _distinct(errors: list[Error]) -> list[Error]:
    """A line counts for the first reader that took it. Source that a traceback quotes does not."""
    by_line = {error.line.offset: error for error in reversed(errors)}
    quoted = [error.extent for error in by_line.values() if error.extent]
    return [
        error
        for offset, error in sorted(by_line.items())
        if error.extent or error.rank < Rank.PLAIN or not any(offset in each for each in quoted)
    ]
