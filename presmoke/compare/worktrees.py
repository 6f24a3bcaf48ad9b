"""Scratch git worktrees, which leave the user's files, index and HEAD alone."""

import asyncio
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from presmoke.keeper.client import Keepers
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job
from presmoke.util import git
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree

CHECKOUT_LIMIT_S = 3600
PREFIX = "presmoke-commits-"


class Worktrees:
    def __init__(self, root: Path, environ: Mapping[str, str], keepers: Keepers) -> None:
        self._top = git.top_level(root)
        self._root = root.resolve().relative_to(self._top)
        # Those would point a command in a worktree at the user's index.
        self._environ = {k: v for k, v in environ.items() if k not in git.HOOK_VARIABLES}
        self._directory = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        self._numbers = itertools.count(1)
        self._one_at_a_time = asyncio.Lock()  # Git trips over a worktree that is half registered.
        keepers.remove_at_exit(self._directory)

    def new_path(self) -> Path:
        return self._directory / str(next(self._numbers)) / self._top.name

    async def check_out(self, commit: str, worktree: Path, jobs: Jobs) -> Path:
        """Returns the project's root in the new worktree."""
        command = self._git("add", "--quiet", "--detach", str(worktree), commit)
        async with self._one_at_a_time:
            outcome = await jobs.run(Job(command, self._environ, "/", CHECKOUT_LIMIT_S))
        if outcome.rc != 0:
            said = outcome.problem or outcome.captured.decode(errors="replace").strip()
            raise PresmokeError(f"git cannot check it out: {said or outcome.ending}")
        # Or git would read each file that is as new as the index, as if a case had used it.
        index = worktree / (worktree / ".git").read_text().partition(": ")[2].strip() / "index"
        os.utime(index, (time.time() + 1,) * 2)
        return worktree / self._root

    def environment_in(self, worktree: Path) -> dict[str, str]:
        """A PYTHONPATH that led into the user's checkout would test its code, not the commit's."""

        def moved(entry: str) -> str:
            if not (os.path.isabs(entry) and os.path.exists(entry)):
                return entry
            path = Path(os.path.realpath(entry))
            if not path.is_relative_to(self._top):
                return entry
            counterpart = worktree / path.relative_to(self._top)
            return str(counterpart) if counterpart.exists() else entry

        return {
            name: value if name == "HOME" else ":".join(map(moved, value.split(":")))
            for name, value in self._environ.items()
        }

    def remove_files(self, worktree: Path) -> None:
        with suppress(OSError):
            remove_tree(worktree.parent)

    def close(self) -> None:
        """Git also forgets the worktrees of earlier runs that were killed."""
        with suppress(OSError):
            remove_tree(self._directory)
        for line in self._run(self._git("list", "--porcelain")).splitlines():
            key, _, path = line.partition(" ")
            owner = Path(path).parent.parent
            if key == "worktree" and owner.name.startswith(PREFIX) and not os.path.lexists(owner):
                self._run(self._git("remove", "--force", "--force", path))

    def _git(self, *arguments: str) -> list[str]:
        options = "-C", str(self._top), "-c", f"core.hooksPath={os.devnull}"
        return [shutil.which("git") or "git", *options, "worktree", *arguments]

    def _run(self, command: list[str]) -> str:
        """In a session of its own, which a second Ctrl-C does not reach."""
        done = subprocess.run(
            command,
            env=self._environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
            check=False,
        )
        return os.fsdecode(done.stdout)
