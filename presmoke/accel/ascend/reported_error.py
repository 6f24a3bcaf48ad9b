"""Decide which of the runtime's error codes outweighs an exit code of 0."""

from collections.abc import Collection, Sequence

from presmoke.accel.ascend.codes import RUNTIME_CODES, deciding_group
from presmoke.model.outcome import CodeGroup

_CATCH_ALLS = ("EZ9999", "507899")
"""The runtime prints these beside the codes that say what happened."""


def reported_error(
    codes: Sequence[str], expected_codes: Collection[str] = (), provokes_error: bool = False
) -> str | None:
    """The first code that says that the card or a kernel failed, and that was not expected.

    A program may handle the codes of the other groups, such as a failed allocation.
    """
    fatal = {CodeGroup.DEVICE} if provokes_error else {CodeGroup.DEVICE, CodeGroup.CARD_OR_KERNEL}
    is_explained = expected_codes or deciding_group(codes) is not CodeGroup.CARD_OR_KERNEL
    errors = [
        code
        for code in codes
        if CodeGroup(RUNTIME_CODES[code].group) in fatal and code not in expected_codes
        if not (code in _CATCH_ALLS and is_explained)
    ]
    return min(errors, key=lambda code: code in _CATCH_ALLS, default=None)
