"""Put what an attempt left in its final place, and analyse its profile."""

import asyncio
import glob
import os
import shutil
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from string import Template

import msgspec

from presmoke.host.stage_env import StageEnv
from presmoke.host.workspace import Workspace, remove_directory, remove_if_empty
from presmoke.keeper.client import python_command
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job
from presmoke.model.case import Case, Stage
from presmoke.model.events import AttemptKept, ProfileAnalysed, Warned
from presmoke.model.layout import AttemptFiles
from presmoke.model.messages import FileAttempt, Reply
from presmoke.model.outcome import Status
from presmoke.model.profile import ProfileSummary
from presmoke.util.errors import PresmokeError

ANALYSES_AT_A_TIME = 2
ANALYSIS_TIME_LIMIT_S = 600
_CLI = "from presmoke.cli import main; sys.exit(main())"


class OutputCollector:
    def __init__(self, env: StageEnv, jobs: Jobs, deliver: Callable[[Reply], None]) -> None:
        self._env = env
        self._jobs = jobs
        self._deliver = deliver
        self._analyses = asyncio.Semaphore(ANALYSES_AT_A_TIME)

    async def file(self, order: FileAttempt, attempt: Workspace) -> bool:
        """Move the attempt's files to their directory. Returns whether it has a profile."""
        case = attempt.case
        target = AttemptFiles(order.directory, case.file_name)
        if attempt.is_control:
            attempt.files.move_to(target, attempt.run_dir, only_logs=True)
            for directory in (attempt.artifact_dir, attempt.profile_dir, attempt.runtime_log_dir):
                await remove_directory(directory)
            return False
        try:
            await self._gather_profiles(order, attempt)
        except (OSError, PresmokeError) as error:
            self._warn(case, f"cannot collect its profile: {error}")

        if order.status is Status.PASS:
            await remove_directory(attempt.runtime_log_dir)
        has_profile = not remove_if_empty(attempt.profile_dir)
        keeps_logs = not remove_if_empty(attempt.runtime_log_dir)
        remove_if_empty(attempt.artifact_dir)
        attempt.files.move_to(target, attempt.run_dir)
        if has_profile or keeps_logs:
            event = AttemptKept(
                case=case.id,
                mode=case.mode,
                attempt=order.attempt,
                profile=has_profile,
                runtime_logs=keeps_logs,
            )
            self._deliver(event)
        return has_profile

    async def analyse(self, order: FileAttempt, attempt: Workspace) -> None:
        """Analyse the profile in a process of its own, where it cannot harm the run."""
        case = attempt.case
        files = AttemptFiles(order.directory, case.file_name)
        profile, out = attempt.run_dir / files.profile, attempt.run_dir / files.analysis
        argv = [*python_command(_CLI), "analyze", str(profile), "--out", str(out)]
        async with self._analyses:
            outcome = await self._jobs.run(Job(argv, dict(os.environ), "/", ANALYSIS_TIME_LIMIT_S))
        try:
            summary = msgspec.json.decode((out / "findings.json").read_bytes(), type=ProfileSummary)
        except (OSError, msgspec.DecodeError):
            cause = outcome.last_line or outcome.ending.replace("_", " ")
            self._warn(case, f"its profile was not analysed: {cause}")
            return
        self._deliver(
            ProfileAnalysed(case=case.id, mode=case.mode, attempt=order.attempt, summary=summary)
        )
        if not summary.complete:
            self._warn(case, f"its profile is incomplete: {'; '.join(summary.warnings[:3])}")

    async def _gather_profiles(self, order: FileAttempt, attempt: Workspace) -> None:
        case = attempt.case
        if not (case.profile or case.profile_paths):
            return
        profile, scratch = attempt.profile_dir, attempt.msprof_dir
        variables = self._env.variables(attempt)
        if scratch.exists():
            from presmoke.profiling import msprof

            program = shutil.which("msprof", path=variables.get("PATH")) or "msprof"
            if argv := msprof.analyze_argv(program, scratch):
                await self._jobs.run(Job(argv, variables, "/", ANALYSIS_TIME_LIMIT_S))
            problem = await asyncio.to_thread(msprof.finish, profile, scratch)
            if problem and order.status is Status.PASS:
                self._warn(case, problem)
        if Stage.RUN in case.commands:
            await asyncio.to_thread(_collect, case, variables, profile, attempt.began_ns)

    def _warn(self, case: Case, message: str) -> None:
        self._deliver(Warned(message=f"{case.label}: {message}"))


def _collect(case: Case, variables: Mapping[str, str], profile: Path, since_ns: int) -> None:
    """Copy what `profile_paths` names, less the files that an earlier attempt wrote."""
    directory, profile = case.commands[Stage.RUN].directory, profile.resolve()
    escaped = {name: glob.escape(value) for name, value in variables.items()}
    patterns = [Template(pattern).safe_substitute(escaped) for pattern in case.profile_paths]
    names = (n for each in patterns for n in glob.glob(each, root_dir=directory, recursive=True))
    taken = {profile}
    for source in sorted({Path(os.path.realpath(Path(directory, name))) for name in names}):
        if taken.isdisjoint([source, *source.parents]):
            taken.add(source)
            _copy(source, profile, since_ns)


def _copy(source: Path, profile: Path, since_ns: int) -> None:
    if profile.is_relative_to(source):
        raise PresmokeError(f"{source} holds the run directory")
    # The name tells the layout, so it is kept, in a numbered directory if it is taken.
    targets = (profile / str(number or "") / source.name for number in count())
    target = next(target for target in targets if not os.path.lexists(target))
    for file in source.rglob("*") if source.is_dir() else [source]:
        if (file.is_symlink() or not file.is_dir()) and file.lstat().st_ctime_ns >= since_ns:
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy, follow_symlinks=False)
