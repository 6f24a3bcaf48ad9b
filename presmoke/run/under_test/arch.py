"""Take the arch from the chips, where the user names none."""

import glob
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from presmoke.accel.backends import HARDWARE, resolve_choice
from presmoke.host.discover_host import discover_host
from presmoke.host.environment import callers_environment
from presmoke.keeper.client import Keepers
from presmoke.model.card import listing
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

if TYPE_CHECKING:
    from presmoke.cluster.fleet import Cluster


def default_arch(
    settings: Settings,
    environ: Mapping[str, str],
    keepers: Keepers | None = None,
    cluster: "Cluster | None" = None,
) -> None:
    """Set `settings.arch`. A run passes what it will go on to use, so that nothing starts twice."""
    if "arch" in settings.sources or (
        settings.cards and not resolve_choice(settings.cards)[0].archs
    ):
        return
    with ExitStack() as exits:
        if cluster is None and (settings.hosts or settings.scheduler):
            from presmoke.cluster.fleet import Cluster

            cluster = exits.enter_context(closing(Cluster(settings, environ)))
        if cluster:
            archs = set[str]().union(*cluster.on_each_host(_archs_of_a_worker, settings).values())
        else:
            archs = _archs_here(settings, environ, keepers)
    if len(archs) > 1:
        raise PresmokeError(
            f"the cards are of the archs {listing(sorted(archs))}, and a run has one. "
            "Choose cards of one arch with --cards or --hosts"
        )
    if archs:
        settings.default_to(arch=archs.pop())
        settings.sources["arch"] = "the arch of the chips"


def _archs_of_a_worker(settings: Settings) -> set[str]:
    return _archs_here(settings, callers_environment(), None)


def _archs_here(
    settings: Settings, environ: Mapping[str, str], keepers: Keepers | None
) -> set[str]:
    if not (shutil.which("npu-smi", path=environ.get("PATH")) or glob.glob(settings.card_dev_glob)):
        return set()
    if keepers is None:
        with Keepers() as own:
            return _archs_here(settings, environ, own)
    cards = discover_host(keepers, settings, environ, needs_a_card=False).pool.usable
    return {arch for card in cards if (arch := HARDWARE.arch_of(card.name))}
