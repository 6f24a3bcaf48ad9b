"""The environment variables that CANN and HCCL read."""

import re
from collections.abc import Collection

from presmoke.model.card import Card
from presmoke.util.errors import PresmokeError

VISIBLE_DEVICES = "ASCEND_RT_VISIBLE_DEVICES"
"""Takes logic ids."""
CONTAINER_DEVICES = "ASCEND_VISIBLE_DEVICES"
"""Takes physical ids. The container runtime reads it."""

HCCL_BASE_PORT = "HCCL_IF_BASE_PORT"
HCCL_PORTS_PER_JOB = 32
"""HCCL takes this many ports, from the base port on."""
HCCL_HOST_PORT_RANGE = "HCCL_HOST_SOCKET_PORT_RANGE"
"""Overrides the base port."""

RUNTIME_LOG_PATH = "ASCEND_PROCESS_LOG_PATH"
WORK_PATH = "ASCEND_WORK_PATH"
"""Holds the dumps, and the logs unless `RUNTIME_LOG_PATH` is set. The default is ~/ascend."""
DUMP_PROGRAM = "asc_dumper"
"""The child that writes CANN's dump on SIGTERM, SIGINT or a crash, while its parent waits."""
DUMP_FILES = "atrace/**/stackcore_tracer_*.txt"
"""A glob, below `WORK_PATH`."""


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


def granted_physical_ids(value: str) -> set[int] | None:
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
