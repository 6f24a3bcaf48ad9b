"""Run the readers over a log, a block at a time."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise

from presmoke.causes.error import Error, Errors, Rank, Reader, Scope
from presmoke.causes.log import Log
from presmoke.causes.readers import READERS
from presmoke.causes.wording import rank_of

BLOCK_BYTES, LAST_BLOCK_BYTES = 2**14, 2**12
OVERLAP_BYTES = 100
"""More than a marker takes."""
MAX_ERRORS = 100
"""Of one reader in one log."""
MAX_LINES = 300
"""That one reader is given. Past either limit, it only gets the log's last marked lines."""
LAST_LINES = 30

# `-Werror`, `max error: 0.001` and `failed: 0` may stand in every line. The commonest comes first.
_NOT_HARMLESS = rb"(?!: 0\.)(?<!werror)(?![a-z]*[ :=]+(?:0\b|\d+\.\d))"
_WORDS = {
    word: re.compile(re.escape(word) + _NOT_HARMLESS) for reader in READERS for word in reader.words
}
_PROGRESS = re.compile(r"\s*$|\[ *\d+[%/]|-- |\+ |\S*make(?:\[\d+\])?: |\s*Start +\d+: |\W+$")


def find_errors(log: Log) -> Errors:
    searches = [_Search(reader, log) for reader in READERS]
    for offset, block, words in _blocks(log):
        for search in searches if words else ():
            if not words.isdisjoint(search.reader.words):
                search.run(offset, block)
    found = _distinct([error for search in searches for error in search.found])
    if all(error.rank is Rank.WRAPPER for error in found):
        found += _last_words(log, found[0] if found else None)
    last_line = "".join(error.key for error in _last_words(log, None))
    return Errors(found, all(search.is_complete for search in searches), last_line)


def _blocks(log: Log) -> Iterator[tuple[int, bytes, set[bytes]]]:
    """Each with the readers' words that it holds. They are counted off from the end."""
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
        matches = (match for marker in _markers(self.reader) for match in marker.finditer(block))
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
def _markers(reader: Reader) -> list[re.Pattern[bytes]]:
    return [re.compile(marker.encode()) for marker in reader.markers]


def _distinct(errors: list[Error]) -> list[Error]:
    """A line counts for the first reader that took it. Source that a traceback quotes does not."""
    by_line = {error.line.offset: error for error in reversed(errors)}
    quoted = [error.extent for error in by_line.values() if error.extent]
    return [
        error
        for offset, error in sorted(by_line.items())
        if error.extent or error.rank < Rank.PLAIN or not any(offset in each for each in quoted)
    ]


def _last_words(log: Log, wrapper: Error | None) -> list[Error]:
    """What a program printed before it failed, if no line looks like an error."""
    end = log.end
    if wrapper:
        end = wrapper.extent.start if wrapper.extent else wrapper.line.offset
    for line in islice(log.backwards(end), LAST_LINES):
        if not _PROGRESS.match(line.text):
            return [Error(line, line.text.strip(), rank_of(line.text, Rank.LAST_LINE), Scope.CASE)]
        if wrapper and line.text:
            break
    return []
