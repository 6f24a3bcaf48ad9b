"""Show the cards that a run would see, or take one out of every run on this host."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Pool, choose_pool, look_up, virtual_card
from presmoke.cards.survey import NpuSmi, Survey, survey
from presmoke.host.environment import capture_environment
from presmoke.keeper.client import Keepers
from presmoke.model.card import Card
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["disable", "enable"])
    parser.add_argument("id", nargs="?", type=int, metavar="ID", help="the card's logic id")
    parser.add_argument("--json", action="store_true", help="print one object")
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    if args.action and (args.id is None or args.id < 0):
        raise PresmokeError(f"name the card by its logic id, as in: presmoke cards {args.action} 3")
    with Keepers() as keepers:
        environ = capture_environment(keepers, os.environ, settings.ascend_home_dir, False)
        found = survey(NpuSmi(keepers, environ, settings.npu_smi_timeout), settings.card_dev_glob)
    notes = Notes(LockDir(settings.card_lock_dir))
    if args.action:
        for card in _named(args.id, found, settings):
            (notes.disable if args.action == "disable" else notes.enable)(card)
        print(f"card {args.id} is {args.action}d for every run that uses {settings.card_lock_dir}")
        return 0

    pool, error = _pool(settings, found, notes)
    cards = sorted(pool.cards + pool.others, key=lambda card: card.id)
    if args.json:
        print(
            json.dumps(
                {"cards": [_fields(card, notes) for card in cards], "error": error}, indent=2
            )
        )
    else:
        print(_table(cards, notes))
        for message in dict.fromkeys([*pool.warnings, *([error] if error != found.error else [])]):
            print(f"warning: {one_line(message or '')}", file=sys.stderr)
    return 0


def _named(card_id: int, found: Survey, settings: Settings) -> list[Card]:
    """Without hardware, the id may be meant for a virtual card or for one that is trusted."""
    if settings.cards and settings.cards.virtual:
        return [virtual_card(card_id)]
    real = look_up([card_id], found, "ID")
    return real if found.cards else [*real, virtual_card(card_id)]


def _pool(settings: Settings, found: Survey, notes: Notes) -> tuple[Pool, str | None]:
    try:
        pool = choose_pool(settings, found, os.environ, notes)
    except PresmokeError as error:
        unusable = tuple(replace(card, excluded="a run would not start") for card in found.cards)
        pool = Pool(others=unusable, warnings=(found.warning,) if found.warning else ())
        return pool, str(error) if found.cards else found.error or str(error)
    return pool, found.error


def _fields(card: Card, notes: Notes) -> dict[str, object]:
    copied = (
        "id",
        "npu_id",
        "chip_id",
        "physical_id",
        "name",
        "health",
        "memory_used_mb",
        "memory_total_mb",
        "pids",
    )
    return {
        **{name: getattr(card, name) for name in copied},
        "usable": card.excluded is None,
        "virtual": card.virtual,
        "reason": _remark(card, notes) or None,
    }


def _remark(card: Card, notes: Notes) -> str:
    if card.excluded:
        return card.excluded
    if card.suspect:
        return f"used last, after a quarantine: {notes.read(card).evidence}"
    return "only for retries" if card.spare else ""


def _table(cards: Sequence[Card], notes: Notes) -> str:
    rows = [["card", "npu", "chip", "name", "health", "memory (MB)", "pids", "usable", ""]]
    for card in cards:
        memory = f"{card.memory_used_mb} / {card.memory_total_mb}" if card.memory_total_mb else None
        name = "virtual" if card.virtual else card.name
        pids = ",".join(map(str, card.pids)) or None
        cells = [card.id, card.npu_id, card.chip_id, name, card.health, memory, pids]
        shown = ["-" if cell is None else one_line(str(cell)) for cell in cells]
        rows.append([*shown, "no" if card.excluded else "yes", one_line(_remark(card, notes))])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
