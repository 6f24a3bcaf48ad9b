"""Show the cards that a run would see and who holds them, or disable or enable one."""

import argparse
import json
import os
import sys
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from presmoke.accel.base import Survey
from presmoke.cards.leases import holder_of
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.locks import Holder
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Pool, cards_with_id, choose_pool, take_survey
from presmoke.host.environment import capture_environment
from presmoke.keeper.client import Keepers
from presmoke.model.card import Card
from presmoke.report.console.output import table_lines
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["disable", "enable"])
    parser.add_argument("id", nargs="?", type=int, metavar="ID", help="the card's logic id")
    parser.add_argument("--reason", metavar="TEXT", help="with disable, why; every user sees it")
    parser.add_argument("--json", action="store_true", help="print one object")
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    if args.action and (args.id is None or args.id < 0):
        raise PresmokeError(f"name the card by its logic id, as in: presmoke cards {args.action} 3")
    if args.reason is not None and args.action != "disable":
        raise PresmokeError("--reason goes with disable: presmoke cards disable 3 --reason TEXT")
    with Keepers() as keepers:
        environ = capture_environment(keepers, os.environ, settings.ascend_home_dir, False)
        found = take_survey(keepers, settings, environ)
    lock_dir = LockDir(settings.card_lock_dir)
    notes = Notes(lock_dir)
    if args.action:
        for card in cards_with_id(args.id, found, settings):
            if args.action == "disable":
                notes.disable(card, args.reason or "")
            else:
                notes.enable(card)
        print(f"card {args.id} is {args.action}d for every run that uses {settings.card_lock_dir}")
        return 0

    pool, error = _pool(settings, found, notes)
    cards = sorted(pool.cards + pool.others, key=lambda card: card.id)
    holders = {card.id: holder_of(card, lock_dir) for card in cards}
    if args.json:
        rows = [_fields(card, notes, holders[card.id]) for card in cards]
        print(json.dumps({"cards": rows, "error": error}, indent=2))
    else:
        _print_table(cards, notes, holders)
        for message in dict.fromkeys([*pool.warnings, *([error] if error != found.error else [])]):
            print(f"warning: {one_line(message or '')}", file=sys.stderr)
    return 0


def _pool(settings: Settings, found: Survey, notes: Notes) -> tuple[Pool, str | None]:
    try:
        pool = choose_pool(settings, found, os.environ, notes)
    except PresmokeError as error:
        unusable = tuple(replace(card, excluded="a run would not start") for card in found.cards)
        pool = Pool(others=unusable, warnings=(found.warning,) if found.warning else ())
        return pool, str(error) if found.cards else found.error or str(error)
    return pool, found.error


def _fields(card: Card, notes: Notes, holder: Holder | None) -> dict[str, object]:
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
        "holder": holder and holder._asdict(),
    }


def _remark(card: Card, notes: Notes) -> str:
    if card.excluded:
        return card.excluded
    if card.suspect:
        return f"used last, after a quarantine: {notes.read(card).evidence}"
    return "only for retries" if card.spare else ""


def _print_table(cards: Sequence[Card], notes: Notes, holders: Mapping[int, Holder | None]) -> None:
    titles = "card", "npu", "chip", "name", "health", "memory (MB)", "pids", "usable", ""
    rows = []
    for card in cards:
        memory = f"{card.memory_used_mb} / {card.memory_total_mb}" if card.memory_total_mb else None
        name = "virtual" if card.virtual else card.name
        pids = ",".join(map(str, card.pids)) or None
        remarks = [holders[card.id] and f"held by {holders[card.id]}", _remark(card, notes)]
        cells = [card.id, card.npu_id, card.chip_id, name, card.health, memory, pids]
        rows.append([*cells, "no" if card.excluded else "yes", "; ".join(filter(None, remarks))])
    print("\n".join(table_lines(titles, rows)))
