"""Run one stage under a keeper, and say how it went."""

import asyncio
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from presmoke.cards.leases import Lease
from presmoke.host.directories import has_entries, make_directory, remove_directory
from presmoke.host.environment import find_bash
from presmoke.host.jobs import Jobs
from presmoke.host.stage_env import StageEnv
from presmoke.keeper.protocol import Job, Outcome
from presmoke.keeper.scan import find_codes
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import StageFinished
from presmoke.model.layout import LOG_NAMES, AttemptFiles
from presmoke.model.messages import RunStage
from presmoke.model.outcome import SKIP_EXIT_CODE, Ending
from presmoke.settings.table import Settings

MAX_RUNTIME_LOGS = 200
RUNTIME_LOG_BYTES = 2**20
_NOTHING_TO_DO = Outcome("exited", 0)


class Stages:
    def __init__(self, settings: Settings, place: StageEnv, jobs: Jobs) -> None:
        self._settings = settings
        self._place = place
        self._jobs = jobs
        self._bash = find_bash(place.environ)
        self._prepared: dict[CaseKey, int] = {}
        self._ready_since: dict[CaseKey, float] = {}

    async def run(
        self, order: RunStage, case: Case, files: AttemptFiles, leases: Sequence[Lease]
    ) -> tuple[StageFinished, str | None]:
        """The event, and the error if a log could not be written."""
        now = time.monotonic()
        wait_s = now - self._ready_since.get(order.key, now) if order.cards else 0.0
        is_cleanup = order.stage is Stage.CLEANUP
        if not is_cleanup and self._prepared.get(order.key) != order.attempt:
            await self._prepare(order, case, files)
        outcome = _NOTHING_TO_DO
        if order.stage in case.commands:
            job = self._job(order, case, files, leases, wait_s)
            locks = [descriptor for lease in leases for descriptor in lease.descriptors]
            is_profiled = case.profile and order.stage is Stage.RUN
            run = self._run_under_msprof(job, files, locks) if is_profiled else None
            outcome = await (run or self._jobs.run(job, locks))
        if is_cleanup and case.has_build_dir:
            await remove_directory(self._place.build_dir(case))
        if order.cards and has_entries(runtime_logs := self._place.path(files.runtime_logs)):
            codes = await asyncio.to_thread(codes_in_logs, Path(runtime_logs))
            outcome = outcome._replace(codes=tuple(dict.fromkeys((*outcome.codes, *codes))))
        self._ready_since[order.key] = time.monotonic()
        return stage_finished(order, outcome, wait_s), outcome.log_error

    async def _prepare(self, order: RunStage, case: Case, files: AttemptFiles) -> None:
        self._prepared[order.key] = order.attempt
        place = self._place
        make_directory(place.path(files.stage_logs))
        place.spares.provide(place.path(files.profile))
        place.spares.provide(place.path(files.runtime_logs))
        place.spares.provide(place.artifact_dir(case))
        if case.has_build_dir:
            if order.fresh:
                await remove_directory(place.build_dir(case))
            make_directory(place.build_dir(case))

    def _job(
        self,
        order: RunStage,
        case: Case,
        files: AttemptFiles,
        leases: Sequence[Lease],
        wait_s: float,
    ) -> Job:
        command, place = case.commands[order.stage], self._place
        base_port = leases[0].base_port if order.cards else None
        title = f"example={case.id}\narch={self._settings.arch}\nmode={case.mode}\n"
        where = f"run_dir={command.directory}\n\n"
        logs = [(place.path(files.log), title + where)]
        if order.stage is Stage.CLEANUP:
            opening, closing = f"\n[CLEANUP] $ {command.text}\n", "[CLEANUP] rc={rc}\n"
        else:
            stage_log = place.path(files.stage_log(order.stage))
            logs.insert(0, (stage_log, f"{title}stage={LOG_NAMES[order.stage]}\n{where}"))
            opening = f"\n$ {command.text}\n"
            closing = "\n[STEP] rc={rc} duration_s={duration:.3f} "
            closing += f"wait_s={wait_s:.3f} npu_slot={int(bool(order.cards))}\n"
        is_checked = order.stage in (Stage.RUN, Stage.VERIFY)
        return Job(
            argv=(self._bash, *command.argv[1:]),
            env=place.own_variables(case, order.attempt, order.cards, base_port),
            shared_env=place.shared_env,
            directory=command.directory,
            timeout=command.timeout,
            logs=logs,
            opening=opening,
            closing=closing,
            log_limit=self._settings.log_limit_mb * 2**20,
            expect=case.expect if is_checked else (),
            forbid=case.forbid if is_checked else (),
        )

    async def _run_under_msprof(self, job: Job, files: AttemptFiles, locks: list[int]) -> Outcome:
        from presmoke.profiling import msprof

        scratch, profile = self._place.scratch_dir(files), self._place.run_dir / files.profile
        program = shutil.which("msprof", path=self._place.environ.get("PATH")) or "msprof"
        argv = msprof.wrap(program, job.argv, profile, scratch, cwd=Path(job.directory))
        outcome = await self._jobs.run(job._replace(argv=argv), locks)
        if outcome.ending == "exited" and msprof.exit_status(scratch) is None:
            problem = f"msprof ended with {outcome.rc} before the stage had finished"
            return outcome._replace(ending="broken", problem=problem)
        return outcome


def stage_finished(order: RunStage, outcome: Outcome, wait_s: float = 0) -> StageFinished:
    skip_reason = outcome.skip_line
    if skip_reason is None and outcome.rc == SKIP_EXIT_CODE:
        skip_reason = outcome.last_line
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
        codes=outcome.codes,
        expected=outcome.expected,
        forbidden=outcome.forbidden,
        skip_reason=skip_reason,
        problem=outcome.problem,
    )


def codes_in_logs(directory: Path) -> list[str]:
    """The first fault is near the start of a log, and its consequences are near the end."""
    codes: list[str] = []
    for path in islice(filter(Path.is_file, directory.rglob("*")), MAX_RUNTIME_LOGS):
        with suppress(OSError), path.open("rb") as file:
            text = file.read(RUNTIME_LOG_BYTES)
            file.seek(max(file.tell(), path.stat().st_size - RUNTIME_LOG_BYTES))
            text += file.read(RUNTIME_LOG_BYTES)
            codes += find_codes(text.decode(errors="replace"))
    return codes
