"""List this machine's cards, from npu-smi and the device files."""

import glob
import grp
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from presmoke.accel.ascend.npu_smi import (
    Chip,
    error_line,
    explain_error,
    parse_info,
    parse_list,
    parse_map,
)
from presmoke.accel.ascend.variables import VISIBLE_DEVICES
from presmoke.accel.base import RunTool, Survey
from presmoke.model.card import Card, name_cards
from presmoke.util.errors import PresmokeError


class NpuSmi:
    """Calls npu-smi. It hangs when the driver does, so after one hang it is left alone."""

    def __init__(self, run: RunTool, environ: Mapping[str, str], timeout: float) -> None:
        self._run = run
        # Huawei does not support the variable with DCMI, on which npu-smi is built.
        self._environ = {name: value for name, value in environ.items() if name != VISIBLE_DEVICES}
        self._timeout = timeout
        self.program = shutil.which("npu-smi", path=environ.get("PATH"))
        self.hung = False

    def info(self, *flags: str) -> str:
        if self.program is None:
            return "npu-smi is not installed"
        if not self.hung:
            text = self._run([self.program, "info", *flags], self._environ, self._timeout)
            if text is not None:
                return text
            self.hung = True
        return f"npu-smi gave no answer within {self._timeout:g} s"


def survey(run: RunTool, environ: Mapping[str, str], timeout: float, device_glob: str) -> Survey:
    npu_smi = NpuSmi(run, environ, timeout)
    text = npu_smi.info()
    chips: list[Chip] = []
    mapped, error = chips, None
    if npu_smi.program:
        chips, mapped = parse_info(text), parse_map(npu_smi.info("-m"))
        error = None if chips else error_line(text)
        chips = chips or mapped or parse_list(npu_smi.info("-l"))

    matched = {Path(name) for name in glob.glob(device_glob)}
    files = dict(enumerate(_device_files(matched)))
    by_id = _with_logic_ids(chips, mapped)
    if chips and sorted(by_id) != list(files):
        files = {}  # The two views disagree, so a file cannot be matched to a chip.
    cards = [_card(i, by_id.get(i), files.get(i)) for i in sorted(by_id or files)]
    return Survey(
        tool=npu_smi,
        cards=tuple(cards),
        is_from_tool=bool(chips),
        has_driver=bool(npu_smi.program or matched),
        device_files=files,
        outside_glob=frozenset(i for i, file in files.items() if file not in matched),
        text=text,
        error=error,
        explained_error=error and explain_error(error),
    )


def refresh(before: Survey) -> Survey:
    """A later `npu-smi info`, with the cards under the ids that the survey found."""
    text = before.tool.info()
    by_position = {(card.npu_id, card.chip_id): card for card in before.cards}
    cards = tuple(
        replace(_card(card.id, chip, None), physical_id=card.physical_id)
        for chip in parse_info(text)
        if (card := by_position.get((chip.npu_id, chip.chip_id)))
    )
    error = None if cards else error_line(text)
    explained = error and explain_error(error)
    return replace(before, text=text, cards=cards, error=error, explained_error=explained)


def look_up(ids: Sequence[int], found: Survey, source: str) -> list[Card]:
    known = {card.id: card for card in found.cards}
    unknown = [card_id for card_id in ids if card_id not in known]
    if unknown and found.is_from_tool:
        existing = ", ".join(f"{c.id} (NPU {c.npu_id} chip {c.chip_id})" for c in found.cards)
        raise PresmokeError(
            f"{source}: this host has no {name_cards(unknown)}. Cards are named by logic id, "
            f"not by the NPU ID in npu-smi. The logic ids here are {existing}"
        )
    return [known.get(card_id) or _card(card_id, None, None) for card_id in ids]


def missing_group(device_file: Path) -> str | None:
    """The group of a device file that this user may not open, or None if the user may."""
    if not device_file.exists() or os.access(device_file, os.R_OK | os.W_OK):
        return None
    gid = device_file.stat().st_gid
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _device_files(matched: set[Path]) -> list[Path]:
    """All device files by logic id, which is their rank also where the glob picks only some."""
    numbered: dict[Path, int] = {}
    for file in matched:
        if file not in numbered and (match := re.fullmatch(r"(.*?)[0-9]+", file.name)):
            for sibling in file.parent.glob(f"{glob.escape(match[1])}[0-9]*"):
                if (number := sibling.name.removeprefix(match[1])).isdecimal():
                    numbered[sibling] = int(number)
    return sorted(numbered, key=lambda file: (numbered[file], file))


def _with_logic_ids(chips: Sequence[Chip], mapped: Sequence[Chip]) -> dict[int, Chip]:
    """The chips by logic id, with the physical ids that only `npu-smi info -m` has."""
    rows = {(row.npu_id, row.chip_id): row for row in mapped}
    known = {}
    for chip in chips:
        row = rows.get((chip.npu_id, chip.chip_id))
        if row and row.logic_id is not None:
            physical_id = chip.physical_id if row.physical_id is None else row.physical_id
            known[row.logic_id] = replace(chip, physical_id=physical_id)
    return known or dict(enumerate(chips))


def _card(card_id: int, chip: Chip | None, device_file: Path | None) -> Card:
    # Containers number their cards differently, so the logic id is the last choice for a lock.
    names = []
    if chip and chip.bus_id and re.fullmatch(r"[0-9A-Fa-f]+(:[0-9A-Fa-f.]+)+", chip.bus_id):
        names.append(f"pci-{chip.bus_id.lower()}-chip{chip.chip_id}")
    if device_file:
        names.append(device_file.name)
    lock_names = tuple(names) or (f"card-{card_id}",)
    physical_id = chip.physical_id if chip else None
    if physical_id is None and device_file:
        physical_id = int(re.findall("[0-9]+", device_file.name)[-1])
    facts = {n: v for n, v in asdict(chip).items() if n in Card.__struct_fields__} if chip else {}
    return replace(Card(id=card_id, **facts), physical_id=physical_id, lock_names=lock_names)
