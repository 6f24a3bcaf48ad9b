"""Run cases at other commits, each as an ordinary run in a worktree and a process of its own."""

import asyncio
import pickle
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from pathlib import Path

from presmoke.compare.installs import (
    PREPARE,
    installers_of,
    marker_of,
    note_ran_elsewhere,
    ran_elsewhere,
)
from presmoke.compare.isolation import Isolation, source_directories
from presmoke.compare.revisions import Commit
from presmoke.compare.run_settings import settings_at, settings_for_setups
from presmoke.compare.watch import watching_opens
from presmoke.compare.worktrees import Worktrees
from presmoke.host.environment import capture_environment, find_bash
from presmoke.keeper.client import Keepers, python_command
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job
from presmoke.model.case import Case
from presmoke.model.layout import BUILD_DIR, JOURNAL
from presmoke.model.outcome import Status
from presmoke.record.directory import delete_run
from presmoke.record.fold import load_run
from presmoke.record.run import RunRecord
from presmoke.settings.load import has_asc_devkit_layout
from presmoke.settings.table import Settings
from presmoke.settings.values import MAX_SECONDS
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree
from presmoke.util.text import listed

CONSOLE_LOG, PREPARE_LOG, RESTORE_LOG = "console.log", "prepare.log", "prepare_again.log"
SETUPS_DIR = "setups_again"
GRACE_S = 10.0
"""For a run that is told to stop, and must end its own stages first."""
SIGNAL_POLL_S = 0.05
_ENTRY = "from presmoke.run.other_commit import main; sys.exit(main(sys.argv[1]))"


class NotRestored(PresmokeError):
    """The user's checkout could not be installed again, so another commit may still be."""


def check_prepare(settings: Settings, feature: str) -> None:
    if not installers_of(settings) and has_asc_devkit_layout(settings.project_root):
        raise PresmokeError(
            f"{feature} needs --prepare here: these samples take their headers from the installed "
            "CANN, so another commit would be tested with the same headers as this one. Give a "
            "command that installs a checkout, or --prepare true to accept what is installed"
        )


class CommitRunner:
    """Use it within `opened`. Commits that install something run one at a time."""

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
        self.has_installed = False
        self._one_install = asyncio.Lock()

    @asynccontextmanager
    async def opened(self, log_dir: Path, say: Callable[[str], None]) -> AsyncIterator[None]:
        """However it ends, the worktrees go, and the user's checkout is installed again."""
        self._worktrees = Worktrees(self._settings.project_root, self._environ, self._keepers)
        watcher = asyncio.create_task(self._stop_on_signals())
        try:
            yield
        finally:
            self._worktrees.close()
            try:
                if self.has_installed and (owed := ran_elsewhere(self._settings)):
                    say(f"running {listed(sorted(owed))} for this checkout again")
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
            settings = settings_at(root, self._settings, {**options, "out": out})
            prepares = installers_of(self._settings) & {PREPARE}
            async with self._installing(prepares | installers_of(settings)) as unused:
                if prepares:
                    await self._prepare(root, environ, out / PREPARE_LOG)
                with isolation.watching(settings, environ) if isolation else nullcontext():
                    record = await self._run_gate(settings, environ)
                if not record.is_partial:
                    unused.update(installers_of(settings) - _setups_that_ran(record))
                return record
        except OSError as error:
            raise PresmokeError(str(error)) from None
        finally:
            self._worktrees.remove_files(worktree)
            with suppress(OSError):
                remove_tree(out / BUILD_DIR)

    def watching_checkout(self) -> AbstractContextManager[set[Path]]:
        """On leaving, the set is empty only if nothing in the user's checkout was opened."""
        return watching_opens(source_directories(self._settings, self._environ), may_miss=True)

    def isolation(self, commit: Commit, cases: Sequence[Case]) -> Isolation:
        return Isolation(self._settings, cases, commit.hash, self._keepers)

    async def prepare_this_checkout(self, log: Path) -> None:
        """Install the user's checkout, with the installers that ran for another commit.

        If none did, that is `--prepare`. If the checkout lacks one, all of its own installers run.
        It needs no `opened`.
        """
        settings = self._settings
        owed, own = ran_elsewhere(settings), installers_of(settings)
        if not own or PREPARE in owed - own:
            raise PresmokeError(
                f"nothing takes the place of {listed(sorted(owed - own))}, which ran for another "
                "commit. Pass --prepare with a command that installs a checkout, or install this "
                f"one and delete {marker_of(settings)}"
            )
        due = owed or own & {PREPARE}
        if not due or due - own:
            due = own
        if PREPARE in due:
            await self._prepare(settings.project_root, self._environ, log)
        if setups := sorted(due - {PREPARE}):
            out = log.with_name(SETUPS_DIR)
            ran = await self._run_setups(setups, out)
            if skipped := sorted(owed.intersection(setups) - ran):
                raise PresmokeError(
                    f"the set-up {skipped[0]} was skipped; see {out}. Install this checkout, and "
                    f"delete {marker_of(settings)}"
                )
        note_ran_elsewhere(settings, set())

    @asynccontextmanager
    async def _installing(self, installers: set[str]) -> AsyncIterator[set[str]]:
        """One commit at a time, noted beforehand. Add to the set those that did not run."""
        unused: set[str] = set()
        if not installers:
            yield unused
            return
        async with self._one_install:
            before = ran_elsewhere(self._settings)
            note_ran_elsewhere(self._settings, before | installers)
            self.has_installed = True
            yield unused
            note_ran_elsewhere(self._settings, before | (installers - unused))

    async def _run_gate(self, settings: Settings, environ: dict[str, str]) -> RunRecord:
        assert settings.out is not None
        with tempfile.TemporaryDirectory(prefix="presmoke-") as scratch:
            self._keepers.remove_at_exit(Path(scratch))
            # The user's run holds the lock of the checkout, and keeps its history.
            settings.default_to(lock_dir=Path(scratch, "lock"), history=Path(scratch, "history"))
            file = Path(scratch, "settings")
            file.write_bytes(pickle.dumps(settings))
            command, root = [*python_command(_ENTRY), str(file)], str(settings.project_root)
            log = str(settings.out / CONSOLE_LOG), ""
            outcome = await self._jobs.run(
                Job(command, environ, root, MAX_SECONDS, [log], grace=GRACE_S)
            )
        if outcome.ending != "exited":  # Its stages may have failed of the same signal.
            raise PresmokeError(outcome.problem or f"that run was {outcome.ending}")
        if not (settings.out / JOURNAL).exists():
            raise PresmokeError(outcome.last_line)
        return load_run(settings.out)

    async def _run_setups(self, names: Sequence[str], out: Path) -> set[str]:
        """Run these set-ups and their teardowns in the user's checkout. Returns those that ran."""
        if (out / JOURNAL).exists():
            delete_run(out)
        out.mkdir(exist_ok=True)
        settings = settings_for_setups(self._settings, names, out)
        record = await self._run_gate(settings, self._environ)
        failed = [r.case.id for r in record.results if r.status is Status.FAIL]
        if failed or record.is_partial:
            raise PresmokeError(f"the set-up {(failed or names)[0]} did not pass; see {out}")
        return _setups_that_ran(record)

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


def _setups_that_ran(record: RunRecord) -> set[str]:
    """Their names, without the values of a matrix."""
    ran = (r.case for r in record.results if r.attempts and r.status is not Status.SKIP)
    return {case.id.partition("[")[0] for case in ran if case.is_setup}
