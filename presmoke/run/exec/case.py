"""Build the case of `exec --case`, and tidy up after the user's command."""

import asyncio
import copy
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

from presmoke.host.case_outputs import CaseOutputs
from presmoke.host.environment import find_bash
from presmoke.host.file_listing import list_files
from presmoke.host.output_ledger import Ledgers, Writer
from presmoke.host.stages import argv_of, stage_finished
from presmoke.host.vendors import resolve_group_lock
from presmoke.host.workspace import Workspace
from presmoke.keeper.protocol import Outcome
from presmoke.keeper.supervisor import ENDING_SIGNALS
from presmoke.model.case import Case, Stage
from presmoke.model.locations import output_locations
from presmoke.model.messages import RunStage
from presmoke.model.outcome import SKIP_EXIT_CODE
from presmoke.run.exec import locks
from presmoke.run.exec.plan import BUILD_STAGES, ExecPlan
from presmoke.run.exec.private_copy import make_private_copy, moved
from presmoke.run.exec.session import ExecSession
from presmoke.util.errors import PresmokeError
from presmoke.util.files import hide_from_git
from presmoke.util.interrupts import Interrupted, Interrupts

_ALL_STAGES = (*BUILD_STAGES, Stage.RUN, Stage.VERIFY)


class CaseBuilder:
    """`exits` gets the teardowns, which are due also when `build` fails or is interrupted."""

    def __init__(
        self, session: ExecSession, plan: ExecPlan, interrupts: Interrupts, exits: ExitStack
    ) -> None:
        self._session = session
        self._settings = session.settings
        self._plan = plan
        self._interrupts = interrupts
        self._exits = exits
        self._begun: list[Workspace] = []

    def build(self) -> Workspace:
        """Run all that the case needs, and then its clean and build stages."""
        session, root = self._session, self._settings.project_root
        names = [*map(str, self._plan.own_paths(root)), *self._plan.shared_things(root)]
        claim = self._exits.enter_context(closing(locks.Claim(self._settings, set(names))))
        is_in_the_checkout = self._choose_place(claim)
        settings, plan = self._settings, self._plan
        session.begin(settings)
        texts = {case.group_lock for case in plan.cases if case.group_lock}
        texts.update(map(locks.as_group_lock, plan.own_paths(root) if is_in_the_checkout else ()))
        self._paths = [resolve_group_lock(text, session.environ, root) for text in texts]
        session.hold_paths(self._paths, plan.case.label)
        self._exits.callback(self._tidy_up)
        with ExitStack() as building:
            building.callback(claim.let_runs_start)
            outputs = CaseOutputs(plan.cases, settings.project_root, settings.own_dir)
            building.callback(outputs.close)
            session_lock = outputs.open(session.directory, session.id)
            session_lock.write_bytes(locks.EXEC_SESSION)
            session.keepers.remove_at_exit(session_lock)
            for case in plan.before:
                self._attempt(case, _ALL_STAGES, outputs)
            workspace = self._attempt(plan.case, BUILD_STAGES, outputs)
        self._exits.enter_context(self._noting_writes(plan.case))
        return workspace

    def _choose_place(self, claim: locks.Claim) -> bool:
        """Work in the checkout if nobody else does, else in a copy, or else wait.

        Returns whether the place is the checkout.
        """
        session, settings, label = self._session, self._settings, self._plan.case.label
        root = settings.project_root
        shared = self._plan.shared_things(root)
        hide_from_git(settings.own_dir)
        if is_writable := os.access(settings.own_dir, os.W_OK):
            session.directory = locks.exec_dir(settings) / session.id
            session.keepers.remove_at_exit(session.directory)
        find_user = claim.take if is_writable else partial(locks.live_run, settings)
        user = find_user()
        if user and shared:
            why = f"{label} would share {shared[0]} with {user} in this checkout"
            advice = "Another checkout, or `presmoke exec` without --case, need not wait"
            session.say(f"waiting, since {why}. {advice}")
            if wait_over := locks.wait_until_gone(find_user, settings.card_wait_timeout):
                raise PresmokeError(f"{wait_over} outlasted --card-wait-timeout. {advice}")
        elif (user or not is_writable) and (paths := self._plan.own_paths(root)):
            place = session.directory / "checkout"
            why = f"{user} is using this checkout" if user else "this checkout is not writable"
            session.say(f"{why}, so {label} gets a copy in {place}, which is deleted at the end")
            make_private_copy(root, place, (path for path in paths if root in path.parents))
            self._plan = self._plan.changed(partial(moved, root=root, copy=place))
            self._settings = copy.copy(settings)
            vars(self._settings)["project_root"] = place
        return self._settings is settings

    def _attempt(self, case: Case, stages: Sequence[Stage], outputs: CaseOutputs) -> Workspace:
        """What the stages write goes into the ledgers, so that later runs do not find it there."""
        workspace = self._session.workspace(case)
        self._begun.append(workspace)
        asyncio.run(outputs.begin(case, True))
        try:
            for stage in (each for each in stages if each in case.commands):
                outcome = self._run_stage(workspace, stage)
                order = RunStage(self._session.host.name, case.key, 1, stage)
                asyncio.run(outputs.after_stage(case, stage_finished(order, outcome)))
                may_skip = any(case.id in each.skippable_needs for each in self._plan.cases)
                if outcome.rc == SKIP_EXIT_CODE and may_skip:
                    break
                _check(case, stage, outcome)
                if case.is_setup and (problem := self._session.env.take_exports(workspace)):
                    raise PresmokeError(problem)
        finally:
            asyncio.run(outputs.end(case.key))
        return workspace

    def _run_stage(self, workspace: Workspace, stage: Stage) -> Outcome:
        session, case = self._session, workspace.case
        command, purpose = case.commands[stage], f"{_name_of(stage)} of {case.label}"
        argv = argv_of(command, find_bash(session.environ))
        with session.lease(case.cards if stage in case.card_stages else 0, purpose) as lease:
            if not self._settings.quiet:
                session.say(f"{purpose}: {command.text}")
            return session.run(argv, command.directory, workspace, lease, command.timeout)

    @contextmanager
    def _noting_writes(self, case: Case) -> Iterator[None]:
        """What the user's command writes stays, but no later verify passes by reading it."""
        root, ledgers = self._settings.project_root, Ledgers(self._settings.own_dir)
        watched = []
        for location in output_locations(self._plan.cases)[case.key]:
            path, name = os.fsencode(root / location.path), location.path.removeprefix(f"{root}/")
            look = partial(list_files, path, location.extent, (), math.inf)
            watched.append((name, ledgers.read(name).begun, look, look()))
        try:
            yield
        finally:
            writer = Writer(self._session.id, case.label, Stage.RUN)
            for name, begun, look, before in watched:
                with suppress(OSError), ledgers.changing(name, may_wait=True) as ledger:
                    if ledger.begun == begun:  # Else a run has been here, and kept its own record.
                        ledger.note(before, look(), writer, is_sure=False)

    def _tidy_up(self) -> None:
        """Run the cleanup cases and the teardowns. A further signal skips what is left of them."""
        session = self._session
        due = [
            (session.workspace(case), stage) for case in self._plan.after for stage in _ALL_STAGES
        ]
        due += ((each, Stage.CLEANUP) for each in reversed(self._begun) if each.case.is_setup)
        if not (due := [(each, stage) for each, stage in due if stage in each.case.commands]):
            return
        self._interrupts.received.clear()
        with self._interrupts.raising():
            find_run = partial(locks.live_run, session.settings)
            if run := find_run():
                session.say(f"the teardown waits for {run} in this checkout; Ctrl-C skips it")
                session.hold_paths((), "")  # The run may be waiting for them.
                locks.wait_until_gone(find_run, math.inf)
                session.hold_paths(self._paths, "teardown")
            for workspace, stage in due:
                try:
                    _check(workspace.case, stage, self._run_stage(workspace, stage))
                except PresmokeError as error:
                    session.say(f"warning: {error}")


def _check(case: Case, stage: Stage, outcome: Outcome) -> None:
    if outcome.ending == "exited" and (outcome.rc or 0) - 128 in ENDING_SIGNALS:
        raise Interrupted((outcome.rc or 0) - 128)
    if outcome.ending == "timed_out":
        how = f"timed out after {case.commands[stage].timeout:g} s"
    elif outcome.ending != "exited" or outcome.rc:
        how = f"failed ({outcome.problem or f'exit code {outcome.rc}'})"
    else:
        return
    raise PresmokeError(f"the {_name_of(stage)} of {case.label} {how}")


def _name_of(stage: Stage) -> str:
    return "teardown" if stage is Stage.CLEANUP else stage.value
