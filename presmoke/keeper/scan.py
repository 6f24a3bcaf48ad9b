"""Look for patterns in output as it streams past, also in what the log has no room for."""

import re
from collections.abc import Sequence

from presmoke.accel.codes import find_mentions
from presmoke.keeper import patterns

BLOCK_BYTES = 2**20
OVERLAP_BYTES = 4096
MAX_LINE_CHARS = 500

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_SKIP_LINE = re.compile(r"^SKIP: (.*)", re.MULTILINE)

END_BYTES = 2**14
"""Only the end of the output is searched for the rarer ways to say that memory ran out."""
_MEMORY = re.compile(rb"mem|alloc|oom|hbm")
_NO_MEMORY = (
    rb"\boom\b|bad_alloc|memoryerror|out[ _]of[ _](?:\w+[ _])?(?:memory|hbm)|enomem"
    rb"|(?:no|not enough|insufficient|lack of|low on) (?:\w+ ){0,3}(?:memory|hbm)\b"
    rb"|(?:memory|hbm)\b[^\n]{0,80}(?:exhausted|insufficient|not enough|less than|ran out|is full)"
    rb"|(?:failed to|cannot|can't|could not|unable to) (?:m?alloc|reserve)"
    rb"|alloc\w*[^\n]{0,40} fail|resource_?exhausted"
)


class Scanner:
    """Searches in blocks that overlap, so memory stays flat and a match can span two."""

    def __init__(self, expect: Sequence[str], forbid: Sequence[str]) -> None:
        self._expect = expect
        self._forbid = forbid
        self._pending = bytearray()
        self.expected: list[str] = []
        self.forbidden: str | None = None
        self.codes: dict[str, None] = {}
        self.expected_codes: dict[str, None] = {}
        """Those that lie within a match of an `expect` pattern."""
        self.skip_line: str | None = None
        self.last_line = ""
        self.says_out_of_memory = False
        self.problem: str | None = None
        """Why the patterns could not be judged."""

    def feed(self, data: bytes) -> None:
        self._pending += data
        if len(self._pending) < BLOCK_BYTES:
            return
        # Cut at line ends where there are any, so that ^ and $ keep their meaning.
        end = self._pending.rfind(b"\n", BLOCK_BYTES // 2) + 1 or len(self._pending)
        self._search(self._pending[:end])
        keep_from = self._pending.find(b"\n", end - OVERLAP_BYTES, end) + 1 or end - OVERLAP_BYTES
        del self._pending[:keep_from]

    def stop_matching(self, unflushed: bytes = b"") -> None:
        """Call it before a job is ended: what that makes it print is no result of its own.

        `unflushed` is what its processes have printed, and still hold in their buffers.
        """
        if self._forbid and (self._pending or unflushed):
            self._search(self._pending + unflushed)
        self._expect = self._forbid = ()

    def finish(self) -> None:
        if self._pending:
            self._search(self._pending)
            if not self.says_out_of_memory and _MEMORY.search(
                end := self._pending[-END_BYTES:].lower()
            ):
                self.says_out_of_memory = re.search(_NO_MEMORY, end) is not None

    def _search(self, block: bytearray) -> None:
        text = block.decode(errors="replace")
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        if "\x1b" in text:
            text = _COLOUR.sub("", text)
        for pattern in self._expect:
            if pattern not in self.expected and self._matches(pattern, text):
                self.expected.append(pattern)
        for pattern in self._forbid:
            if self.forbidden is None and self._matches(pattern, text):
                self.forbidden = pattern
        for code, (start, end) in find_mentions(text).items():
            self.codes[code] = None
            if any(self._matches(pattern, text, (start, end)) for pattern in self._expect):
                self.expected_codes[code] = None
        self.says_out_of_memory |= "ut of memory" in text or "OutOfMemory" in text
        if self.skip_line is None and "SKIP: " in text and (match := _SKIP_LINE.search(text)):
            self.skip_line = match[1].strip()[:MAX_LINE_CHARS]
        if last_line := text.rstrip().rpartition("\n")[2].strip():
            self.last_line = last_line[:MAX_LINE_CHARS]

    def _matches(self, pattern: str, text: str, at: tuple[int, int] | None = None) -> bool:
        """After one pattern that cannot be judged, no other is tried."""
        if self.problem is None:
            try:
                return patterns.matches(pattern, text, at)
            except TimeoutError:
                self.problem = (
                    f"the pattern {pattern!r} took over {patterns.TIME_LIMIT_S} s on its output: "
                    "simplify it"
                )
            except Exception as error:  # The keeper must still see its command to the end.
                self.problem = f"the pattern {pattern!r} cannot be matched: {error!r}"
        return False
