"""Keep the default directory of runs from growing for ever."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from presmoke.model.layout import JOURNAL
from presmoke.record.directory import delete_run
from presmoke.record.journal import decode_event
from presmoke.settings.table import Settings
from presmoke.util.errors import PresmokeError
from presmoke.util.files import write_atomically

WARN_ABOVE_BYTES = 5 * 10**9
_Sizes = dict[str, tuple[int, int]]
"""By the name of an entry: its mtime, and its size at that time."""


def limit_old_runs(settings: Settings, current: Path, warn: Callable[[str], None]) -> None:
    reports = settings.reports_dir
    if not reports.is_dir():
        return
    if settings.keep_runs is not None:
        for run_dir in _latest_first(reports, current)[settings.keep_runs :]:
            try:
                delete_run(run_dir)
            except (OSError, PresmokeError) as error:
                warn(f"--keep-runs leaves {run_dir.name}: {error}")
    with suppress(OSError):
        if (size := _size(reports, settings.own_dir / "run_sizes.json")) > WARN_ABOVE_BYTES:
            warn(f"{reports} holds {size / 1e9:.1f} GB; --keep-runs N deletes all but N runs")


def _latest_first(reports: Path, current: Path) -> list[Path]:
    began: dict[Path, float] = {}
    for journal in reports.glob(f"*/{JOURNAL}"):
        if journal.is_file() and not journal.parent.is_symlink():
            with suppress(OSError, ValueError, msgspec.MsgspecError), journal.open("rb") as file:
                if event := decode_event(file.readline()):
                    began[journal.parent] = event.time
    return sorted(began, key=lambda run: (run.samefile(current), began[run]), reverse=True)


def _size(reports: Path, cache: Path) -> int:
    """Each run is measured once, so that a run's cost does not grow with those before it."""
    known: _Sizes = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(cache.read_bytes(), type=_Sizes)
    sizes: _Sizes = {}
    for entry in os.scandir(reports):
        name, changed = ascii(entry.name), entry.stat(follow_symlinks=False).st_mtime_ns
        is_known = name in known and known[name][0] == changed
        sizes[name] = known[name] if is_known else (changed, _measure(entry))
    with suppress(OSError):
        write_atomically(cache, msgspec.json.encode(sizes))
    return sum(size for _, size in sizes.values())


def _measure(entry: os.DirEntry[str]) -> int:
    try:
        if entry.is_dir(follow_symlinks=False):
            return sum(map(_measure, list(os.scandir(entry))))
        return entry.stat(follow_symlinks=False).st_size
    except OSError:
        return 0
