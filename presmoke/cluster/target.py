"""Read from the settings where the run's hosts come from."""

import ipaddress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError

LOCAL = "local:"
MAX_LOCAL_HOSTS = 64


class Local(NamedTuple):
    """Processes on this machine that act as hosts."""

    names: tuple[str, ...]


class Ssh(NamedTuple):
    names: tuple[str, ...]
    config: Path | None


class Tls(NamedTuple):
    """Each is the path of a PEM file, or its text."""

    authority: str
    certificate: str
    key: str


class Existing(NamedTuple):
    """A cluster that someone else has started."""

    address: str
    tls: Tls | None


Target = Local | Ssh | Existing


def choose_target(settings: Settings) -> Target:
    if settings.hosts and settings.scheduler:
        both = f"{settings.source('hosts')} and {settings.source('scheduler')}"
        raise PresmokeError(f"{both} are both set; a run starts its hosts or joins a cluster")
    if settings.scheduler:
        return _existing(settings.scheduler, settings)
    names, source = settings.hosts or (), settings.source("hosts")
    if any(name.startswith(LOCAL) for name in names):
        return _local(names, source)
    for name in names:
        if name.startswith(("-", ".")) or not name.isprintable():
            raise PresmokeError(f"{source}: {name!r} is not the name of a host")
    return Ssh(names, _file(settings, "ssh_config"))


def _local(names: tuple[str, ...], source: str) -> Local:
    if len(names) > 1:
        raise PresmokeError(f"{source}: local:N cannot be combined with other hosts")
    count = names[0].removeprefix(LOCAL)
    if not (count.isdecimal() and len(count) < 9 and 1 <= int(count) <= MAX_LOCAL_HOSTS):
        expected = f"expected local:N, with N from 1 to {MAX_LOCAL_HOSTS}"
        raise PresmokeError(f'{source}: {expected}, not "{names[0]}"')
    return Local(tuple(f"local{number}" for number in range(1, int(count) + 1)))


def _existing(given: str, settings: Settings) -> Existing:
    source, tls = settings.source("scheduler"), _tls(settings)
    address = given if "://" in given else f"{'tls' if tls else 'tcp'}://{given}"
    try:
        url = urlsplit(address)
        if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port or url.path:
            raise ValueError
    except ValueError:
        expected = "expected tls://HOST:PORT or tcp://HOST:PORT"
        raise PresmokeError(f'{source}: {expected}, not "{given}"') from None
    if url.scheme == "tls" and tls is None:
        raise PresmokeError(f"{source}: {address} needs --tls-ca, --tls-cert and --tls-key")
    if url.scheme == "tcp" and tls is not None:
        raise PresmokeError(f"{source}: {address} would not use the TLS files; write tls://")
    if tls is None and not (_is_loopback(url.hostname) or settings.allow_unencrypted):
        raise PresmokeError(
            f"{source}: {address} is unencrypted, and a Dask port runs code for whoever reaches "
            "it. Use tls:// with --tls-ca, --tls-cert and --tls-key, or pass --allow-unencrypted"
        )
    return Existing(address, tls)


def _tls(settings: Settings) -> Tls | None:
    files = {name: _file(settings, name) for name in ("tls_ca", "tls_cert", "tls_key")}
    missing = [settings.source(name) for name, file in files.items() if file is None]
    if 0 < len(missing) < len(files):
        raise PresmokeError(f"TLS also needs {' and '.join(missing)}")
    return None if missing else Tls(*map(str, files.values()))


def _file(settings: Settings, option: str) -> Path | None:
    path: Path | None = getattr(settings, option)
    if path is not None and not path.exists():
        raise PresmokeError(f"{settings.source(option)}: {path} does not exist")
    return path


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
