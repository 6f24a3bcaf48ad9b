"""Choose the cards of a run."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from presmoke.accel.backends import HARDWARE, backend_of, resolve_choice
from presmoke.accel.base import Backend, Survey
from presmoke.cards.notes import Notes
from presmoke.keeper.client import Keepers
from presmoke.model.card import Card, CardChoice, HostInfo, Slots, name_cards
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import is_in_ci

_VISIBLE = HARDWARE.variables.visible_cards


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
    def backend(self) -> Backend:
        return backend_of(self.cards)

    def require_a_card(self) -> None:
        if not self.usable:
            reasons = [f"card {c.id}: {c.excluded}" for c in self.cards + self.others if c.excluded]
            cause = "; ".join(reasons) or f"{_VISIBLE} names none"
            raise PresmokeError(f"no usable card: {cause}")


class Inventory(NamedTuple):
    """A machine's cards, and what is needed to use them."""

    environ: Mapping[str, str]
    survey: Survey
    pool: Pool
    probe: tuple[str, ...] | None = None
    """The command that checks a card. It needs `environ` and that card's device variables."""
    lacks_runtime: bool = False
    """The run needs the real cards, and there is no CANN to drive them."""

    def host_info(self, name: str, settings: Settings, slots: Slots) -> HostInfo:
        info = HostInfo(
            name=name,
            pid=os.getpid(),
            cards=self.pool.cards,
            slots=slots,
            retry_cards=settings.retry_cards,
            lacks_runtime=self.lacks_runtime,
            has_probe=self.probe is not None,
            has_own_probe=self.probe is not None and settings.probe != "auto",
        )
        return self.pool.backend.describe_host(info, self.survey, self.environ)


def take_survey(keepers: Keepers, settings: Settings, environ: Mapping[str, str]) -> Survey:
    def run(argv: Sequence[str], variables: Mapping[str, str], timeout: float) -> str | None:
        output, outcome = keepers.capture(argv, variables, timeout)
        if outcome.ending == "timed_out":
            return None
        return output.decode(errors="replace") or outcome.problem or ""

    return HARDWARE.survey(run, environ, settings.npu_smi_timeout, settings.card_dev_glob)


def cards_with_id(card_id: int, found: Survey, settings: Settings) -> list[Card]:
    """What a user may mean by the id. Without hardware, that is a card of either kind."""
    backends = [resolve_choice(settings.cards or CardChoice())[0]]
    backends += [] if found.cards else [backend_of(())]
    return [each.cards([card_id], found, "ID", "")[0] for each in dict.fromkeys(backends)]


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
        backend, ids, left_out = _choose_automatically(settings, found, environ, warnings)
    else:
        backend, ids = resolve_choice(choice)
        left_out = {card.id: f"not in {source}" for card in found.cards if card.id not in ids}

    spares = [card_id for card_id in settings.retry_cards or () if card_id not in ids]
    cards = backend.cards(ids, found, source, namespace)
    cards += backend.cards(spares, found, settings.source("retry_cards"), namespace)
    cards = [_assess(replace(card, spare=card.id in spares), settings, notes) for card in cards]
    cards = _without_other_archs(cards, settings)
    backend.require_access([card for card in cards if not card.excluded], found)

    known = {card.id: card for card in found.cards}
    others = [
        replace(
            known.get(card_id) or backend.cards([card_id], found, source, "")[0], excluded=reason
        )
        for card_id, reason in left_out.items()
        if card_id not in spares
    ]
    return Pool(tuple(cards), tuple(others), (*warnings, *_remarks(cards)))


def _choose_automatically(
    settings: Settings, found: Survey, environ: Mapping[str, str], warnings: list[str]
) -> tuple[Backend, list[int], dict[int, str]]:
    """The back end of the cards, their ids, and why others are left out."""
    visible = _inherited_cards(environ, warnings)
    fallback = settings.fallback_cards
    backend = HARDWARE
    if found.cards:
        ids = [card.id for card in found.cards]
    elif fallback and not found.has_driver:
        if is_in_ci(environ) and not _is_presmokes_checkout(settings.project_root):
            raise PresmokeError(
                "found no card: there is neither npu-smi nor a device file. With CI set, "
                f"{settings.source('fallback_cards')} does not apply, since this job may have "
                f"lost its devices. Give it its cards, or ask for these with --cards {fallback}"
            )
        backend, ids = resolve_choice(fallback)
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
            left_out[card_id] = f"not in the inherited {_VISIBLE}"
    left_out.update(HARDWARE.withheld(found.cards, environ))
    return backend, [card_id for card_id in ids if card_id not in left_out], left_out


def _is_presmokes_checkout(root: Path) -> bool:
    """Whether this is presmoke's own checkout, whose bundled cases need no NPU."""
    try:
        return b'\nname = "presmoke"' in (root / "pyproject.toml").read_bytes()
    except OSError:
        return False


def _without_other_archs(cards: list[Card], settings: Settings) -> list[Card]:
    """Exclude the cards whose chips cannot run the kernels of this run's arch."""
    usable = [card for card in cards if not card.excluded]
    others = [card for card in usable if HARDWARE.arch_of(card.name) not in (None, settings.arch)]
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
        chip, arch = others[0].name, HARDWARE.arch_of(others[0].name)
        raise PresmokeError(
            f"{settings.source('arch')} asks for {settings.arch}, but card {others[0].id} is a "
            f"{chip}, which runs {arch}. Pass --arch {arch}, or only build with --stages build"
        )
    return cards


def _inherited_cards(environ: Mapping[str, str], warnings: list[str]) -> list[int] | None:
    """The inherited visible cards, read as the runtime does: up to the first stray character."""
    if _VISIBLE not in environ:
        return None
    value = environ[_VISIBLE].strip()
    match = re.match(r"[0-9]{1,5}(,[0-9]{1,5})*", value)
    valid = match[0] if match else ""
    if valid != value:
        warnings.append(f'of {_VISIBLE}="{value}", the runtime reads only "{valid}"')
    return sorted({int(word) for word in valid.split(",") if word})


def _assess(card: Card, settings: Settings, notes: Notes) -> Card:
    note = notes.read(card)
    excluded = note.disabled
    if card.health and card.health.lower() in map(str.lower, settings.exclude_health):
        excluded = f"health is {card.health}"
    return replace(card, excluded=excluded, suspect=note.is_suspect)


def _remarks(cards: Sequence[Card]) -> list[str]:
    remarks = [f"card {card.id} is left out: {card.excluded}" for card in cards if card.excluded]
    usable = [card for card in cards if not card.excluded]
    if suspects := [card.id for card in usable if card.suspect]:
        remarks.append(f"using {name_cards(suspects)} last, after a recent quarantine")
    return remarks
