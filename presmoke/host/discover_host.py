"""Find out what a machine has, before anything runs on it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.accel.base import Survey
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Inventory, Pool, choose_pool, take_survey
from presmoke.host.environment import Login, find_bash, read_login
from presmoke.keeper.client import Keepers
from presmoke.model.case import Case
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError


class _Reading(NamedTuple):
    """The login shell's environment and the survey, with the arguments that gave them."""

    given: tuple[Keepers, Settings, dict[str, str]]
    login: Login
    survey: Survey


_last_reading: list[_Reading] = []
"""A run asks for the arch before it selects cases, and for cards after. One reading serves."""


def _read_host(keepers: Keepers, settings: Settings, environ: dict[str, str]) -> _Reading:
    login = read_login(keepers, environ, settings.ascend_home_dir)
    return _Reading(
        (keepers, settings, environ), login, take_survey(keepers, settings, login.environ)
    )


def discover_host(
    keepers: Keepers,
    settings: Settings,
    environ: Mapping[str, str],
    needs_a_card: bool,
    namespace: str = "",
) -> Inventory:
    """Read the environment and choose the cards. It is an error to find none if one is needed."""
    given = keepers, settings, dict(environ)
    is_known = bool(_last_reading) and _last_reading[0].given == given
    reading = _last_reading.pop() if is_known else _read_host(*given)
    # `prepare` may install what the next reading should find.
    _last_reading[:] = [] if is_known or needs_a_card or settings.prepare else [reading]
    captured, found = reading.login.environ_for(needs_a_card), reading.survey
    try:
        pool = choose_pool(
            settings, found, environ, Notes(LockDir(settings.card_lock_dir)), namespace
        )
    except PresmokeError:
        if needs_a_card:
            raise
        pool = Pool()
    if not needs_a_card:
        return Inventory(captured, found, pool)
    pool.require_a_card()
    return take_inventory(settings, captured, found, pool)


def take_inventory(
    settings: Settings, environ: Mapping[str, str], found: Survey, pool: Pool
) -> Inventory:
    """Add to a pool what is needed to use its cards: the probe, and a warning of no runtime."""
    probe: tuple[str, ...] | None = None
    if settings.probe == "auto":
        probe = pool.backend.probe_command(environ, settings.probe_timeout)
    elif settings.probe != "none":
        probe = find_bash(environ), "-c", settings.probe
    if warning := pool.backend.missing_runtime(environ):
        pool = replace(pool, warnings=(*pool.warnings, warning))
    return Inventory(environ, found, pool, probe, lacks_runtime=bool(warning))


def missing_programs(cases: Sequence[Case], environ: Mapping[str, str]) -> tuple[str, ...]:
    wanted = sorted({program for case in cases for program in case.requires})
    path = environ.get("PATH", os.defpath)
    return tuple(program for program in wanted if shutil.which(program, path=path) is None)


def check_msprof(cases: Sequence[Case], environ: Mapping[str, str]) -> None:
    profiled = next((case for case in cases if case.profile), None)
    if profiled and shutil.which("msprof", path=environ.get("PATH")) is None:
        raise PresmokeError(
            f"{profiled.label} is to be profiled, but msprof is not on PATH. It comes with CANN: "
            "check ASCEND_HOME_DIR, or leave out --profile and `profile = true`"
        )
