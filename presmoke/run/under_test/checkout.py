"""Look at the files of a checkout that its commit says nothing about."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

from presmoke.model.case import Case
from presmoke.model.fingerprint import STAMP, WRITTEN_BY_A_RUN, Files, is_log
from presmoke.model.layout import JOURNAL
from presmoke.settings.load import CASES_DIR, CONFIG_FILE, RUNNERS_DIR
from presmoke.settings.table import Settings
from presmoke.suite.globs import path_matcher
from presmoke.util import git
from presmoke.util.errors import PresmokeError

MAX_OTHER_FILES = 2000
UNTRACKED_BYTES, INPUT_BYTES = 2**20, 2**26
"""Of a larger file, which may be a data set, the size, the beginning and the mtime count."""
_ABSENT = "absent"

IsOutput = Callable[[str, int, bool], bool]
"""Whether a run wrote the file, by its path, its ctime in ns, and whether git tracks it."""


def look_at_files(
    settings: Settings, cases: Sequence[Case], has_git: bool, is_output: IsOutput, then: Files
) -> Files:
    """The files of `then` are looked at too, since a case may have removed or restored them."""
    root = os.path.realpath(settings.project_root)
    own = {os.path.relpath(path, settings.project_root) for case in cases for path in case.paths}
    own = (own | {CASES_DIR, RUNNERS_DIR, CONFIG_FILE}) - {"."}
    is_ours = our_paths(settings, root, own)
    try:
        tracked, untracked = _ask_git(root, root) if has_git else ([], _walk(root, own, is_ours))
    except PresmokeError:
        tracked, untracked = [], _walk(root, own, is_ours)
    inputs = untracked_inputs(settings, cases, has_git)
    of_cases, others = list[str](), list[str]()
    for path in (path for path in untracked if not is_ours(path)):
        (of_cases if is_below(path, own) else others).append(path)

    def describe(paths: Iterable[str], earlier: Iterable[str], limit: int | None) -> dict[str, str]:
        is_tracked = limit is None

        def is_written(path: str) -> bool:
            return is_output(path, _changed_at(root, path), is_tracked)

        found = dict.fromkeys(filter(is_written, earlier), WRITTEN_BY_A_RUN)
        for path in paths:
            digest = WRITTEN_BY_A_RUN if is_written(path) else _digest(root, path, limit)
            found[_storable(path)] = digest
        return found

    # The console's own output, redirected into the checkout, is a log or is still empty.
    sources = (p for p in others if not is_log(p) and _size(root, p))
    return Files(
        tracked=describe((p for p in tracked if not is_ours(p)), then.tracked, None),
        of_cases=describe(of_cases, then.of_cases, UNTRACKED_BYTES),
        others=describe(islice(sources, MAX_OTHER_FILES), (), UNTRACKED_BYTES),
        inputs=describe(
            inputs.union(p for p in then.inputs or () if os.path.lexists(f"{root}/{p}")),
            then.inputs or (),
            INPUT_BYTES,
        ),
    )


def input_matcher(cases: Iterable[Case]) -> Callable[[str], object]:
    """A function that is true of a path which the `inputs` of one of the cases cover."""
    return path_matcher(*{glob for case in cases for glob in case.inputs})


def untracked_inputs(settings: Settings, cases: Sequence[Case], has_git: bool) -> set[str]:
    """The files that the cases' `inputs` match and that no commit holds, ignored or not."""
    root = os.path.realpath(settings.project_root)
    globs = {glob for case in cases for glob in case.inputs}
    tops = {re.sub(r"[^/]*[*?].*", "", glob).rstrip("/") for glob in globs}
    is_input, is_ours = input_matcher(cases), our_paths(settings, root, set())
    listed = (path for top in tops for path in _files_in(root, top, is_ours, _is_no_input))
    found = set(filter(is_input, listed))
    if found and has_git:
        with suppress(PresmokeError):
            tracked = git.run(Path(root), "ls-files", "--recurse-submodules", "-z")
            found.difference_update(tracked.split("\0"))
    return found


def _is_no_input(path: str) -> bool:
    return os.path.basename(path) in (".git", "__pycache__")


def is_below(path: str, directories: Container[str]) -> bool:
    return any(each in directories for each in with_parents(path))


def with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def our_paths(settings: Settings, root: str, own: set[str]) -> Callable[[str], bool]:
    """Whether presmoke itself writes there. A directory that holds cases is never only ours."""
    ours = {os.path.relpath(os.path.realpath(path), root) for path in settings.own_paths}
    shared = {parent for path in own for parent in with_parents(path)}

    @cache
    def is_ours(path: str) -> bool:
        if not path or path in shared or path.endswith(".."):
            return False
        is_run = os.path.lexists(f"{root}/{path}/{JOURNAL}")
        return path in ours or is_run or is_ours(path.rpartition("/")[0])

    return is_ours


def _ask_git(directory: str, root: str) -> tuple[list[str], list[str]]:
    """The changed and the untracked paths. A submodule counts with those of its own."""
    tracked, untracked = list[str](), list[str]()
    for file, is_tracked in git.uncommitted_files(Path(directory)).items():
        (tracked if is_tracked else untracked).append(os.path.relpath(file, root))
        if is_tracked and not file.is_symlink() and os.path.exists(file / ".git"):
            changed, new = _ask_git(str(file), root)
            tracked += changed
            untracked += new
    return tracked, untracked


def _walk(root: str, own: set[str], is_ours: Callable[[str], bool]) -> list[str]:
    """Without git: the cases' files, and as many others as count. Hidden ones are left out."""

    def is_hidden(path: str) -> bool:
        return os.path.basename(path).startswith(".") or _is_no_input(path)

    tops = sorted(path for path in own if not is_below(path.rpartition("/")[0], own))
    of_cases = [file for top in tops for file in _files_in(root, top, is_ours, is_hidden)]
    others = _files_in(root, "", is_ours, lambda path: path in own or is_hidden(path))
    return [*of_cases, *islice(others, MAX_OTHER_FILES)]


def _files_in(
    root: str, path: str, is_ours: Callable[[str], bool], is_skipped: Callable[[str], bool]
) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(f"{root}/{path}"), key=lambda entry: entry.name)
    except OSError:
        yield from [path] if os.path.isfile(f"{root}/{path}") else []
        return
    for entry in entries:
        below = f"{path}/{entry.name}".lstrip("/")
        if is_skipped(below):
            continue
        if not entry.is_dir(follow_symlinks=False):
            yield below
        elif not is_ours(below):
            yield from _files_in(root, below, is_ours, is_skipped)


def _changed_at(root: str, path: str) -> int:
    """For a file that is gone, that of the nearest directory."""
    for each in (*with_parents(path), "."):
        try:
            return os.lstat(f"{root}/{each}").st_ctime_ns
        except OSError:
            continue
    return 0


def _size(root: str, path: str) -> int:
    try:
        return os.lstat(f"{root}/{path}").st_size
    except OSError:
        return 0


def _digest(root: str, path: str, limit: int | None) -> str:
    file = f"{root}/{path}"
    try:
        status = os.stat(file)
        if stat.S_ISDIR(status.st_mode):
            target = os.readlink(file) if os.path.islink(file) else git.current_commit(Path(file))
            return digest_of(os.fsencode(target or ""))
        if not stat.S_ISREG(status.st_mode):
            return "special"
        digest = hashlib.sha256(f"{status.st_size} {status.st_mode & stat.S_IXUSR} ".encode())
        is_whole = limit is None or status.st_size <= limit
        with open(file, "rb") as opened:
            while block := opened.read(UNTRACKED_BYTES):
                digest.update(block)
                if not is_whole:
                    break
    except OSError:
        return _ABSENT
    return digest.hexdigest()[:12] + ("" if is_whole else f"{STAMP}{status.st_mtime_ns}")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _storable(path: str) -> str:
    """As it comes back from a journal, where the name is not UTF-8."""
    return path.encode(errors="replace").decode()
