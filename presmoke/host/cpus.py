"""How much this machine should do at a time."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from presmoke.model.card import Slots
from presmoke.settings.table import Settings

CPUS_PER_BUILD = 4
MAX_AUTO_BUILDS = 64
CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_cpus(root: Path = CGROUP_ROOT, membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that affinity and cgroup quotas leave to this process."""
    return max(1, min([len(os.sched_getaffinity(0)), *_quotas(root, membership)]))


def _quotas(root: Path, membership: Path) -> Iterator[int]:
    lines: list[str] = []
    with suppress(OSError):
        lines = membership.read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            with suppress(OSError, ValueError):
                texts = [(root / controllers / level / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)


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
