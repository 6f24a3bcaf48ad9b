"""What presmoke asks git about a checkout."""

import os
import subprocess
from pathlib import Path

from presmoke.util.errors import PresmokeError

TIME_LIMIT_S = 60
# The last two undo settings with which git would leave a change out.
_DIFF_OPTIONS = ("--name-only", "-z", "--no-renames", "--ignore-submodules=none")
# git sets these for its hooks. They hold for one directory of one repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class NoForkPoint(PresmokeError):
    """The clone's history does not show where the branch left a revision."""


def checkout_around(directory: Path) -> Path | None:
    """The nearest directory with a `.git`, found without starting git."""
    return next((d for d in (directory, *directory.parents) if os.path.exists(d / ".git")), None)


def current_commit(root: Path) -> str | None:
    if not checkout_around(root):
        return None
    try:
        return run(root, "rev-parse", "--verify", "HEAD").strip()
    except PresmokeError:
        return None


def changed_files(root: Path, ref: str) -> list[Path]:
    """What differs from where this branch left `ref`: committed or not, tracked or not.

    A renamed file counts under both names, and a submodule that changed counts with all its files.
    """
    top, base = top_level(root), fork_point(root, ref)
    names = run(top, "diff", *_DIFF_OPTIONS, base, "--")
    names += run(top, "ls-files", "--others", "--exclude-standard", "-z")
    changed = {top / name for name in names.split("\0") if name}
    return sorted(changed.union(*map(_files_of_submodule, changed)))


def commit_of(root: Path, ref: str) -> str:
    top = top_level(root)
    if ref.startswith("-"):
        raise PresmokeError("not a revision")
    try:
        return run(top, "rev-parse", "--verify", f"{ref}^{{commit}}").strip()
    except PresmokeError:
        raise PresmokeError("git knows no such revision; a shallow clone must fetch it") from None


def fork_point(root: Path, ref: str) -> str:
    """The commit at which this branch left `ref`."""
    commit = commit_of(root, ref)
    # A shallow clone hides a commit's parents from all but its raw text.
    if f"parent {commit}" in run(root, "cat-file", "commit", "HEAD").split("\n\n")[0].split("\n"):
        return commit
    try:
        return run(root, "merge-base", commit, "HEAD").strip()
    except PresmokeError:
        message = "this clone does not reach where the branch left it; try `git fetch --unshallow`"
        raise NoForkPoint(message) from None


def uncommitted_files(root: Path) -> dict[Path, bool]:
    """What differs from HEAD, each with whether git tracks it."""
    options = "--porcelain", "-z", "--no-renames", "--untracked-files=all"
    listed = run(root, "status", *options, "--ignore-submodules=none").split("\0")
    top = top_level(root) if any(listed) else root
    return {top / line[3:]: not line.startswith("??") for line in listed if line}


def listed_files(root: Path) -> list[str]:
    """The paths of the repository and its submodules that git tracks or does not ignore."""
    top = top_level(root)
    names = run(top, "ls-files", "--recurse-submodules", "-z")
    names += run(top, "ls-files", "--others", "--exclude-standard", "-z")
    return [os.path.join(top, name) for name in names.split("\0") if name]


def _files_of_submodule(path: Path) -> list[Path]:
    """All files of a submodule, whose old commit may be absent. Other paths have none."""
    if path.is_symlink() or not os.path.exists(path / ".git"):
        return []
    names = run(path, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")
    files = [path / name for name in names if name]
    return files + [nested for file in files for nested in _files_of_submodule(file)]


def top_level(root: Path) -> Path:
    return Path(run(root, "rev-parse", "--show-toplevel").rstrip("\n"))


def run(directory: Path, *arguments: str) -> str:
    """The output of a git command. Raises PresmokeError with git's own words."""
    # Outside a hook, GIT_DIR is the user's own choice, though never meant for a submodule.
    is_in_a_hook = "GIT_INDEX_FILE" in os.environ or "GIT_PREFIX" in os.environ
    is_submodule = os.path.isfile(Path(directory, ".git"))
    is_misleading = (is_in_a_hook or is_submodule) and checkout_around(directory)
    hidden = HOOK_VARIABLES if is_misleading else ()
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", directory, *arguments],
            env={name: value for name, value in os.environ.items() if name not in hidden},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIME_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PresmokeError(f"cannot run git: {error}") from None
    if done.returncode:
        raise PresmokeError(done.stderr.decode(errors="replace").strip())
    return os.fsdecode(done.stdout)
