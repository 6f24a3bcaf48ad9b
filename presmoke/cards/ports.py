"""Give each lease of cards TCP ports that no other lease, and no other program, is using."""

import random
import socket
from typing import NamedTuple

from presmoke.accel.backends import HARDWARE
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.locks import SharedLock

# Linux picks the ports of outgoing connections between these two ranges.
FIRST_MASTER_PORT = 24000
FIRST_HCCL_PORT = 61000
MASTER_PORT_STEP = 10
"""Some programs count on from MASTER_PORT."""
PORT_SETS = 140
HCCL_PORTS_PER_JOB = HARDWARE.ports_per_job
_BASE_PORT = HARDWARE.variables.base_port


class Ports(NamedTuple):
    master: int
    hccl_base: int | None
    """None for a lease of one card."""

    @property
    def variables(self) -> dict[str, str]:
        """torchrun ignores MASTER_PORT, and reads PET_MASTER_PORT."""
        master = dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), str(self.master))
        return {**master, _BASE_PORT: str(self.hccl_base)} if self.hccl_base else master

    def are_free(self) -> bool:
        hccl = range(self.hccl_base, self.hccl_base + HCCL_PORTS_PER_JOB) if self.hccl_base else ()
        return all(map(_is_free, (self.master, *hccl)))


ALL_PORTS = tuple(
    Ports(FIRST_MASTER_PORT + n * MASTER_PORT_STEP, FIRST_HCCL_PORT + n * HCCL_PORTS_PER_JOB)
    for n in range(PORT_SETS)
)
_HAS_IPV6 = socket.has_dualstack_ipv6()


def take_ports(lock_dir: LockDir, for_hccl: bool = True) -> tuple[SharedLock, Ports] | None:
    """A free set, and the lock that keeps it from other leases. None if there is no such set."""
    # At random, since containers can share a network without sharing their locks.
    first = random.randrange(PORT_SETS)
    for index in (*range(first, PORT_SETS), *range(first)):
        lock = SharedLock(lock_dir, [f"ports-{index}"], ends_orphans=False)
        if lock.take(in_turn=False):
            ports = ALL_PORTS[index] if for_hccl else Ports(ALL_PORTS[index].master, None)
            if ports.are_free():
                return lock, ports
            lock.give_back()
    return None


def _is_free(port: int) -> bool:
    """On every address. Without SO_REUSEADDR, a connection that is still closing counts too."""
    try:
        with socket.socket(socket.AF_INET6 if _HAS_IPV6 else socket.AF_INET) as probe:
            if _HAS_IPV6:
                probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            probe.bind(("", port))
    except OSError:
        return False
    return True
