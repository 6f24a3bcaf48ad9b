"""Make all checks, in the order in which one depends on another."""

from collections.abc import Mapping
from typing import NamedTuple

from presmoke.accel.backends import HARDWARE
from presmoke.accel.base import Survey
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Pool, choose_pool, take_survey
from presmoke.doctor import sharing
from presmoke.doctor.probes import check_cards
from presmoke.host.discover_host import take_inventory
from presmoke.host.environment import capture_environment
from presmoke.keeper.client import Keepers
from presmoke.model.card import name_cards
from presmoke.model.check import Check, Severity
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError


class Examination(NamedTuple):
    """The checks, and what they were made from."""

    checks: list[Check]
    environ: Mapping[str, str]
    survey: Survey
    probe_outputs: Mapping[int, str]


def examine(keepers: Keepers, settings: Settings, callers: Mapping[str, str]) -> Examination:
    """A check that fails does not keep the others from being made."""
    environ, shell = _check_shell(keepers, settings, callers)
    found = take_survey(keepers, settings, environ)
    lock_dir = LockDir(settings.card_lock_dir)
    pool, cards = _check_pool(settings, found, callers, lock_dir)
    backend = pool.backend if pool.cards else HARDWARE
    installed = backend.checks(found, environ, settings.card_dev_glob)
    container = sharing.check_container(lock_dir.path, callers)
    if all(check.name != container.name for check in installed):
        installed.append(container)
    in_use = [card for card in pool.cards if not card.excluded]
    locks = sharing.check_lock_dir(lock_dir, in_use)
    checks = [shell, *installed, cards, locks]

    outputs: dict[int, str] = {}
    if locks.status is Severity.FAIL:
        checks += [_not_made(name, "the lock directory") for name in ("ports", "probe")]
    else:
        checks.append(sharing.check_ports(lock_dir, environ))
        probed = [_not_made("probe", "the cards")]
        if in_use:
            inventory = take_inventory(settings, environ, found, pool)
            probed, outputs = check_cards(keepers, settings, inventory)
        checks += probed
    return Examination(checks, environ, found, outputs)


def _check_shell(
    keepers: Keepers, settings: Settings, callers: Mapping[str, str]
) -> tuple[Mapping[str, str], Check]:
    try:
        environ = capture_environment(keepers, callers, settings.ascend_home_dir, True)
    except PresmokeError as error:
        fix = "Correct the login profile or set_env.sh. The checks below go on without them"
        return callers, Check("login shell", Severity.FAIL, str(error), fix)
    return environ, Check("login shell", Severity.OK, "gives the stages their environment")


def _check_pool(
    settings: Settings, found: Survey, callers: Mapping[str, str], lock_dir: LockDir
) -> tuple[Pool, Check]:
    fix = "See `presmoke cards`, and choose the cards with --cards and their --arch"
    try:
        pool = choose_pool(settings, found, callers, Notes(lock_dir))
        pool.require_a_card()
    except PresmokeError as error:
        return Pool(), Check("cards", Severity.FAIL, str(error), fix)
    kind = "virtual " if pool.usable[0].virtual else ""
    detail = f"a run would use {kind}{name_cards(card.id for card in pool.usable)}"
    if remarks := [warning for warning in pool.warnings if warning != found.warning]:
        return pool, Check("cards", Severity.WARN, "; ".join([detail, *remarks]), fix)
    return pool, Check("cards", Severity.OK, detail)


def _not_made(name: str, obstacle: str) -> Check:
    return Check(name, Severity.WARN, "not checked", f"First put right {obstacle}")
