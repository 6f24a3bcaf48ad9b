"""Fill in what the journals of earlier releases leave out."""

import re

from presmoke.model.outcome import Reason, Status

_REASONS = {
    Status.FAIL: (
        Reason.NONZERO_RC,
        Reason.TIMEOUT,
        Reason.FORBIDDEN_OUTPUT,
        Reason.MISSING_OUTPUT,
        Reason.STUCK,
        Reason.INTERRUPTED,
        Reason.HOST_LOST,
        Reason.NEEDS_CARDS,
        Reason.NO_HOST,
        Reason.BROKEN,
    ),
    Status.SKIP: (Reason.PREREQUISITE_FAILED, Reason.PREREQUISITE_SKIPPED, Reason.SKIPPED),
    Status.PASS: (),
}


def reason_from_text(status: Status, text: str) -> Reason:
    """The kind of a reason of which the journal has only the text."""
    for reason in _REASONS[status]:
        if re.fullmatch(reason.text(".*"), text, re.DOTALL):
            return reason
    return Reason.NONE
