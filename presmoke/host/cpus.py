"""How much this machine should do at a time."""

import math
import os
from pathlib import Path

from presmoke.model.card import Slots
from presmoke.settings.table import Settings
from presmoke.util.cgroup import Cgroup

CPUS_PER_BUILD = 4
MAX_AUTO_BUILDS = 64


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that affinity and cgroup quotas leave to this process."""
    cpus = len(os.sched_getaffinity(0))
    return min(cpus, math.ceil(Cgroup(root).cpu_limit() or cpus))


def choose_slots(settings: Settings, cards: int, cpus: int) -> Slots:
    builds = min(cpus // CPUS_PER_BUILD, MAX_AUTO_BUILDS)
    if cards:
        # On a small machine, one build at a time would leave the cards waiting.
        builds = max(builds, min(cpus, CPUS_PER_BUILD))
    jobs = settings.jobs or max(1, builds // max(cards, 1))
    builds = jobs * max(cards, 1)
    return Slots(
        jobs=jobs,
        builds=builds,
        make_jobs=settings.make_jobs or max(1, cpus // builds),
        npu_slots=settings.npu_slots,
        cpu_run_slots=settings.cpu_run_slots or cpus,
    )
