"""Read the limits and counters of this process's cgroups, of version 1 or 2."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


class Cgroup:
    def __init__(self, root: Path = ROOT, membership: Path = MEMBERSHIP) -> None:
        self._root = root
        self._lines: list[str] = []
        with suppress(OSError):
            self._lines = membership.read_text().splitlines()
        counters = (
            directory / ("memory.oom_control" if is_version_1 else "memory.events")
            for directory, is_version_1 in self._directories("memory")
        )
        self._oom_counters = None
        with suppress(OSError):
            self._oom_counters = next(filter(Path.exists, counters), None)

    def cpu_quotas(self) -> Iterator[int]:
        """In whole CPUs, from each level that has one."""
        for directory, is_version_1 in self._directories("cpu"):
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
            with suppress(OSError, ValueError):
                texts = [(directory / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    yield math.ceil(quota / period)

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory. 0 where that is unknown."""
        with suppress(OSError, ValueError):
            if self._oom_counters:
                counters = dict(map(bytes.split, self._oom_counters.read_bytes().splitlines()))
                return int(counters.get(b"oom_kill", 0))
        return 0

    def _directories(self, controller: str) -> Iterator[tuple[Path, bool]]:
        """Our group and those above it. A container may have only the top one mounted."""
        for line in self._lines:
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                for level in (own, *own.parents):
                    yield self._root / controllers / level, bool(controllers)
