"""The environment variables that CANN and HCCL read."""

import re
from collections.abc import Collection, Mapping, Sequence

from presmoke.model.card import Card
from presmoke.util.errors import PresmokeError

VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
"""Takes logic ids."""
CONTAINER_DEVICES = "ASCEND_VISIBLE_DEVICES"
"""Takes physical ids. The container runtime reads it."""


def device_variables(cards: Collection[Card]) -> dict[str, str]:
    """The variables that show a process these cards and no others, numbered from 0."""
    logic_ids = [card.id for card in cards]
    physical_ids = [card.physical_id for card in cards if card.physical_id is not None]
    return {
        VISIBLE_DEVICES: _id_list(logic_ids),
        CONTAINER_DEVICES: _id_list(physical_ids if len(physical_ids) == len(cards) else logic_ids),
        "ASCEND_DEVICE_ID": "0",
        "NPU_DEVICE_ID": "0",
    }


def not_granted(cards: Sequence[Card], environ: Mapping[str, str]) -> dict[int, str]:
    """The cards that a privileged container sees, although they were granted to others."""
    value = environ.get(CONTAINER_DEVICES, "")
    # A run around this one has overwritten the grant, and gives its choice in VISIBLE_DEVICES.
    is_nested = "PRESMOKE_LEASED_CARDS" in environ and VISIBLE_DEVICES in environ
    granted = None if is_nested or not cards else _granted_physical_ids(value)
    if granted is None or len(cards) <= len(granted):  # It sees only its own, under any ids.
        return {}
    physical = {c.id: c.id if c.physical_id is None else c.physical_id for c in cards}
    reason = f"its physical id is not in the container's {CONTAINER_DEVICES}"
    return {card_id: reason for card_id in physical if physical[card_id] not in granted}


def _granted_physical_ids(value: str) -> set[int] | None:
    """Read `CONTAINER_DEVICES`: `4,5`, `0-3` or `Ascend910-4`. None if it sets no limit."""
    words = [word.strip() for word in value.lower().split(",") if word.strip()]
    if words in ([], ["all"]):
        return None
    granted: set[int] = set()
    for word in set(words) - {"none", "void"}:
        match = re.fullmatch(r"(?:(?:ascend|npu)\w*-)?([0-9]{1,5})(?:-([0-9]{1,5}))?", word)
        if match is None:
            raise PresmokeError(
                f'{CONTAINER_DEVICES}="{value}" is not a list of physical ids, such as 4,5 or '
                "0-3. Correct it, or name the cards with --cards"
            )
        granted.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return granted


def _id_list(ids: list[int]) -> str:
    """The runtime stops reading at the first id that does not ascend."""
    return ",".join(map(str, sorted(ids)))
