"""Carry out the scheduler's orders on one machine."""

import asyncio
import resource
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.cards.pool import Pool
from presmoke.cards.service import CardService
from presmoke.host.builds import SavedBuilds
from presmoke.host.case_outputs import CaseOutputs
from presmoke.host.collect_outputs import OutputCollector
from presmoke.host.cpus import choose_slots, usable_cpus
from presmoke.host.discover_host import check_msprof, discover_host, missing_programs
from presmoke.host.stage_env import StageEnv
from presmoke.host.stage_inspector import StageInspector
from presmoke.host.stages import StageRunner, stage_finished
from presmoke.host.vendors import GroupLocks, resolve_group_lock
from presmoke.host.workspace import TempDirs, Workspace, remove_directory, remove_if_empty
from presmoke.keeper.client import Keepers
from presmoke.keeper.jobs import Jobs
from presmoke.keeper.protocol import Outcome
from presmoke.model.card import HostInfo
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import CardExcluded, RunStopped, StageFinished, VendorsCleaning, Warned
from presmoke.model.layout import AttemptFiles
from presmoke.model.messages import (
    AbortStages,
    Analysed,
    FileAttempt,
    Granted,
    NoteQuarantine,
    Order,
    Release,
    Reply,
    RequestCards,
    RequestPaths,
    RunProbe,
    RunStage,
)
from presmoke.model.outcome import CodeGroup, Ending, Purpose, Status
from presmoke.settings.table import Settings
from presmoke.util.background import Background
from presmoke.util.cgroup import Cgroup
from presmoke.util.errors import PresmokeError

MAX_RESTARTS = 3
"""How often a killed keeper or a collision restarts a case. With more, it may be their cause."""


class RunContext(NamedTuple):
    run_dir: Path
    run_id: str
    keeps_vendors: str | None
    """Why opp/vendors is not to be emptied. With None, it is."""


class Host:
    """`open`, then in an event loop `begin`, `send` orders and `drain`, and always `close`.

    Each RunStage gets exactly one StageFinished, and each RunProbe one CardChecked.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        environ: Mapping[str, str],
        keepers: Keepers,
        card_namespace: str = "",
    ) -> None:
        self._name = name
        self._settings = settings
        self._environ = environ
        self._keepers = keepers
        self._card_namespace = card_namespace
        self._jobs = Jobs(keepers)
        self._exits = ExitStack()
        self._has_begun = False
        self._background = Background(self._stop_run)
        self._sampling: asyncio.Task[None] | None = None
        self._under_way: dict[CaseKey, Workspace] = {}
        """The attempts that have begun, and are not yet to be filed."""
        self._moves: dict[CaseKey, asyncio.Future[None]] = {}
        """Each is done once the files of the case's last attempt are in their final place."""
        self._filed: dict[CaseKey, AttemptFiles] = {}
        """Where the files of each case's last attempt are. Controls are left out."""
        self._warned_of: set[tuple[CaseKey, str]] = set()
        """The runtime codes that cases have printed without failing."""
        self._restarts: Counter[CaseKey] = Counter()

    def open(self, cases: Sequence[Case]) -> HostInfo:
        """Blocks. Raises PresmokeError if the cases cannot run here."""
        settings = self._settings
        self._cases = {case.key: case for case in cases if case.skip_reason is None}
        wanted = list(self._cases.values())
        needs_a_card = any(case.cards for case in wanted)
        self._found = found = discover_host(
            self._keepers, settings, self._environ, needs_a_card, self._card_namespace
        )
        check_msprof(wanted, found.environ)
        leasable = found if needs_a_card else found._replace(pool=Pool())
        self._cards = CardService(self._name, settings, leasable, self._jobs)
        self._exits.callback(self._cards.close)
        self._group_locks = GroupLocks(self._name, settings, found.environ, self._cards)
        for group_lock in filter(None, {case.group_lock for case in wanted}):
            resolve_group_lock(group_lock, found.environ, settings.project_root)
        self._warnings = found.pool.warnings if needs_a_card else ()
        self._case_outputs = CaseOutputs(wanted, settings.project_root, settings.own_dir)
        self._exits.callback(self._case_outputs.close)
        if "npu" not in settings.modes:
            found = found._replace(pool=Pool())
        slots = choose_slots(settings, len(found.pool.usable), usable_cpus())
        self._info = replace(
            found.host_info(self._name, settings, slots),
            missing_programs=missing_programs(wanted, found.environ),
            written=self._case_outputs.written_before(),
        )
        _allow_many_files()
        return self._info

    def begin(self, context: RunContext, deliver: Callable[[Reply], None]) -> None:
        """`deliver` must not call back into the host before it returns."""
        self._deliver = deliver
        self._run_dir = context.run_dir
        found = self._found
        temp_dirs = TempDirs()
        self._keepers.remove_at_exit(temp_dirs.root)
        self._keepers.remove_at_exit(self._case_outputs.open(context.run_dir, context.run_id))
        self._env = StageEnv(
            self._settings, self._info, found.environ, context.run_dir, context.run_id, temp_dirs
        )
        self._builds = SavedBuilds(context.run_dir, lambda: self._jobs.aborted)
        self._outputs = OutputCollector(self._env, self._jobs, deliver)
        self._cards.begin(self._deliver_for_cards)
        inspector = StageInspector(self._env, Cgroup(), self._cards.monitor.memory, deliver)
        self._stages = StageRunner(
            self._settings, self._env, self._jobs, self._builds, self._case_outputs, inspector
        )
        self._has_begun = True
        if (interval := self._settings.sample_interval) is not None:
            self._sampling = self._background.spawn(self._cards.monitor.sample_every(interval))
        for warning in self._warnings:
            deliver(Warned(message=warning))
        if context.keeps_vendors is None:
            self._group_locks.clean_vendors(context.run_dir)
        else:
            deliver(VendorsCleaning(host=self._name, phase="skip", reason=context.keeps_vendors))

    def send(self, order: Order) -> None:
        match order:
            case RunStage():
                self._background.spawn(self._run_stage(order, *self._attempt_of(order)))
            case RunProbe():
                self._cards.start_probe(order, self._run_dir)
            case RequestCards():
                self._cards.request_cards(order)
            case RequestPaths():
                self._group_locks.request(order)
            case Release():
                self._cards.release(order.lease)
            case FileAttempt():
                attempt = self._under_way.pop(order.key)
                filed = self._moves[order.key] = asyncio.get_running_loop().create_future()
                self._background.spawn(self._file(order, attempt, filed))
            case NoteQuarantine():
                self._env.avoid_card(order.card)
                self._cards.note_quarantine(order.card, order.evidence)
                self._background.spawn(self._cards.monitor.take("quarantine"))
            case AbortStages():
                self._jobs.abort(order.at_once)
                if self._has_begun:
                    self._cards.cancel_rests()

    async def drain(self, last_snapshot: bool) -> None:
        """Finish the work in the background, once no stage is running."""
        if self._sampling:
            self._sampling.cancel()
        await self._cards.drain()
        await self._background.finish()
        self._cards.close()
        if self._has_begun:
            await self._builds.discard_all()
            with suppress(OSError):
                await remove_directory(self._env.temp_dirs.root)
        if last_snapshot and self._has_begun:
            await self._cards.monitor.take("after")
        self._keepers.dismiss_idle()

    def close(self) -> None:
        self._exits.close()

    def _stop_run(self, error: BaseException) -> None:
        self._deliver(RunStopped(reason=f"{self._name} cannot go on: {error}"))

    def _deliver_for_cards(self, reply: Reply) -> None:
        if isinstance(reply, CardExcluded):
            self._env.avoid_card(reply.card)
        elif isinstance(reply, Granted):
            self._group_locks.before_grant(reply.lease)
        self._deliver(reply)

    def _attempt_of(self, order: RunStage) -> tuple[Workspace, bool]:
        """The stage's attempt, and whether that begins with it."""
        case, is_control = self._cases[order.key], order.purpose is Purpose.CONTROL
        if order.stage is Stage.CLEANUP:
            return Workspace(self._run_dir, case, order.attempt), False
        new = Workspace(self._run_dir, case, order.attempt, is_control)
        attempt = self._under_way.setdefault(order.key, new)
        return attempt, attempt is new

    async def _run_stage(self, order: RunStage, attempt: Workspace, is_new_attempt: bool) -> None:
        event = None
        try:
            if move := self._moves.pop(order.key, None):
                await move
            if is_new_attempt:
                self._set_artifacts_aside(attempt)
                await self._stages.prepare(order, attempt)
            files = self._filed[order.key] if order.stage is Stage.CLEANUP else attempt.files
            leases = [self._cards[lease] for lease in order.leases]
            event, outcome = await self._stages.run(order, attempt, files, leases)
        except InterruptedError:
            outcome = Outcome("interrupted")
        except PresmokeError as error:
            outcome = Outcome("broken", problem=str(error))
        except Exception as error:
            log_error = None if order.stage is Stage.CLEANUP else str(error)
            outcome = Outcome("broken", problem=str(error), log_error=log_error)
        event = event or stage_finished(order, outcome)
        if outcome.lost_keeper or event.collided:
            event = self._limit_restarts(event)
        if outcome.log_error:
            self._deliver(RunStopped(reason=f"the run cannot be recorded: {outcome.log_error}"))
        self._warn(attempt.case, event)
        if order.cards and not self._jobs.aborted:
            self._note_card_use(order.leases[0], event, outcome.was_killed)
        self._deliver(event)

    def _limit_restarts(self, event: StageFinished) -> StageFinished:
        """The stage has no result of its own, so its attempt starts over."""
        self._restarts[event.key] += 1
        if self._restarts[event.key] > MAX_RESTARTS:
            problem = event.problem or "another case kept writing to its directory"
            return replace(event, ending=Ending.BROKEN, problem=problem)
        return replace(event, ending=Ending.INTERRUPTED) if event.ending is Ending.BROKEN else event

    def _set_artifacts_aside(self, attempt: Workspace) -> None:
        """Move the artifacts of the previous attempt to that attempt's directory."""
        if not attempt.is_control and not remove_if_empty(attempt.artifact_dir):
            # After a resume its directory is not known here. The end of the run files these.
            unfiled = AttemptFiles.while_running(attempt.case.file_name, attempt.number - 1)
            self._filed.get(attempt.case.key, unfiled).take_artifacts(self._run_dir)

    def _warn(self, case: Case, event: StageFinished) -> None:
        """Warn of what went wrong in a stage without failing it."""
        stage, problems = f"its {event.stage.value} stage", []
        if event.leftovers:
            left = ", ".join(event.leftovers)
            problems.append(f"{stage} left {left} running; presmoke ended that")
        codes = [code for code in event.codes if (case.key, code) not in self._warned_of]
        is_handled = event.rc == 0 and not (event.runtime_error or case.provokes_error)
        if codes and is_handled and not event.is_control:
            self._warned_of.update((case.key, code) for code in codes)
            errors = ", ".join(f"{code} ({event.meanings[code][1]})" for code in codes)
            problems.append(f"{stage} exited with 0, but the runtime reported {errors}")
        if (
            event.stage is Stage.CLEANUP
            and event.rc != 0
            and event.ending is not Ending.INTERRUPTED
        ):
            what = "teardown" if case.is_setup else "final clean"
            problems.append(f"its {what} failed ({event.problem or f'exit code {event.rc}'})")
        for problem in problems:
            self._deliver(Warned(message=f"{case.label}: {problem}"))

    def _note_card_use(self, lease: int, event: StageFinished, was_killed: bool) -> None:
        was_busy = event.rc != 0 and event.code_group is CodeGroup.BUSY
        with suppress(KeyError):  # A stage that could not start may have had no lease.
            self._cards[lease].note_ending(was_killed, was_busy)
        if event.ending is Ending.TIMED_OUT:
            self._background.spawn(self._cards.monitor.take("timeout"))
        elif event.code_group is CodeGroup.MEMORY:
            self._background.spawn(self._cards.monitor.take("memory"))

    async def _file(
        self, order: FileAttempt, attempt: Workspace, filed: asyncio.Future[None]
    ) -> None:
        case = attempt.case
        if not order.is_control:
            self._filed[order.key] = AttemptFiles(order.directory, case.file_name)
        if order.status is Status.PASS:
            self._cards.note_pass(order.cards)
        try:
            with suppress(OSError):  # The next run takes the attempt for one that was killed.
                await self._case_outputs.end(order.key)
            has_profile = await self._outputs.file(order, attempt)
        finally:
            filed.set_result(None)
        if has_profile and not self._jobs.aborted:
            await self._outputs.analyse(order, attempt)
        if order.status is Status.PASS and not (order.is_control or self._jobs.aborted):
            self._deliver(Analysed(order.key, order.attempt))


def _allow_many_files() -> None:
    """Each keeper takes a socket, and each card a few locks. Stages keep the caller's limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
