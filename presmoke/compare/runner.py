"""Run cases at other commits, each as an ordinary run in a worktree and a process of its own."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from presmoke.compare.installs import marker_of
from presmoke.compare.isolation import Isolation
from presmoke.compare.revisions import Commit
from presmoke.compare.run_settings import settings_at
from presmoke.compare.worktrees import Worktrees
from presmoke.host.environment import capture_environment, find_bash
from presmoke.keeper.client import Keepers, python_command
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job
from presmoke.model.layout import BUILD_DIR, JOURNAL
from presmoke.record.fold import load_run
from presmoke.record.run import RunRecord
from presmoke.settings.load import has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.settings.values import MAX_SECONDS
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree, write_atomically

CONSOLE_LOG, PREPARE_LOG, RESTORE_LOG = "console.log", "prepare.log", "prepare_again.log"
GRACE_S = 10.0
"""For a run that is told to stop, and must end its own stages first."""
SIGNAL_POLL_S = 0.05
_ENTRY = "from presmoke.run.other_commit import main; sys.exit(main(sys.argv[1]))"


class NotRestored(PresmokeError):
    """`--prepare` failed for the user's checkout, so another commit may still be installed."""


def check_prepare(settings: Settings, feature: str) -> None:
    if settings.prepare is None and has_asc_devkit_layout(settings.project_root):
        raise PresmokeError(
            f"{feature} needs --prepare here: these samples take their headers from the installed "
            "CANN, so another commit would be tested with the same headers as this one. Give a "
            "command that installs a checkout, or --prepare true to accept what is installed"
        )


class CommitRunner:
    """Use it within `opened`. With `--prepare`, await each `run` before the next."""

    def __init__(
        self,
        settings: Settings,
        environ: Mapping[str, str],
        keepers: Keepers,
        signals: Sequence[int],
    ) -> None:
        """`signals` grows by each signal that the process gets, and each ends what is running."""
        self._settings = settings
        # The summary of a GitHub job is for the user's run alone.
        self._environ = {k: v for k, v in environ.items() if k != "GITHUB_STEP_SUMMARY"}
        self._keepers = keepers
        self.signals = signals
        self._jobs = Jobs(keepers)
        self._has_prepared = False

    @asynccontextmanager
    async def opened(self, log_dir: Path, say: Callable[[str], None]) -> AsyncIterator[None]:
        """However it ends, the worktrees go, and the user's checkout is prepared again."""
        self._worktrees = Worktrees(self._settings.project_root, self._environ, self._keepers)
        watcher = asyncio.create_task(self._stop_on_signals())
        try:
            yield
        finally:
            self._worktrees.close()
            try:
                if self._has_prepared:
                    say("running --prepare for this checkout again")
                    await self._restore(log_dir / RESTORE_LOG)
            finally:
                watcher.cancel()

    async def run(
        self, commit: Commit, out: Path, isolation: Isolation | None = None, /, **options: object
    ) -> RunRecord:
        """`out` is a new directory. Raises PresmokeError if no run comes about."""
        worktree = self._worktrees.new_path()
        try:
            out.mkdir(parents=True)
            root = await self._worktrees.check_out(commit.hash, worktree, self._jobs)
            if not root.is_dir():
                raise PresmokeError("the project's directory does not exist there")
            environ = self._worktrees.environment_in(worktree)
            if self._settings.prepare is not None:
                write_atomically(marker_of(self._settings), commit.hash)
                self._has_prepared = True
                await self._prepare(root, environ, out / PREPARE_LOG)
            settings = settings_at(root, self._settings, {**options, "out": out})
            file = worktree.with_name(f"{worktree.name}.settings")
            file.write_bytes(pickle.dumps(settings))
            command, log = [*python_command(_ENTRY), str(file)], (str(out / CONSOLE_LOG), "")
            job = Job(command, environ, str(root), MAX_SECONDS, [log], grace=GRACE_S)
            with isolation.watching(root, environ) if isolation else nullcontext():
                outcome = await self._jobs.run(job)
            if outcome.ending != "exited":  # Its stages may have failed of the same signal.
                raise PresmokeError(outcome.problem or f"that run was {outcome.ending}")
            if not (out / JOURNAL).exists():
                raise PresmokeError(outcome.last_line)
            return load_run(out)
        except OSError as error:
            raise PresmokeError(str(error)) from None
        finally:
            self._worktrees.remove_files(worktree)
            with suppress(OSError):
                remove_tree(out / BUILD_DIR)

    async def prepare_this_checkout(self, log: Path) -> None:
        """Run `--prepare` for the user's checkout. It needs no `opened`."""
        await self._prepare(self._settings.project_root, self._environ, log)
        marker_of(self._settings).unlink(missing_ok=True)

    async def _prepare(self, root: Path, environ: Mapping[str, str], log: Path) -> None:
        settings = self._settings
        variables = capture_environment(self._keepers, environ, settings.ascend_home_dir, False)
        variables["PRESMOKE_PROJECT_ROOT"] = str(root)
        command = [find_bash(environ), "-c", str(settings.prepare)]
        job = Job(command, variables, str(root), settings.build_timeout, [(str(log), "")])
        outcome = await self._jobs.run(job)
        if outcome.ending != "exited" or outcome.rc != 0:
            how = f"exit code {outcome.rc}" if outcome.ending == "exited" else outcome.ending
            raise PresmokeError(f"--prepare failed ({how.replace('_', ' ')}); see {log}")

    async def _restore(self, log: Path) -> None:
        self._jobs = Jobs(self._keepers)  # Only a further signal stops this.
        try:
            await self.prepare_this_checkout(log)
        except PresmokeError as error:
            message = f"another commit may still be installed: for this checkout, {error}"
            raise NotRestored(message) from None

    async def _stop_on_signals(self) -> None:
        handled = 0
        while True:
            if len(self.signals) > handled:
                self._jobs.abort(at_once=handled > 0)
                handled = len(self.signals)
            await asyncio.sleep(SIGNAL_POLL_S)
