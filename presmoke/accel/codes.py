"""Read the runtime's error codes, which mean the same on real and on virtual cards.

Keepers load this module, so importing it must load only the standard library.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from presmoke.accel.ascend.codes import RUNTIME_CODES
from presmoke.accel.ascend.codes import find_mentions as find_mentions

if TYPE_CHECKING:
    from presmoke.model.outcome import CodeGroup

_CATCH_ALLS = ("EZ9999", "507899")
"""The runtime prints these beside the codes that say what happened."""


def find_codes(text: str) -> list[str]:
    """The known codes that `text` reports, each once, in order of appearance."""
    return list(find_mentions(text))


def meanings_of(codes: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The group and the meaning of each known code, as the journal keeps them."""
    return {c: (known.group, known.meaning) for c in codes if (known := RUNTIME_CODES.get(c))}


def deciding_group(codes: Iterable[str]) -> "CodeGroup | None":
    """The group that decides a failure with these codes, or None if no code is known."""
    from presmoke.model.outcome import CodeGroup

    groups = {RUNTIME_CODES[code].group for code in codes if code in RUNTIME_CODES}
    return next((group for group in CodeGroup if group.value in groups), None)


def reported_error(
    codes: Sequence[str], expected_codes: Collection[str] = (), provokes_error: bool = False
) -> str | None:
    """The first code that outweighs an exit code of 0: an unexpected fault of card or kernel.

    A program may handle the codes of the other groups, such as a failed allocation.
    """
    fatal = {"device"} if provokes_error else {"device", "card or kernel"}
    is_explained = expected_codes or deciding_group(codes) != "card or kernel"
    errors = [
        code
        for code in codes
        if RUNTIME_CODES[code].group in fatal and code not in expected_codes
        if not (code in _CATCH_ALLS and is_explained)
    ]
    return min(errors, key=lambda code: code in _CATCH_ALLS, default=None)
