"""Choose the cards of a run."""

import grp
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from presmoke.accel.ascend import cann
from presmoke.accel.ascend.chips import arch_of_chip, joins_only_blocks
from presmoke.accel.ascend.variables import CONTAINER_DEVICES, VISIBLE_DEVICES, granted_physical_ids
from presmoke.cards.notes import Notes
from presmoke.cards.survey import NpuSmi, Survey, unseen_card
from presmoke.model.card import Card, HostInfo, Slots, name_cards
from presmoke.settings.table import Settings
from presmoke.settings.values import CardChoice
from presmoke.util.errors import PresmokeError


class Pool(Struct, frozen=True):
    cards: tuple[Card, ...] = ()
    """What the run asked for, spare and excluded cards included."""
    others: tuple[Card, ...] = ()
    """What it did not ask for. `excluded` says why."""
    warnings: tuple[str, ...] = ()

    @property
    def usable(self) -> tuple[Card, ...]:
        return tuple(card for card in self.cards if not card.spare and not card.excluded)

    @property
    def has_real_cards(self) -> bool:
        return any(not card.virtual for card in self.cards)

    def require_a_card(self) -> None:
        if not self.usable:
            reasons = [f"card {c.id}: {c.excluded}" for c in self.cards + self.others if c.excluded]
            cause = "; ".join(reasons) or f"{VISIBLE_DEVICES} names none"
            raise PresmokeError(f"no usable card: {cause}")


class Inventory(NamedTuple):
    """A machine's cards, and what is needed to use them."""

    environ: Mapping[str, str]
    npu_smi: NpuSmi
    survey: Survey
    pool: Pool
    probe: tuple[str, ...] | None = None
    """The command that checks a card. It needs `environ` and that card's device variables."""
    lacks_runtime: bool = False
    """The run needs the real cards, and there is no CANN to drive them."""

    def host_info(self, name: str, settings: Settings, slots: Slots) -> HostInfo:
        home = cann.home_of(self.environ)
        return HostInfo(
            name=name,
            pid=os.getpid(),
            cards=self.pool.cards,
            slots=slots,
            retry_cards=settings.retry_cards,
            npu_smi_error=self.survey.explained_error if self.pool.has_real_cards else None,
            lacks_runtime=self.lacks_runtime,
            cann_home=str(home) if home else None,
            cann_version=cann.toolkit_version(home) if home else None,
            has_probe=self.probe is not None,
            has_own_probe=self.probe is not None and settings.probe != "auto",
            only_blocks=any(joins_only_blocks(card.name) for card in self.pool.cards),
        )


def virtual_card(card_id: int, namespace: str = "") -> Card:
    return Card(id=card_id, virtual=True, lock_names=(f"virtual{namespace}-{card_id}",))


def choose_pool(
    settings: Settings, found: Survey, environ: Mapping[str, str], notes: Notes, namespace: str = ""
) -> Pool:
    """The cards that the settings ask for. `namespace` keeps virtual cards to one host."""
    warnings = [found.warning] if found.warning else []
    choice, source = settings.cards, settings.source("cards")
    if choice is None and settings.primary_card is not None:
        choice, source = CardChoice(ids=(settings.primary_card,)), settings.source("primary_card")
        if unused := [card.id for card in found.cards if card.id != settings.primary_card]:
            warnings.append(
                f"{source} limits the run to card {settings.primary_card}, and leaves "
                f"{name_cards(unused)} unused; NPU_CARDS=auto takes them all"
            )
    if choice is None or choice == CardChoice():
        virtual, ids, left_out = _choose_automatically(settings, found, environ, warnings)
    else:
        virtual, ids = bool(choice.virtual), list(choice.ids or range(choice.virtual))
        left_out = {card.id: f"not in {source}" for card in found.cards if card.id not in ids}

    spares = [card_id for card_id in settings.retry_cards or () if card_id not in ids]
    if virtual:
        cards = [virtual_card(card_id, namespace) for card_id in ids + spares]
    else:
        cards = look_up(ids, found, source)
        cards += look_up(spares, found, settings.source("retry_cards"))
    cards = [_assess(replace(card, spare=card.id in spares), settings, notes) for card in cards]
    cards = _without_other_archs(cards, settings)
    _check_device_files([card for card in cards if not card.excluded and not card.virtual], found)

    known = {card.id: card for card in found.cards}
    others = [
        replace(known.get(card_id) or virtual_card(card_id), excluded=reason)
        for card_id, reason in left_out.items()
        if card_id not in spares
    ]
    return Pool(tuple(cards), tuple(others), (*warnings, *_remarks(cards)))


def _choose_automatically(
    settings: Settings, found: Survey, environ: Mapping[str, str], warnings: list[str]
) -> tuple[bool, list[int], dict[int, str]]:
    """Whether the cards are virtual, their ids, and why others are left out."""
    visible = _inherited_cards(environ, warnings)
    fallback = settings.fallback_cards
    virtual = False
    if found.cards:
        ids = [card.id for card in found.cards]
    elif fallback and not found.has_driver:
        if _is_ci(environ) and not _is_presmokes_checkout(settings.project_root):
            raise PresmokeError(
                "found no card: there is neither npu-smi nor a device file. With CI set, "
                f"{settings.source('fallback_cards')} does not apply, since this job may have "
                f"lost its devices. Give it its cards, or ask for these with --cards {fallback}"
            )
        virtual, ids = bool(fallback.virtual), list(fallback.ids or range(fallback.virtual))
    elif fallback and settings.primary_card is None:
        raise PresmokeError(
            f"npu-smi is installed but finds no card: {found.explained_error}. The fallback cards "
            f"are only for hosts without a driver; to use them anyway, pass --cards {fallback}"
        )
    elif visible is not None:
        ids = visible
    elif settings.primary_card is not None:
        ids = [settings.primary_card]
    else:
        cause = found.warning or "there is neither npu-smi nor a device file"
        raise PresmokeError(
            f"found no card: {cause}. Name the cards with --cards, "
            "or try the cases without hardware with --cards virtual:4"
        )

    left_out = dict.fromkeys(found.outside_glob, f"not in {settings.source('card_dev_glob')}")
    for card_id in ids if visible is not None else ():
        if card_id not in (visible or ()):
            left_out[card_id] = f"not in the inherited {VISIBLE_DEVICES}"
    for card_id in _not_granted(found.cards, environ):
        left_out[card_id] = f"its physical id is not in the container's {CONTAINER_DEVICES}"
    return virtual, [card_id for card_id in ids if card_id not in left_out], left_out


def _is_ci(environ: Mapping[str, str]) -> bool:
    return environ.get("CI", "").lower() not in ("", "0", "false")


def _is_presmokes_checkout(root: Path) -> bool:
    """Its bundled cases test presmoke itself, and need no NPU for that. A copy of them does."""
    try:
        return b'\nname = "presmoke"' in (root / "pyproject.toml").read_bytes()
    except OSError:
        return False


def _not_granted(cards: Sequence[Card], environ: Mapping[str, str]) -> list[int]:
    """The cards that a privileged container sees, although they were granted to others."""
    value = environ.get(CONTAINER_DEVICES, "")
    # A run around this one has overwritten the grant, and gives its choice in VISIBLE_DEVICES.
    is_nested = "PRESMOKE_LEASED_CARDS" in environ and VISIBLE_DEVICES in environ
    granted = None if is_nested or not cards else granted_physical_ids(value)
    if granted is None or len(cards) <= len(granted):  # It sees only its own, under any ids.
        return []
    physical = {c.id: c.id if c.physical_id is None else c.physical_id for c in cards}
    return [card_id for card_id in physical if physical[card_id] not in granted]


def _without_other_archs(cards: list[Card], settings: Settings) -> list[Card]:
    """Exclude the cards whose chips cannot run the kernels of this run's arch."""
    usable = [card for card in cards if not card.excluded]
    others = [card for card in usable if arch_of_chip(card.name) not in (None, settings.arch)]
    if not others or "npu" not in settings.modes or settings.stages == "build":
        return cards
    if len(others) < len(usable):
        return [
            replace(card, excluded=f"a {card.name} cannot run {settings.arch}")
            if card in others
            else card
            for card in cards
        ]
    if "arch" in settings.sources:
        chip, arch = others[0].name, arch_of_chip(others[0].name)
        raise PresmokeError(
            f"{settings.source('arch')} asks for {settings.arch}, but card {others[0].id} is a "
            f"{chip}, which runs {arch}. Pass --arch {arch}, or only build with --stages build"
        )
    return cards


def _inherited_cards(environ: Mapping[str, str], warnings: list[str]) -> list[int] | None:
    """The inherited visible cards, read as the runtime does: up to the first stray character."""
    if VISIBLE_DEVICES not in environ:
        return None
    value = environ[VISIBLE_DEVICES].strip()
    match = re.match(r"[0-9]{1,5}(,[0-9]{1,5})*", value)
    valid = match[0] if match else ""
    if valid != value:
        warnings.append(f'of {VISIBLE_DEVICES}="{value}", the runtime reads only "{valid}"')
    return sorted({int(word) for word in valid.split(",") if word})


def look_up(ids: Sequence[int], found: Survey, source: str) -> list[Card]:
    known = {card.id: card for card in found.cards}
    unknown = [card_id for card_id in ids if card_id not in known]
    if unknown and found.from_npu_smi:
        existing = ", ".join(f"{c.id} (NPU {c.npu_id} chip {c.chip_id})" for c in found.cards)
        raise PresmokeError(
            f"{source}: this host has no {name_cards(unknown)}. Cards are named by logic id, "
            f"not by the NPU ID in npu-smi. The logic ids here are {existing}"
        )
    return [known.get(card_id) or unseen_card(card_id) for card_id in ids]


def _assess(card: Card, settings: Settings, notes: Notes) -> Card:
    note = notes.read(card)
    excluded = note.disabled
    if card.health and card.health.lower() in map(str.lower, settings.exclude_health):
        excluded = f"health is {card.health}"
    return replace(card, excluded=excluded, suspect=note.is_suspect)


def _check_device_files(cards: Sequence[Card], found: Survey) -> None:
    for card in cards:
        file = found.device_files.get(card.id)
        if file and (group := missing_group(file)):
            raise PresmokeError(
                f"{file}: this user may not open it. It belongs to the group {group}: "
                "add the user to that group and log in again"
            )


def missing_group(device_file: Path) -> str | None:
    """The group of a device file that this user may not open, or None if the user may."""
    if not device_file.exists() or os.access(device_file, os.R_OK | os.W_OK):
        return None
    gid = device_file.stat().st_gid
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _remarks(cards: Sequence[Card]) -> list[str]:
    remarks = [f"card {card.id} is left out: {card.excluded}" for card in cards if card.excluded]
    usable = [card for card in cards if not card.excluded]
    if suspects := [card.id for card in usable if card.suspect]:
        remarks.append(f"using {name_cards(suspects)} last, after a recent quarantine")
    return remarks
