"""The file of `--cases-from`: what `list --json` printed, or a part of it."""

from pathlib import Path

import msgspec

from presmoke.errors import PresmokeError
from presmoke.files import read_text
from presmoke.model.case import CaseKey

MAX_LIST_BYTES = 64 * 2**20


class _Row(msgspec.Struct):
    example: str
    mode: str = "npu"


def read_case_list(path: Path) -> list[CaseKey]:
    try:
        rows = msgspec.json.decode(read_text(path, limit=MAX_LIST_BYTES), type=list[_Row])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PresmokeError(f"{path}: {error}") from None
    return [CaseKey(row.example, row.mode) for row in rows]
