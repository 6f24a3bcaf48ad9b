"""Find the commits that `--against` and `bisect` run at."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from presmoke.util import git
from presmoke.util.errors import PresmokeError


class Commit(NamedTuple):
    hash: str
    subject: str

    @property
    def short(self) -> str:
        return self.hash[:10]

    def __str__(self) -> str:
        return f"{self.short} {self.subject}"


def resolve(
    root: Path, flag: str, ref: str, find: Callable[[Path, str], str] = git.commit_of
) -> Commit:
    """The commit that `find` gives for the value `ref` of a flag."""
    try:
        return _log(root, "--max-count=1", find(root, ref))[0]
    except PresmokeError as error:
        raise PresmokeError(f"{flag} {ref}: {error}") from None


def first_parent_line(root: Path, good: Commit, bad: Commit) -> list[Commit]:
    """A line from `good` to `bad` in which each commit is a parent of the next.

    It follows first parents, except into the merged branch that `good` lies on.
    """
    if good == bad or _log(root, "--max-count=1", f"{bad.hash}..{good.hash}"):
        raise PresmokeError(f"--good {good.short} is not an ancestor of --bad {bad.short}")
    between = "--ancestry-path", f"{good.hash}..{bad.hash}"
    commits = {commit.hash: commit for commit in (good, *_log(root, *between))}
    rows = map(str.split, git.run(root, "rev-list", "--parents", *between).splitlines())
    parents = {child: others for child, *others in rows}
    line = [bad]
    while line[-1] != good:
        line.append(next(commits[each] for each in parents[line[-1].hash] if each in commits))
    return line[::-1]


def _log(root: Path, *arguments: str) -> list[Commit]:
    output = git.run(root, "log", "--no-show-signature", "-z", "--format=%H %s", *arguments, "--")
    return [Commit(*entry.partition(" ")[::2]) for entry in output.split("\0") if entry]
