"""Which architecture a chip has."""

import re

# The first match wins: a bare 910B is first-generation, and the 910C prints as Ascend910.
_CHIPS = {
    "dav-2201": r"910B[1-4].*|910C|910(_93.*)?",
    "dav-1001": r"910(Pro|Premium)?[AB]",
    "dav-2002": r"310P.*",
    "dav-3002": r"310B.*",
    "dav-3510": r"950.*",
}
ARCHS = tuple(_CHIPS)


def arch_of_chip(name: str | None) -> str | None:
    """The architecture for a name from npu-smi, where it is known."""
    chip = (name or "").removeprefix("Ascend").strip()
    return next((arch for arch, names in _CHIPS.items() if re.fullmatch(names, chip)), None)
