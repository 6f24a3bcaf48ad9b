"""Check what a run shares with others on its host: the locks, the cards and the ports."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from presmoke.accel.backends import HARDWARE
from presmoke.cards.lock_dir import LockDir
from presmoke.cards.locks import SharedLock
from presmoke.cards.ports import ALL_PORTS, take_ports
from presmoke.model.card import Card, listing
from presmoke.model.check import Check, Severity
from presmoke.util.errors import PresmokeError

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST")
_OPEN_TO_ALL = 0o777


def check_lock_dir(lock_dir: LockDir, cards: Iterable[Card]) -> Check:
    name = "lock directory"
    try:
        for card in cards:
            SharedLock(lock_dir, card.lock_names).check()
        if (descriptor := lock_dir.try_lock("doctor.lock")) is not None:
            os.close(descriptor)
    except PresmokeError as error:
        fix = "Make it a local directory of mode 1777, or choose another with --card-lock-dir"
        return Check(name, Severity.FAIL, str(error), fix)
    if lock_dir.path.stat().st_mode & _OPEN_TO_ALL != _OPEN_TO_ALL:
        detail = f"some users cannot make locks in {lock_dir.path}"
        return Check(name, Severity.WARN, detail, "If others use these cards, give it mode 1777")
    return Check(name, Severity.OK, str(lock_dir.path))


def check_container(lock_dir: Path, environ: Mapping[str, str]) -> Check:
    name = "container sharing"
    if not any([*map(os.path.exists, _CONTAINER_FILES), *map(environ.get, _CONTAINER_VARIABLES)]):
        return Check(name, Severity.OK, "no sign of a container")
    real = Path(os.path.realpath(lock_dir))
    if any(os.path.ismount(directory) for directory in (real, *real.parents[:-1])):
        return Check(name, Severity.OK, "the lock directory is mounted into this container")
    detail = "the lock directory is this container's own, so runs outside it do not see its leases"
    fix = f"If others use these cards, mount one directory of the host at {lock_dir} in each"
    return Check(name, Severity.WARN, detail, fix)


def check_ports(lock_dir: LockDir, environ: Mapping[str, str]) -> Check:
    """Takes a set as a lease would, since trying the ports of a running case could fail it."""
    if (taken := take_ports(lock_dir)) is None:
        first = ALL_PORTS[0]
        detail = f"no set of ports is free, from {first.master} and from {first.hccl_base} on"
        return Check("ports", Severity.FAIL, detail, "Stop what holds them; `ss -ltnp` names it")
    lock, ports = taken
    lock.give_back()
    names = *ports.variables, HARDWARE.variables.port_range
    if fixed := [name for name in names if environ.get(name)]:
        detail = f"the environment sets {listing(fixed)}, so cases that run at once may collide"
        return Check("ports", Severity.WARN, detail, "Unset that, and each case gets its own")
    return Check("ports", Severity.OK, "there are free ones for torch and HCCL")
