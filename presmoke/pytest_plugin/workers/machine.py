"""Find the settings and the cards of a session: the host's, or those of the case around it."""

import os
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from presmoke.accel.backends import HARDWARE, backend_of_stage
from presmoke.cards.pool import Inventory
from presmoke.host.cpus import choose_slots, usable_cpus
from presmoke.host.discover_host import discover_host
from presmoke.keeper.client import Keepers
from presmoke.model.card import HostInfo
from presmoke.pytest_plugin.options import project_settings
from presmoke.settings.table import Settings
from presmoke.settings.values import card_ids


class Machine(NamedTuple):
    settings: Settings
    keepers: Keepers
    found: Inventory
    info: HostInfo
    is_in_a_case: bool
    """It divides the cards that a stage of the gate has leased."""
    is_in_a_stage: bool
    """The gate runs it, with or without cards."""


def discover_machine(config: pytest.Config, flags: Mapping[str, object]) -> Machine:
    """All that it opens is closed with `config`."""
    keepers = Keepers()
    config.add_cleanup(keepers.close)
    leased = os.environ.get("PRESMOKE_LEASED_CARDS", "")
    if leased:
        flags = {**flags, **_flags_in_a_case(config, leased)}
    settings = project_settings(flags, config.rootpath)
    found = discover_host(keepers, settings, os.environ, True)
    if leased:
        cards = tuple(card for card in found.pool.cards if card.id in card_ids(leased))
        found = found._replace(pool=replace(found.pool, cards=cards))
    if arch := HARDWARE.arch_of(found.pool.usable[0].name) if found.pool.usable else None:
        settings.default_to(arch=arch)
    slots = choose_slots(settings, len(found.pool.usable), usable_cpus())
    info = found.host_info("local", settings, slots)
    if leased:
        info = replace(info, retry_cards=None)
    return Machine(settings, keepers, found, info, bool(leased), "PRESMOKE_CASE" in os.environ)


def _flags_in_a_case(config: pytest.Config, leased: str) -> dict[str, object]:
    """The gate holds these cards and has probed them, so workers share them by locks of our own."""
    locks = tempfile.TemporaryDirectory(prefix="presmoke-locks-")
    config.add_cleanup(locks.cleanup)
    cards = backend_of_stage(os.environ).choice_of(card_ids(leased))
    return {"cards": str(cards), "card_lock_dir": locks.name, "probe": "none"}
