"""Error codes of the Ascend runtime. The meanings are Huawei's; the grouping is ours.

Keepers load this module, so it imports only the standard library.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class RuntimeCode(NamedTuple):
    group: str
    """A value of `CodeGroup`."""
    meaning: str
    reason: str = ""
    """The runtime's own text, which it prints in place of the number."""
    task_code: str = ""
    """The task scheduler's number for the same error."""


_CORE = "card or kernel"
RUNTIME_CODES = {
    "EJ0001": RuntimeCode("busy", "the previous job is still running"),
    "EJ0003": RuntimeCode("busy", "port taken"),
    "EI0019": RuntimeCode("busy", "port taken"),
    "EL0005": RuntimeCode("busy", "device occupied or resetting"),
    "EL0015": RuntimeCode("busy", "device held by another container, or forbidden"),
    "507010": RuntimeCode("device", "heartbeat lost", "lost heartbeat"),
    "507033": RuntimeCode("device", "device start failed", "device retain error"),
    "507053": RuntimeCode("device", "uncorrectable memory error", "device mem error"),
    "507054": RuntimeCode("device", "uncorrectable memory error", "hbm Multi-bit ECC error"),
    "507901": RuntimeCode("device", "connection to the device lost", "hdc disconnect"),
    "EL0001": RuntimeCode("device", "device absent or abnormal"),
    "EZ2001": RuntimeCode("device", "core error with a hardware fault"),
    "207001": RuntimeCode("memory", "memory allocation failed", "driver error:out of memory"),
    "207018": RuntimeCode("memory", "out of device memory", "device oom"),
    "EL0004": RuntimeCode("memory", "memory allocation failed"),
    "EL0018": RuntimeCode("memory", "out of host memory"),
    "EL0019": RuntimeCode("memory", "out of device memory"),
    "507048": RuntimeCode(
        "communication", "task timeout, often a missing peer", "fftsplus timeout"
    ),
    "507056": RuntimeCode("communication", "link down", "device network link error"),
    "EI0002": RuntimeCode("communication", "a peer is silent"),
    "EI0006": RuntimeCode("communication", "connection timeout"),
    "507001": RuntimeCode(_CORE, "task scheduler error", "task exception"),
    "507011": RuntimeCode(_CORE, "model execution failed", "model execute failed"),
    "507014": RuntimeCode(_CORE, "AI core timeout", "aicore timeout", "0x25"),
    "507015": RuntimeCode(_CORE, "AI core exception", "aicore exception", "0x26"),
    "507017": RuntimeCode(_CORE, "AI CPU core timeout", "aicpu timeout", "0x28"),
    "507018": RuntimeCode(_CORE, "AI CPU core exception", "aicpu exception", "0x2a"),
    "507034": RuntimeCode(_CORE, "vector core timeout", "vector core timeout", "0x30"),
    "507035": RuntimeCode(_CORE, "vector core exception", "vector core exception", "0x31"),
    "507046": RuntimeCode(_CORE, "stream synchronisation timeout", "stream sync timeout"),
    "507057": RuntimeCode(
        _CORE, "a peer's memory, or an access out of bounds", "suspect remote error"
    ),
    "507899": RuntimeCode(_CORE, "driver error", "driver error:internal error"),
    "EZ9999": RuntimeCode(_CORE, "operator error"),
    "107000": RuntimeCode("caller", "invalid parameter"),
    "107001": RuntimeCode("caller", "bad device id", "device id error"),
    "107002": RuntimeCode("caller", "no context"),
    "207004": RuntimeCode("caller", "no valid device is visible", "driver error:no valid device"),
    "507008": RuntimeCode("caller", "wrong SoC version", "soc version error"),
}
_BY_REASON = {known.reason: code for code, known in RUNTIME_CODES.items() if known.reason}
_BY_TASK_CODE = {known.task_code: code for code, known in RUNTIME_CODES.items() if known.task_code}

# Each pattern starts with a literal, which `re` skips to quickly, and has a bounded length.
_NUMBER = re.compile(r"07(?<=[125]07)[0-9]{3}(?![0-9])")
_LETTERED = re.compile(r"(E(?<![A-Za-z0-9]E)[A-Z][0-9]{4})\)?:")
_REASON = re.compile(rf"reason=\[?({'|'.join(map(re.escape, _BY_REASON))})\b")
_TASK_CODE = re.compile(r"retCode=(0x[0-9A-Fa-f]{2})\b")
# A bare number can be a pid, a size or a time, so it counts only after one of these keys.
_KEY = re.compile(
    r"(?:(?:(?:err(?:or)?|ret(?:urn)?)[ _]?code|runtime result|(?<![a-z])(?:ret|error))"
    r"(?: is)? *[=:(\[]?|failed:) *\Z",
    re.IGNORECASE,
)
_MAX_KEY_CHARS = 32


def find_mentions(text: str) -> dict[str, tuple[int, int]]:
    """The known codes that `text` reports, in order, each with the span of its first mention."""
    first: dict[str, tuple[int, int]] = {}
    for span, code in _mentions(text):
        if code in RUNTIME_CODES:
            first[code] = min(span, first.get(code, span))
    return dict(sorted(first.items(), key=lambda item: item[1]))


def _mentions(text: str) -> Iterator[tuple[tuple[int, int], str]]:
    for match in _NUMBER.finditer(text):
        start = match.start() - 1
        code = text[start : match.end()]
        if code in RUNTIME_CODES and _KEY.search(text, max(0, start - _MAX_KEY_CHARS), start):
            yield (start, match.end()), code
    for match in _LETTERED.finditer(text):
        yield match.span(1), match[1]
    for match in _REASON.finditer(text):
        yield match.span(1), _BY_REASON[match[1]]
    for match in _TASK_CODE.finditer(text):
        yield match.span(1), _BY_TASK_CODE.get(match[1].lower(), "")
