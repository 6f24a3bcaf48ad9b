"""The Ascend runtime: its own messages, and its codes as programs print them."""

import re

from presmoke.accel.codes import deciding_group, find_codes
from presmoke.causes.error import Error, Rank, Reader, Scope
from presmoke.causes.log import Line, Log
from presmoke.model.outcome import CodeGroup

_MESSAGE = re.compile(r"(?:^|[\s(])(E[A-Z\d]\d{4})\)?(?::|\[PID)")
_WHO_AND_WHEN = re.compile(r"\[PID: ?\d+\] [\d:.-]+ |\[FUNC:.*")
# With the other groups, the kernel or the caller may be at fault, and each case has its own.
_OF_THE_HOST = (CodeGroup.DEVICE, CodeGroup.BUSY)


def shared_fault(text: str) -> str:
    """The code in this text that is the same fault in whichever case it shows, or nothing."""
    return next((code for code in find_codes(text) if deciding_group([code]) in _OF_THE_HOST), "")


def read(line: Line, log: Log) -> Error | None:
    message = _MESSAGE.search(line.text)
    if not (message or find_codes(line.text)):
        return None
    text = _WHO_AND_WHEN.sub("", line.text).strip()
    if message and text.endswith("Inner Error!"):  # The next line says which.
        more = (_WHO_AND_WHEN.sub("", each.text) for each in log.after(line, 1))
        text = " ".join([text, *(x.removeprefix(message[1]).strip(": ") for x in more)]).rstrip()
    rank = Rank.MENTION if line.level in ("D", "I", "W") else Rank.FATAL
    if fault := shared_fault(text):
        return Error(line, text, rank, Scope.RUN, fault)
    # EI is HCCL, EL the driver. Their messages are fixed texts about the host.
    is_of_the_host = message and message[1].startswith(("EI", "EL"))
    return Error(line, text, rank, Scope.RUN if is_of_the_host else Scope.SAMPLE)


READERS = (
    Reader(
        read,
        (r"E[A-Z\d]\d{4}[:)\[]", r"07(?<=[ =:(\[][125]07)\d{3}\b", "reason=", "retCode="),
        words=(b"error", b"fail"),
    ),
)
