"""The file of `--cases-from`: what `list` or `list --json` printed, or a part of it."""

import re
from pathlib import Path

import msgspec

from presmoke.model.case import MODES, CaseKey
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

MAX_LIST_BYTES = 64 * 2**20
_LINE = re.compile(rf"(.*?)(?: \[({'|'.join(MODES)})\])?\s*(?:  # .*)?")


class _Row(msgspec.Struct):
    example: str
    mode: str = "npu"


def read_case_list(path: Path) -> list[CaseKey]:
    text = read_text(path, limit=MAX_LIST_BYTES).strip()
    if not text.startswith(("[", "{")):
        lines = (line.strip() for line in text.split("\n"))
        found = (_LINE.fullmatch(line) for line in lines if line and not line.startswith("#"))
        return [CaseKey(match[1], match[2] or "npu") for match in found if match]
    try:
        rows = msgspec.json.decode(text, type=list[_Row])
    except (msgspec.MsgspecError, RecursionError) as error:
        raise PresmokeError(f"{path}: {error}") from None
    return [CaseKey(row.example, row.mode) for row in rows]
