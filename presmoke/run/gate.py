"""One run of the gate, from settings to verdict."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from presmoke.accel.backends import are_virtual
from presmoke.compare.kernel_gate import KernelGate
from presmoke.host.fleet import Fleet, ThisMachine
from presmoke.host.host import RunContext
from presmoke.keeper.client import Keepers
from presmoke.model.card import HostInfo
from presmoke.model.case import Case
from presmoke.model.events import (
    CaseFinished,
    HostJoined,
    RunResumed,
    VendorsCleaning,
    Warned,
)
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.outcome import Status
from presmoke.record.directory import fresh_path, start_journal
from presmoke.record.history import History
from presmoke.record.journal import Journal
from presmoke.record.live import remember_as_latest
from presmoke.record.recorder import Recorder
from presmoke.record.run import RunRecord
from presmoke.record.run_times import RunTimes
from presmoke.report.console import Console
from presmoke.report.devkit.status import STATUS_FILE, opening_status
from presmoke.report.templates import Templates
from presmoke.report.write import withdraw_reports
from presmoke.run import ordering, resume
from presmoke.run.event_loop import EventLoop
from presmoke.run.exec.locks import after_execs, wait_for_exec_builds
from presmoke.run.finish import check_destinations, keep_history, send_copies, write_up
from presmoke.run.header import run_started
from presmoke.run.retention import limit_old_runs
from presmoke.run.selection import select_cases
from presmoke.run.under_test.arch import default_arch
from presmoke.run.under_test.fingerprint import check_checkouts, take_fingerprint, with_hosts
from presmoke.run.under_test.installed import check_installed
from presmoke.schedule.order import Capacity
from presmoke.schedule.scheduler import Policy, Scheduler
from presmoke.settings.table import Settings
from presmoke.suite.select import Selected
from presmoke.util.files import hide_from_git, write_atomically
from presmoke.util.interrupts import Interrupts

if TYPE_CHECKING:
    from presmoke.cluster.fleet import Cluster
    from presmoke.compare.known_failures import KnownFailures

LOAD_TEMPLATES_AFTER_S = 0.5
"""By then the first builds are under way, and no card has work yet."""


class Gate(Struct):
    settings: Settings
    environ: Mapping[str, str]
    program: Sequence[str]
    """How the user starts presmoke."""
    keepers: Keepers
    console: Console
    interrupts: Interrupts
    began: float = 0.0

    def run(self) -> RunRecord:
        """Raises PresmokeError or Interrupted only while nothing has been run or changed."""
        settings, self.began = self.settings, time.monotonic()
        with ExitStack() as exits:
            with self.interrupts.raising():
                check_destinations(settings, self.environ)
                templates = Templates(settings.template_dir, self.console.warn)
                cluster = self._cluster(exits)
                find_arch = partial(default_arch, settings, self.environ, self.keepers, cluster)
                selected = select_cases(settings, find_arch)
                earlier = resume.earlier_run(settings)
                comparison = self._comparison()
                others = comparison.identity if comparison else {}
                fingerprint = take_fingerprint(settings, selected.cases, earlier, others)
                fleet, hosts = self._open_hosts(selected, cluster, exits)
                if fleet:
                    self._clear_the_checkout()
                fingerprint = with_hosts(fingerprint, hosts)
                if earlier:
                    selected = resume.check_fingerprint(earlier, settings, selected, fingerprint)
                if earlier and settings.resume:
                    resume.check_same_kind_of_cards(earlier, hosts)
                if comparison:
                    comparison.check(hosts, earlier)
                if fleet and not settings.is_other_commit:  # Its parent has seen to that.
                    self._check_code_under_test(selected, fingerprint, hosts, cluster)
                order = self._order(selected, hosts)
                order = order._replace(cases=after_execs(order.cases, settings))

            # Before the journal is touched, since that tells when a killed run ended.
            times = RunTimes(settings.own_dir)
            recorder = self._open_journal(selected, order, fingerprint, hosts, exits)
            if fleet is None:
                with closing(self.console):
                    _skip_everything(order.cases, recorder)
            else:
                baselines = comparison.kernel_timings if comparison else {}
                unprofiled = comparison.unprofiled if comparison else ()
                kernels = KernelGate(
                    recorder, order.cases, baselines, unprofiled, settings.fail_on_slower
                )
                work = self._run_cases(selected, order, fleet, hosts, recorder, kernels, templates)
                with times.running(recorder.builder.record.directory, order.cases):
                    with closing(self.console):
                        asyncio.run(work)
                    kernels.conclude(History(settings.history_path))
                    if comparison:
                        self._mark_failures(comparison, recorder, order.cases)
            record = write_up(recorder, templates)
        if fleet is not None:
            keep_history(record, settings, self.console)
            limit_old_runs(settings, record.directory, self.console.warn)
        self.console.summarise(record, templates)
        send_copies(record, settings, self.environ, self.console, self.interrupts)
        return record

    def _comparison(self) -> "KnownFailures | None":
        settings = self.settings
        is_named = settings.baseline is not None or settings.against is not None
        if not (is_named or settings.allow_known_failures or settings.fail_on_slower):
            return None
        from presmoke.compare.known_failures import KnownFailures

        return KnownFailures(settings, self.environ)

    def _mark_failures(
        self, comparison: "KnownFailures", recorder: Recorder, cases: Sequence[Case]
    ) -> None:
        deadline, signals = self.settings.deadline, self.interrupts.received
        time_left = None if deadline is None else self.began + deadline - time.monotonic()
        comparison.mark_failures(
            recorder, cases, self.keepers, signals, self.console.say, time_left
        )

    def _cluster(self, exits: ExitStack) -> "Cluster | None":
        if not (self.settings.hosts or self.settings.scheduler):
            return None
        from presmoke.cluster.fleet import Cluster

        return exits.enter_context(closing(Cluster(self.settings, self.environ)))

    def _open_hosts(
        self, selected: Selected, cluster: "Cluster | None", exits: ExitStack
    ) -> tuple[Fleet | None, list[HostInfo]]:
        if self.settings.dry_run or self.settings.suggestions_only:
            return None, []
        hide_from_git(self.settings.own_dir)
        if self.settings.lock_dir is None:
            hide_from_git(self.settings.run_lock_path.parent)
        if cluster:
            return cluster, cluster.open(selected.cases)
        fleet = exits.enter_context(closing(ThisMachine(self.settings, self.environ, self.keepers)))
        return fleet, fleet.open(selected.cases)

    def _clear_the_checkout(self) -> None:
        """Wait for the builds of `exec --case`, and end the stages that a killed run left."""
        wait_for_exec_builds(self.settings, self.console.say)
        if ended := self.keepers.take_over(self.settings.own_dir / "stages"):
            self.console.warn(f"ended {', '.join(ended)}, which a killed run had left running")

    def _check_code_under_test(
        self,
        selected: Selected,
        fingerprint: Fingerprint,
        hosts: Sequence[HostInfo],
        cluster: "Cluster | None",
    ) -> None:
        remote = cluster if cluster and not cluster.is_local else None
        if remote:
            check_checkouts(remote, self.settings, selected.cases, fingerprint.commit is not None)
        if selected.cases:
            check_installed(self.settings, fingerprint, hosts, remote, self._prepare)

    def _prepare(self) -> None:
        from presmoke.compare.runner import CommitRunner

        own_dir = self.settings.own_dir
        runner = CommitRunner(self.settings, self.environ, self.keepers, self.interrupts.received)
        self.console.say("installing this checkout, since other code is installed")
        with RunTimes(own_dir).running(own_dir):
            asyncio.run(runner.prepare_this_checkout(own_dir / "prepare.log"))

    def _order(self, selected: Selected, hosts: Sequence[HostInfo]) -> ordering.Ordering:
        if not hosts:
            order = ordering.order_without_a_host(self.settings, selected)
            return order._replace(cases=[]) if self.settings.suggestions_only else order
        capacity = Capacity(
            builds=sum(host.slots.builds for host in hosts),
            cards=max(1, sum(len(host.pool) * host.slots.npu_slots for host in hosts)),
        )
        return ordering.order_cases(
            self.settings, selected, capacity, are_virtual(hosts), len(hosts)
        )

    def _open_journal(
        self,
        selected: Selected,
        order: ordering.Ordering,
        fingerprint: Fingerprint,
        hosts: Sequence[HostInfo],
        exits: ExitStack,
    ) -> Recorder:
        settings, warnings = self.settings, [*selected.warnings, *order.warnings]
        if settings.resume:
            journal = exits.enter_context(Journal(settings.resume))
            journal.take_over()
            withdraw_reports(settings.resume)
            recorder = Recorder(journal, self.console.show)
            for event in (*recorder.builder.loose_ends(), RunResumed()):
                recorder.note_quietly(event)
        else:
            start = run_started(settings, selected, order, fingerprint, self.program, self.environ)
            run_dir = settings.out or fresh_path(settings.project_root, settings.arch)
            journal, aside = start_journal(run_dir)
            exits.enter_context(journal).append(start)
            recorder = Recorder(journal, self.console.show)
            warnings += [f"files that were in the way are now in {aside}"] if aside else []
            warnings += filter(None, [start.environment.metadata_error])
        if hosts:
            remember_as_latest(settings.own_dir, recorder.builder.record.directory)
        for host in hosts:
            recorder.note_quietly(HostJoined(host=host.name, pid=host.pid, info=host))
        self.console.begin(recorder.builder)
        for warning in dict.fromkeys(warnings):
            recorder.note(Warned(message=warning))
        return recorder

    async def _run_cases(
        self,
        selected: Selected,
        order: ordering.Ordering,
        fleet: Fleet,
        hosts: Sequence[HostInfo],
        recorder: Recorder,
        kernels: KernelGate,
        templates: Templates,
    ) -> None:
        settings, record = self.settings, recorder.builder.record
        resume.remember_as_last(settings, record.directory)
        with suppress(OSError):
            write_atomically(record.directory / STATUS_FILE, opening_status(record))
        policy = Policy(
            settings.retry_limit,
            settings.repeat,
            settings.max_failures,
            settings.keep_artifacts,
            ordering.needed_alone(settings, record.is_virtual),
        )
        scheduler = Scheduler(order.cases, hosts, policy, order.urgency, kernels)
        event_loop = EventLoop(settings, order.cases, scheduler, fleet, recorder, self.interrupts)
        keeps_vendors = _why_keep_vendors(settings, selected)
        context = RunContext(record.directory, record.start.run_id, keeps_vendors)
        asyncio.get_running_loop().call_later(LOAD_TEMPLATES_AFTER_S, templates.warm_up)
        await event_loop.run(context, resume.progress(recorder.builder), self.began)


def _skip_everything(cases: Sequence[Case], recorder: Recorder) -> None:
    recorder.note(VendorsCleaning(host="", phase="skip", reason="dry run"))
    for case in cases:
        reason = case.skip_reason or "dry-run"
        recorder.note(CaseFinished(case=case.id, mode=case.mode, status=Status.SKIP, reason=reason))


def _why_keep_vendors(settings: Settings, selected: Selected) -> str | None:
    """Only a run that installs the custom operators again may remove them unasked."""
    cases = selected.cases
    if not settings.clean_vendors:
        return "not asked for"
    if settings.resume or not cases:
        return "resumed run" if settings.resume else "nothing is selected"
    if settings.came_from_flag("clean_vendors"):
        return None
    if not selected.is_complete or settings.stages != "all" or "npu" not in settings.modes:
        return "not a full npu run"
    if settings.shard and not any(case.group_lock for case in cases):
        return "another shard has the custom operators"
    return None
