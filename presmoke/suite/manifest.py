"""The manifest that asc-devkit generates for its runners."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text

MANIFEST = "scripts/presmoke/reports/case_runner_manifest.json"
MAX_MANIFEST_BYTES = 64 * 2**20


class ManifestEntry(Struct, frozen=True):
    case: str
    source_case: str | None = None
    supported_archs: tuple[str, ...] | None = None
    supported_modes: tuple[str, ...] | None = None
    skip: bool | None = None
    skip_reason: str | None = None
    skip_modes: tuple[str, ...] | None = None
    confidence: str | None = None
    reasons: tuple[str, ...] | None = None


def read_manifest(root: Path) -> dict[str, ManifestEntry]:
    path = root / MANIFEST
    if not path.exists():
        return {}
    try:
        data = json.loads(read_text(path, limit=MAX_MANIFEST_BYTES))
        entries = msgspec.convert(data, list[ManifestEntry])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise PresmokeError(f"{path}: {error}") from None
    by_id: dict[str, ManifestEntry] = {}
    for entry in entries:
        if by_id.setdefault(entry.case.strip(), entry) != entry:
            raise PresmokeError(f'{path}: two entries for "{entry.case}" disagree')
    return by_id
