"""Read the limits and counters of this process's cgroups, of version 1 or 2."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_AT_THE_TOP = ["0::/", "1:cpu:/", "2:memory:/"]
_NO_LIMIT = 2**60
"""Version 1 writes "no limit" as a number near 2**63."""


class Cgroup:
    def __init__(self, root: Path = Path("/")) -> None:
        self._mount = root / "sys/fs/cgroup"
        self._lines = _AT_THE_TOP
        with suppress(OSError):
            self._lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
        counters = (
            directory / ("memory.oom_control" if is_version_1 else "memory.events")
            for directory, is_version_1 in self._directories("memory")
        )
        self._oom_counters = None
        with suppress(OSError):
            self._oom_counters = next(filter(Path.exists, counters), None)

    def cpu_limit(self) -> float | None:
        """The lowest quota of any level, in CPUs."""
        quotas = []
        for directory, is_version_1 in self._directories("cpu"):
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if is_version_1 else ["cpu.max"]
            with suppress(OSError, ValueError):
                texts = [(directory / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0 and period > 0:
                    quotas.append(round(quota / period, 3))
        return min(quotas, default=None)

    def memory_limit_mb(self) -> int | None:
        """The lowest limit of any level."""
        limits = []
        for directory, is_version_1 in self._directories("memory"):
            name = "memory.limit_in_bytes" if is_version_1 else "memory.max"
            with suppress(OSError, ValueError):
                limits.append(int((directory / name).read_text()))
        return min((limit // 2**20 for limit in limits if 0 < limit < _NO_LIMIT), default=None)

    def oom_kills(self) -> int:
        """How many of its processes the kernel has killed for memory. 0 where that is unknown."""
        with suppress(OSError, ValueError):
            if self._oom_counters:
                with open(self._oom_counters, "rb", buffering=0) as file:  # Each stage asks.
                    counters = dict(map(bytes.split, file.read(4096).splitlines()))
                return int(counters.get(b"oom_kill", 0))
        return 0

    def _directories(self, controller: str) -> Iterator[tuple[Path, bool]]:
        """Our group and those above it. A container may have only the top one mounted."""
        for line in self._lines:
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                for level in (own, *own.parents):
                    yield self._mount / controllers / level, bool(controllers)
