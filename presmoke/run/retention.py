"""Delete old runs and kept builds, for `--keep-runs` and for `clean`."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from presmoke.host.output_ledger import Ledgers
from presmoke.model.events import RunStarted
from presmoke.model.layout import BUILD_DIR, JOURNAL
from presmoke.model.outcome import Status
from presmoke.record import own_files
from presmoke.record.directory import holding_run, paths_in, remove_if_bare, remove_paths, work_dirs
from presmoke.record.in_use import is_in_use
from presmoke.record.journal import decode_event
from presmoke.record.live import remembered_run
from presmoke.record.run import RunRecord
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
        cleaner = Cleaner(settings, lambda message: warn(f"--keep-runs leaves {message}"))
        for run_dir in _latest_first(reports, current)[settings.keep_runs :]:
            cleaner.delete_run(run_dir)
    with suppress(OSError):
        if (size := _size(reports, settings.own_dir / "run_sizes.json")) > WARN_ABOVE_BYTES:
            advice = "--keep-runs N or `presmoke clean` deletes the older runs"
            warn(f"{reports} holds {size / 1e9:.1f} GB; {advice}")


class Cleaner:
    """Deletes only what presmoke made, and nothing of a run that is going."""

    def __init__(
        self, settings: Settings, tell_left: Callable[[str], None], is_dry_run: bool = False
    ) -> None:
        """`tell_left` gets the name of each thing that has to stay, with the reason."""
        self._settings, self._tell_left, self._is_dry_run = settings, tell_left, is_dry_run
        self._hosts_dir = work_dirs(settings.project_root, "")
        self.freed: dict[str, int] = {}
        """The bytes, by a description of what held them."""

    def clean(self, keep_runs: int) -> None:
        own_dir = self._settings.own_dir
        runs = _latest_first(self._settings.reports_dir)
        old, kept = runs[keep_runs:], runs[:keep_runs]
        # A run that --out has placed is the user's to delete.
        if (latest := remembered_run(own_dir)) and not any(map(latest.samefile, runs)):
            kept.append(latest)
        starts = filter(None, map(_start_of, old + kept))
        known = {work_dirs(self._settings.project_root, start.run_id) for start in starts}
        for run_dir in old:
            self.delete_run(run_dir)
        for run_dir in kept:
            self._delete_builds(run_dir)
        for directory in _subdirectories(self._hosts_dir):
            if directory not in known:
                with self._or_left(directory):
                    self._delete_work_dirs(directory)
        for number, directory in enumerate(reversed(_subdirectories(own_dir / "bisect"))):
            with self._or_left(directory):
                self._clean_bisection(directory, is_kept=number < keep_runs)
        ledgers = Ledgers(own_dir)
        with self._or_left(ledgers.directory):
            self._delete_replaced_outputs(ledgers)

    def delete_run(self, run_dir: Path, other_files: Iterable[str] = ()) -> None:
        """What the user added to the directory stays."""
        with self._or_left(run_dir), holding_run(run_dir, only_looks=self._is_dry_run) as record:
            self._delete_work_dirs(self._work_dirs_of(record))
            names = [*own_files.of_run(record), *other_files, JOURNAL]
            self._remove(f"run {run_dir}", run_dir, names)
            if not self._is_dry_run:
                remove_if_bare(run_dir)

    def _delete_builds(self, run_dir: Path) -> None:
        """A passed case's build stays: --keep-artifacts asked for it, or a resume needs it."""
        with self._or_left(run_dir), holding_run(run_dir, only_looks=self._is_dry_run) as record:
            failed = (result for result in record.results if result.status is not Status.PASS)
            names = [f"{BUILD_DIR}/{result.case.file_name}" for result in failed]
            for directory in (run_dir, *_subdirectories(self._work_dirs_of(record))):
                _refuse_if_in_use(directory)
                self._remove(f"builds in {directory}", directory, names)

    def _work_dirs_of(self, record: RunRecord) -> Path:
        directory = work_dirs(self._settings.project_root, record.start.run_id)
        if directory.name == ".." or directory == self._hosts_dir:
            raise PresmokeError(f"{record.start.run_id!r} is not the id of a run")
        return directory

    def _delete_work_dirs(self, directory: Path) -> None:
        for of_a_host in _subdirectories(directory):
            _refuse_if_in_use(of_a_host)
        self._remove(f"hosts' files in {directory}", directory.parent, [directory.name])

    def _clean_bisection(self, directory: Path, is_kept: bool) -> None:
        from presmoke.compare.runner import CONSOLE_LOG, PREPARE_LOG, RESTORE_LOG

        _refuse_if_in_use(directory)
        logs = CONSOLE_LOG, PREPARE_LOG
        for trial in _subdirectories(directory):
            if is_kept:
                self._remove(f"builds in {trial}", trial, [BUILD_DIR])
            elif (trial / JOURNAL).exists():
                self.delete_run(trial, logs)
            else:
                self._remove(f"run {trial}", directory, [f"{trial.name}/{log}" for log in logs])
        if not is_kept:
            self._remove(
                f"logs in {directory}", directory.parent, [f"{directory.name}/{RESTORE_LOG}"]
            )

    def _delete_replaced_outputs(self, ledgers: Ledgers) -> None:
        """These are the outputs of earlier attempts that were moved out of the checkout."""
        directory = ledgers.directory
        if any(ledgers.is_alive(each.name) for each in _subdirectories(ledgers.sessions_dir)):
            raise PresmokeError("a run is using it")
        for removed in directory.glob("*.removed"):
            with suppress(BlockingIOError), _locked(removed.with_suffix("")):
                self._remove(f"replaced outputs in {directory}", directory, [removed.name])

    def _remove(self, what: str, top: Path, names: Iterable[str]) -> None:
        names = list(names)
        paths = paths_in(top, names)
        size = sum(map(_measure, paths))
        if not self._is_dry_run:
            remove_paths(top, names)
        if paths:
            self.freed[what] = self.freed.get(what, 0) + size

    @contextmanager
    def _or_left(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, PresmokeError) as error:
            self._tell_left(f"{path}: {str(error).removeprefix(f'{path}: ')}")


def _refuse_if_in_use(directory: Path) -> None:
    if is_in_use(directory):
        raise PresmokeError("a run is using it")


@contextmanager
def _locked(ledger: Path) -> Iterator[None]:
    """A run that starts meanwhile moves nothing until it has this lock, and waits for it."""
    if not ledger.exists():
        yield
        return
    with ledger.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield


def _subdirectories(directory: Path) -> list[Path]:
    found = () if directory.is_symlink() else directory.glob("*")
    return sorted(path for path in found if path.is_dir() and not path.is_symlink())


def _start_of(run_dir: Path) -> RunStarted | None:
    journal = run_dir / JOURNAL
    if os.path.isfile(journal) and not journal.is_symlink():
        with suppress(OSError, ValueError, msgspec.MsgspecError), journal.open("rb") as file:
            if isinstance(event := decode_event(file.readline()), RunStarted):
                return event
    return None


def _latest_first(reports: Path, current: Path | None = None) -> list[Path]:
    runs = (run for run in reports.glob("*") if not run.is_symlink())
    began = {run: start.time for run in runs if (start := _start_of(run))}
    return sorted(
        began, key=lambda run: (bool(current and run.samefile(current)), began[run]), reverse=True
    )


def _size(reports: Path, cache: Path) -> int:
    """Each run is measured once, so that a run's cost does not grow with those before it."""
    known: _Sizes = {}
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(cache.read_bytes(), type=_Sizes)
    sizes: _Sizes = {}
    for entry in os.scandir(reports):
        name, changed = ascii(entry.name), entry.stat(follow_symlinks=False).st_mtime_ns
        is_known = name in known and known[name][0] == changed
        sizes[name] = known[name] if is_known else (changed, _measure(entry.path))
    with suppress(OSError):
        write_atomically(cache, msgspec.json.encode(sizes))
    return sum(size for _, size in sizes.values())


def _measure(path: str | Path) -> int:
    try:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return sum(_measure(f"{path}/{name}") for name in os.listdir(path))
        return status.st_size
    except OSError:
        return 0
