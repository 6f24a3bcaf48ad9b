"""Run one stage under a keeper, and say how it went."""

import asyncio
import os
import re
import shutil
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from presmoke.accel.backends import HARDWARE
from presmoke.accel.codes import deciding_group, find_codes, meanings_of, reported_error
from presmoke.cards.desk import Lease
from presmoke.host.builds import SavedBuilds
from presmoke.host.case_outputs import CaseOutputs
from presmoke.host.environment import find_bash
from presmoke.host.stage_env import StageEnv
from presmoke.host.stage_inspector import StageInspector
from presmoke.host.workspace import Workspace, has_entries, remove_directory
from presmoke.keeper.client import python_command
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.secrets import Secrets, mask_file, secrets_in
from presmoke.model.case import CaseKey, Command, Stage
from presmoke.model.events import HungProcess, StageFinished
from presmoke.model.layout import LOG_NAMES, AttemptFiles
from presmoke.model.messages import RunStage
from presmoke.model.outcome import SKIP_EXIT_CODE, Ending, Purpose
from presmoke.settings.table import Settings
from presmoke.util.files import remove_tree

MAX_RUNTIME_LOGS = 200
RUNTIME_LOG_BYTES = 2**20
_NOTHING_TO_DO = Outcome("exited", 0)


class StageRunner:
    def __init__(
        self,
        settings: Settings,
        env: StageEnv,
        jobs: Jobs,
        builds: SavedBuilds,
        outputs: CaseOutputs,
        inspector: StageInspector,
    ) -> None:
        self._settings = settings
        self._env = env
        self._jobs = jobs
        self._builds = builds
        self._outputs = outputs
        self._inspector = inspector
        self._bash = find_bash(env.environ)
        self._may_run_again = settings.retry_limit > 0 or settings.repeat > 1
        self._ready_since: dict[CaseKey, float] = {}

    async def prepare(self, order: RunStage, attempt: Workspace) -> None:
        """Make the directories of a new attempt, with nothing in them from an earlier one."""
        shared = attempt.run_dir / attempt.files.stage_logs, attempt.junit.parent
        for directory in (*shared, attempt.profile_dir, attempt.runtime_log_dir):
            os.makedirs(directory, exist_ok=True)
        if os.path.lexists(attempt.junit):
            remove_tree(attempt.junit)
        case = attempt.case
        is_fresh = order.fresh or order.stage in (Stage.CLEAN, Stage.BUILD)
        await self._outputs.begin(case, is_fresh)
        # What a build left there may know its own path.
        if is_fresh or not self._builds.holds(case, "tmp"):
            await self._env.temp_dirs.remove(case.key)
        if is_fresh:
            await self._builds.discard(case)
            for directory in self._build_outputs(attempt).values():
                await remove_directory(directory)
                directory.mkdir(parents=True)
        else:
            await self._builds.restore(case, self._build_outputs(attempt))

    async def run(
        self, order: RunStage, attempt: Workspace, files: AttemptFiles, leases: Sequence[Lease]
    ) -> tuple[StageFinished, Outcome]:
        """Run one stage of the attempt, with its logs in `files`."""
        case, now = attempt.case, time.monotonic()
        wait_s = now - self._ready_since.get(order.key, now) if order.cards else 0.0
        if order.stage not in case.commands:
            event, outcome = stage_finished(order, _NOTHING_TO_DO), _NOTHING_TO_DO
        else:
            job = self._job(order, attempt, files, leases, wait_s)
            locks = [descriptor for lease in leases for descriptor in lease.descriptors]
            event, outcome = await self._run_job(order, attempt, job, locks, wait_s)
        if order.stage is Stage.BUILD and outcome.rc == 0 and self._may_run_again:
            await self._builds.save(case, self._build_outputs(attempt))
        if order.stage is Stage.CLEANUP:
            await self._builds.discard(case)
            await remove_directory(attempt.build_dir)
            await self._env.temp_dirs.remove(case.key)
        self._ready_since[order.key] = time.monotonic()
        return event, outcome

    async def _run_job(
        self, order: RunStage, attempt: Workspace, job: Job, locks: list[int], wait_s: float
    ) -> tuple[StageFinished, Outcome]:
        """Run the stage's command, and gather all that shows how it went."""
        case = attempt.case
        if order.stage is Stage.CLEANUP:
            outcome = await self._jobs.run(job, locks)
            return stage_finished(order, outcome), outcome
        before = self._inspector.before()
        self._outputs.before_stage(case, order.stage)
        if case.profile and order.stage is Stage.RUN and not attempt.is_control:
            outcome = await self._run_under_msprof(job, attempt, locks)
        else:
            outcome = await self._jobs.run(job, locks)
        if has_entries(attempt.runtime_log_dir):
            codes = await asyncio.to_thread(
                _read_logs, attempt.runtime_log_dir, secrets_in(job.env)
            )
            if order.cards:
                outcome = outcome._replace(codes=tuple(dict.fromkeys((*outcome.codes, *codes))))
        event = await self._outputs.after_stage(case, stage_finished(order, outcome, wait_s))
        if event.codes and order.stage is not Stage.CLEAN:
            error = reported_error(event.codes, outcome.expected_codes, case.provokes_error)
            event = replace(event, runtime_error=error)
        event = await self._inspector.explain(order, attempt, outcome, event, before)
        if case.is_setup and (problem := self._env.take_exports(attempt)) and outcome.rc == 0:
            event = replace(event, ending=Ending.BROKEN, problem=problem)
        progress = self._env.progress_file(attempt)
        if os.path.lexists(attempt.junit) or os.path.lexists(progress):
            from presmoke.host.pytest_progress import read_inner_tests

            ended = None if outcome.ending == "exited" else before.time + outcome.duration_s
            files = attempt.junit, Path(progress)
            tests = await asyncio.to_thread(read_inner_tests, *files, ended, secrets_in(job.env))
            event = replace(event, tests=tests)
        return event, outcome

    def _build_outputs(self, attempt: Workspace) -> dict[str, Path]:
        """The directories in which a build can leave something for the later stages."""
        build = {"build": attempt.build_dir} if attempt.case.has_build_dir else {}
        temp_dir = self._env.temp_dirs.of_case(attempt.case.key)
        return {**build, "artifacts": attempt.artifact_dir, "tmp": temp_dir}

    def _job(
        self,
        order: RunStage,
        attempt: Workspace,
        files: AttemptFiles,
        leases: Sequence[Lease],
        wait_s: float,
    ) -> Job:
        case = attempt.case
        command = case.commands[order.stage]
        ports = leases[0].port_variables if order.cards else {}
        title = f"example={case.id}\narch={self._settings.arch}\nmode={case.mode}\n"
        where = f"run_dir={command.directory}\n\n"
        logs = [(f"{attempt.run_dir}/{files.log}", title + where)]
        if order.stage is Stage.CLEANUP:
            opening, closing = f"\n[CLEANUP] $ {command.text}\n", "[CLEANUP] rc={rc}\n"
        else:
            stage_log = f"{attempt.run_dir}/{files.stage_log(order.stage)}"
            logs.insert(0, (stage_log, f"{title}stage={LOG_NAMES[order.stage]}\n{where}"))
            opening = f"\n$ {command.text}\n"
            closing = "\n[STEP] rc={rc} duration_s={duration:.3f} "
            closing += f"wait_s={wait_s:.3f} npu_slot={int(bool(order.cards))}\n"
        is_checked = order.stage in case.checked_stages
        return Job(
            argv=argv_of(command, self._bash),
            env=self._env.variables(attempt, order.cards, ports),
            directory=command.directory,
            timeout=min(command.timeout, order.time_limit or command.timeout),
            logs=logs,
            opening=opening,
            closing=closing,
            log_limit=self._settings.log_limit_mb * 2**20,
            expect=case.expect if is_checked else (),
            forbid=case.forbid if is_checked else (),
            stacks_file=self._env.stacks_file(attempt),
            dump_program=HARDWARE.dump_program,
            outlasts_a_stop=case.is_setup and order.stage is Stage.CLEANUP,
        )

    async def _run_under_msprof(self, job: Job, attempt: Workspace, locks: list[int]) -> Outcome:
        from presmoke.profiling import msprof

        scratch, profile = attempt.msprof_dir, attempt.profile_dir
        program = shutil.which("msprof", path=self._env.environ.get("PATH")) or "msprof"
        argv = msprof.wrap(program, job.argv, profile, scratch, cwd=Path(job.directory))
        outcome = await self._jobs.run(job._replace(argv=argv), locks)
        if outcome.ending == "exited" and msprof.exit_status(scratch) is None:
            problem = f"msprof ended with {outcome.rc} before the stage had finished"
            return outcome._replace(ending="broken", problem=problem)
        return outcome


def argv_of(command: Command, bash: str) -> tuple[str, ...]:
    """A command names `bash` or `python`, and each host has its own."""
    program, first, *others = command.argv
    return (*([bash, first] if program == "bash" else python_command(first, "-S")), *others)


def stage_finished(order: RunStage, outcome: Outcome, wait_s: float = 0) -> StageFinished:
    skip_reason = outcome.skip_line
    if skip_reason is None and outcome.rc == SKIP_EXIT_CODE:
        skip_reason = outcome.last_line
    has_failed = outcome.rc != 0
    return StageFinished(
        host=order.host,
        case=order.key.id,
        mode=order.key.mode,
        attempt=order.attempt,
        stage=order.stage,
        ending=Ending(outcome.ending),
        rc=outcome.rc,
        duration_s=round(outcome.duration_s, 6),
        wait_s=round(wait_s, 6),
        cpu_s=round(outcome.cpu_s, 6),
        peak_memory_kb=outcome.peak_memory_kb,
        output=outcome.output,
        leftovers=outcome.leftovers,
        stuck=outcome.stuck,
        hung=tuple(
            HungProcess(pid=pid, command=command, state=state, wait_channel=channel, stack=stack)
            for pid, command, state, channel, stack in outcome.hung
        ),
        codes=outcome.codes,
        meanings=meanings_of(outcome.codes),
        code_group=deciding_group(outcome.codes),
        is_control=order.purpose is Purpose.CONTROL,
        expected=outcome.expected,
        forbidden=outcome.forbidden,
        skip_reason=skip_reason,
        lacked_memory=has_failed and outcome.says_out_of_memory,
        symptom=_symptom(order, outcome.last_line) if has_failed else "",
        problem=outcome.problem,
    )


def _symptom(order: RunStage, last_line: str) -> str:
    """A digest of the line, without the numbers and names in which one cause's failures differ."""
    name = order.key.id.partition("[")[0].rpartition("/")[2]
    return f"{zlib.crc32(re.sub('[0-9]+', '', last_line.replace(name, '')).encode()):08x}"


def codes_in_logs(directory: Path) -> list[str]:
    """The error codes in the runtime's logs. Of a long log, only both ends are read."""
    codes: list[str] = []
    for path in islice(filter(Path.is_file, directory.rglob("*")), MAX_RUNTIME_LOGS):
        with suppress(OSError), path.open("rb") as file:
            text = file.read(RUNTIME_LOG_BYTES)
            file.seek(max(file.tell(), path.stat().st_size - RUNTIME_LOG_BYTES))
            text += file.read(RUNTIME_LOG_BYTES)
            codes += find_codes(text.decode(errors="replace"))
    return codes


def _read_logs(directory: Path, secrets: Secrets) -> list[str]:
    """The error codes in the runtime's logs, which lose their secrets."""
    for path in filter(Path.is_file, directory.rglob("*")) if secrets else ():
        with suppress(OSError):
            mask_file(path, secrets)
    return codes_in_logs(directory)
