"""What follows from a chip's name: its architecture, and which cards HCCL can join."""

import re

# A bare 910B is first-generation, and the 910C prints as Ascend910.
_910A = r"910(Pro|Premium)?[AB]"
_910C = r"910C|910(_93.*)?"
_CHIPS = {
    "dav-2201": rf"910B[1-4].*|{_910C}",
    "dav-1001": _910A,
    "dav-2002": r"310P.*",
    "dav-3002": r"310B.*",
    "dav-3510": r"950.*",
}
ARCHS = tuple(_CHIPS)


def arch_of_chip(chip: str | None) -> str | None:
    """The architecture for a name from npu-smi, where it is known."""
    return next((arch for arch, names in _CHIPS.items() if _is_one_of(names, chip)), None)


def joins_only_blocks(name: str | None) -> bool:
    """Whether such chips work together only in aligned blocks of physical ids, such as 4-7."""
    return _is_one_of(f"{_910A}|{_910C}", name)


def _is_one_of(pattern: str, name: str | None) -> bool:
    return bool(name and re.fullmatch(pattern, name.removeprefix("Ascend").strip()))
