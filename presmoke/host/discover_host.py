"""Find out what a machine has, before anything runs on it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.ascend import cann
from presmoke.ascend.chips import joins_only_blocks
from presmoke.ascend.probe import probe_command
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.notes import Notes
from presmoke.cards.pool import Pool, choose_pool
from presmoke.cards.survey import NpuSmi, Survey, survey
from presmoke.errors import PresmokeError
from presmoke.host.environment import capture_environment, find_bash
from presmoke.keeper.client import Keepers
from presmoke.model.case import Case
from presmoke.settings.table import Settings

_NO_CANN = (
    f"THE CARDS MAY GO UNTESTED: {cann.NOT_FOUND}. Cases that need it will fail or skip "
    f"themselves. {cann.HOW_TO_FIND}, and check the host with `presmoke doctor`"
)


class Inspection(NamedTuple):
    """What `discover_host` found."""

    environ: dict[str, str]
    npu_smi: NpuSmi
    survey: Survey
    pool: Pool
    probe: tuple[str, ...] | None = None
    """The command that checks a card. It needs `environ` and that card's device variables."""
    lacks_runtime: bool = False
    """The run needs the real cards, and there is no CANN to drive them."""
    has_own_probe: bool = False
    """`probe` is the user's command, not the built-in one."""

    @property
    def only_blocks(self) -> bool:
        return any(joins_only_blocks(card.name) for card in self.pool.cards)

    @property
    def npu_smi_error(self) -> str | None:
        """What npu-smi printed in place of its table, unless the run has no real card."""
        return self.survey.explained_error if self.pool.has_real_cards else None


def discover_host(
    keepers: Keepers,
    settings: Settings,
    environ: Mapping[str, str],
    needs_a_card: bool,
    namespace: str = "",
) -> Inspection:
    """Read the environment and choose the cards. It is an error to find none if one is needed."""
    captured = capture_environment(keepers, environ, settings.ascend_home_dir, needs_a_card)
    npu_smi = NpuSmi(keepers, captured, settings.npu_smi_timeout)
    found = survey(npu_smi, settings.card_dev_glob)
    try:
        pool = choose_pool(
            settings, found, environ, Notes(LockDir(settings.card_lock_dir)), namespace
        )
    except PresmokeError:
        if needs_a_card:
            raise
        pool = Pool()
    if not needs_a_card:
        return Inspection(captured, npu_smi, found, pool)
    pool.require_a_card()
    lacks_runtime = pool.has_real_cards and not cann.is_present(captured)
    if lacks_runtime:
        pool = replace(pool, warnings=(*pool.warnings, _NO_CANN))
    bash = find_bash(environ)
    probe = probe_command(settings.probe, settings.probe_timeout, pool.cards, captured, bash)
    has_own_probe = probe is not None and settings.probe != "auto"
    return Inspection(captured, npu_smi, found, pool, probe, lacks_runtime, has_own_probe)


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
