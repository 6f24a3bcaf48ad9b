"""Check that a run at another commit tested that commit's code, and had what its cases need."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import presmoke
from presmoke.accel.backends import HARDWARE
from presmoke.compare.changed_code import ChangedCode
from presmoke.compare.header_changes import HeaderChange, headers_changed_since, not_installed
from presmoke.compare.installs import installers_of
from presmoke.compare.watch import watching_opens
from presmoke.compare.worktrees import PREFIX
from presmoke.host.environment import TIME_LIMIT_S, capture_environment
from presmoke.keeper.client import Keepers
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.fingerprint import is_log
from presmoke.model.layout import JOURNAL
from presmoke.model.outcome import Status
from presmoke.record.run import RunRecord
from presmoke.settings.load import has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.suite.globs import path_matcher
from presmoke.util import git

ADVICE = "Pass --prepare with a command that installs the checkout in which it runs"
_NOT_SOURCES = ("pyvenv.cfg", "conda-meta", JOURNAL)
"""A directory that holds one of these has no code of the checkout."""
_PRINT_PATH = "import sys; print('', *sys.path, sep='\\n')"


class Isolation:
    """Watches one run at another commit."""

    def __init__(
        self, settings: Settings, cases: Sequence[Case], commit: str, keepers: Keepers
    ) -> None:
        self._settings, self._cases, self._commit, self._keepers = settings, cases, commit, keepers
        self._root = settings.project_root.resolve()
        self._top = git.top_level(self._root)
        self.breach: str | None = None
        """How this checkout's code got into that run. Then no failure there proves anything."""
        self.unbuilt: set[CaseKey] = set()
        """The cases that use a file which git ignores here, and which that commit lacked."""
        self._unread: dict[CaseKey, str] = {}

    @contextmanager
    def watching(self, there: Settings, environ: Mapping[str, str]) -> Iterator[None]:
        """Enter it once the project of `there` is checked out and prepared."""
        root, worktree = there.project_root, git.top_level(there.project_root)
        changed = git.changed_files(self._root, self._commit)
        home = self._settings.ascend_home_dir
        environ = capture_environment(self._keepers, environ, home, False)
        in_doubt = changed if self._settings.prepare is None else []
        code = ChangedCode(self._settings, self._cases, in_doubt, self._top, worktree)
        has_setups = bool(installers_of(there))

        def look_at_what_is_installed() -> None:
            self.breach = next(self._installed_copies(root, worktree, changed, environ), None)
            self.unbuilt = self._unbuilt(root)

        if not has_setups:
            look_at_what_is_installed()
        with (
            watching_opens(source_directories(self._settings, environ)) as opened,
            watching_opens(code.directories, may_miss=True) as opened_there,
        ):
            yield
        if has_setups:  # They have only now built and installed that commit.
            look_at_what_is_installed()
        self._unread = code.unread(opened_there)
        # Python lists every directory on its path, which matters only where a file was deleted.
        emptied = {path.parent for path in changed if not os.path.lexists(path)}
        for path in sorted(opened):
            name = str(path.relative_to(self._top))
            if path in emptied or not (path.is_dir() or is_log(name)):
                self.breach = self.breach or f"{name} was read from this checkout meanwhile"

    def unproven(self, run: RunRecord) -> dict[CaseKey, str]:
        """The cases that may have used a copy of a changed file, each with such a file.

        A copy that was compiled cannot be recognised. So a case must have had that commit
        installed, by `--prepare` or a set-up that it needs, or the run must have read the file.
        """
        set_up = {r.case.id for r in run.results if r.case.is_setup and r.status is Status.PASS}
        installed = {c.key for c in self._cases if c.is_setup or set_up.intersection(c.setups)}
        return {key: name for key, name in self._unread.items() if key not in installed}

    def _installed_copies(
        self, root: Path, worktree: Path, changed: Sequence[Path], environ: Mapping[str, str]
    ) -> Iterator[str]:
        if has_asc_devkit_layout(self._root) and (home := HARDWARE.runtime_home(environ)):
            change = headers_changed_since(self._root, self._commit)
            for header in not_installed(root, home, HeaderChange(change.touched - change.added)):
                yield f"{home} does not have that commit's {header}"
        directories = [d for d in self._search_path(environ) if not d.is_relative_to(worktree)]
        for file in changed:
            name = file.relative_to(self._top)
            if not (worktree / name).is_file() or _has_same_content(file, worktree / name):
                continue
            tails = (Path(*name.parts[start:]) for start in range(len(name.parts)))
            for copy in (directory / tail for tail in tails for directory in directories):
                if _has_same_content(file, copy) and not copy.samefile(file):
                    yield f"{copy} is a copy of this checkout's {name}"
        for record in (r for d in directories for r in d.glob("*.dist-info/direct_url.json")):
            text = record.read_text(errors="replace")
            is_from_here = re.search(rf'"{re.escape(self._top.as_uri())}["/]', text)
            if is_from_here and "editable" not in text and not record.match("presmoke-*/*"):
                yield f"{record.parent.stem} was installed from this checkout"

    def _search_path(self, environ: Mapping[str, str]) -> list[Path]:
        """The directories in which programs, libraries, headers and Python modules are found."""
        entries = [e for name in environ if name.endswith("PATH") for e in environ[name].split(":")]
        if python := shutil.which("python3", path=environ.get("PATH")):
            output, _ = self._keepers.capture([python, "-c", _PRINT_PATH], environ, TIME_LIMIT_S)
            entries += os.fsdecode(output).splitlines()
        return [Path(e) for e in dict.fromkeys(entries) if os.path.isabs(e) and os.path.isdir(e)]

    def _unbuilt(self, root: Path) -> set[CaseKey]:
        options = "--others", "--ignored", "--exclude-standard", "--directory", "-z"
        ignored = (
            name.rstrip("/") for name in git.run(self._root, "ls-files", *options).split("\0")
        )
        lacking = [name for name in ignored if not os.path.lexists(root / name)]
        return {case.key for case in self._cases if any(self._uses(case, n) for n in lacking)}

    def _uses(self, case: Case, name: str) -> bool:
        path = self._settings.project_root / name
        if path.name == "__pycache__":
            return False
        if Stage.BUILD in case.commands and any(map(path.is_relative_to, case.paths)):
            return False  # It builds that itself.
        commands = (part for c in case.commands.values() for part in (*c.argv, c.directory))
        words = " ".join(
            [*commands, *case.env.values(), *case.paths, *case.inputs, case.item or ""]
        )
        is_named = re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", words)
        return bool(is_named or path_matcher(*case.inputs)(name))


def source_directories(settings: Settings, environ: Mapping[str, str]) -> list[Path]:
    """Those of the user's checkout."""
    others = (
        *(Path(presmoke.__file__).parent, settings.own_dir, settings.card_lock_dir),
        *(settings.run_lock_path.parent, HARDWARE.runtime_home(environ)),
    )
    skipped = {path.resolve() for path in others if path}

    def has_sources(path: Path) -> bool:
        is_foreign = any(os.path.lexists(path / name) for name in _NOT_SOURCES)
        is_scratch = path.name == ".git" or path.name.startswith(PREFIX)
        return not (is_foreign or is_scratch or path in skipped)

    found = []
    for directory, names, _ in os.walk(git.top_level(settings.project_root.resolve())):
        found.append(Path(directory))
        names[:] = [name for name in names if has_sources(Path(directory, name))]
    return found


def _has_same_content(file: Path, other: Path) -> bool:
    with suppress(OSError):
        return file.stat().st_size > 0 and filecmp.cmp(file, other, shallow=False)
    return False
