"""Make sure that what the cases take from outside the checkout is this checkout's code."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from presmoke.compare.header_changes import (
    HeaderChange,
    base_of_the_change,
    headers_changed_since,
    not_installed,
)
from presmoke.compare.installs import installers_of, marker_of
from presmoke.model.card import HostInfo
from presmoke.model.fingerprint import Fingerprint
from presmoke.settings.load import has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import listed

if TYPE_CHECKING:
    from presmoke.cluster.fleet import Cluster


def check_installed(
    settings: Settings,
    fingerprint: Fingerprint,
    hosts: Sequence[HostInfo],
    remote: "Cluster | None",
    prepare: Callable[[], None],
) -> None:
    """Call `prepare` if other code is installed, and raise PresmokeError if that does not help."""
    root, homes = settings.project_root, {host.name: host.cann_home for host in hosts}
    change: HeaderChange | None = HeaderChange()
    if any(homes.values()) and has_asc_devkit_layout(root):
        ref = settings.against or settings.changed_since
        base = base_of_the_change(root, ref, fingerprint.has_edits)
        change = headers_changed_since(root, base) if base else None
    if remote:
        for name, problem in remote.on_each_host(_problem, settings, change, homes).items():
            if problem:
                raise PresmokeError(f"host {name}: {problem}. Install this checkout there")
    elif problem := _problem(settings, change, homes):
        if not installers_of(settings):
            raise PresmokeError(
                f"{problem}. Pass --prepare with a command that installs a checkout"
            )
        prepare()
        if problem := _problem(settings, change, homes):
            what = "each set-up" if settings.prepare is None else settings.source("prepare")
            raise PresmokeError(f"{what} has run, but {problem}")


def _problem(
    settings: Settings, change: HeaderChange | None, homes: Mapping[str, str | None]
) -> str | None:
    if (marker := marker_of(settings)).exists():
        return (
            "another commit may still be installed, since its --prepare or set-up was not undone "
            f"(if you have seen to that, delete {marker})"
        )
    # Hosts may keep their CANN at different paths, and each judges those that it has.
    for home in sorted(Path(home) for home in set(homes.values()) if home and Path(home).is_dir()):
        if missing := not_installed(settings.project_root, home, change):
            names = listed(missing)
            problem = f"the samples build with the headers in {home}, which lacks this checkout's"
            if change is None:
                return (
                    f"{problem} {names}. With the history of the branch, such as from "
                    "`git fetch --unshallow`, only the headers that it changes would count"
                )
            return f"{problem} change to {names}"
    return None
