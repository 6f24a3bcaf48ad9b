"""`--baseline` and `--against`: check them before the run, and compare its failures after it."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from presmoke.accel.backends import HARDWARE, backend_of
from presmoke.compare.isolation import ADVICE, Isolation
from presmoke.compare.loader import load_report, report_of
from presmoke.compare.origins import blocked_cases, compare_failures, failures_of
from presmoke.compare.report_file import Report
from presmoke.compare.revisions import Commit, resolve
from presmoke.compare.runner import CommitRunner, NotRestored, check_prepare
from presmoke.keeper.client import Keepers
from presmoke.model.card import HostInfo
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import NO_EXCUSE, CaseCompared, CommitTried, Event, RunStopped, Warned
from presmoke.model.layout import AGAINST_DIR
from presmoke.model.profile import KernelTimings
from presmoke.record.recorder import Recorder
from presmoke.record.run import RunRecord
from presmoke.settings.table import Settings
from presmoke.util import git
from presmoke.util.errors import PresmokeError
from presmoke.util.files import remove_tree
from presmoke.util.interrupts import Interrupted
from presmoke.util.text import count, listed


class KnownFailures:
    """With both flags, `--against` judges the failures, and the baseline the kernels."""

    def __init__(self, settings: Settings, environ: Mapping[str, str]) -> None:
        """Raises PresmokeError for what cannot be compared with."""
        self._settings, self._environ = settings, environ
        if settings.fail_on_slower and settings.baseline is None:
            asker = settings.sources.get(
                "fail_on_slower", "--fail-on-slower, as in the earlier run,"
            )
            raise PresmokeError(f"{asker} needs --baseline")
        if settings.baseline is None and settings.against is None:
            source = settings.source("allow_known_failures")
            raise PresmokeError(f"{source} needs --baseline or --against")
        self.baseline = None if settings.baseline is None else _load(settings, environ)
        self.commit = None if settings.against is None else _fork_point(settings)

    @property
    def identity(self) -> dict[str, str]:
        """For the fingerprint, by flag."""
        return {
            "--baseline": f"run {self.baseline.run_id}" if self.baseline else "none",
            "--against": self.commit.hash if self.commit else "none",
        }

    @property
    def kernel_timings(self) -> Mapping[CaseKey, KernelTimings]:
        return self.baseline.kernel_timings() if self.baseline else {}

    @property
    def unprofiled(self) -> set[CaseKey]:
        """The baseline's cases without a profile. A failure excuses that, if others have one."""
        results, timings = self.baseline.by_case() if self.baseline else {}, self.kernel_timings
        failed = {key for key, result in results.items() if timings and result.has_failed}
        return results.keys() - timings.keys() - failed

    def check(self, hosts: Sequence[HostInfo], earlier: RunRecord | None) -> None:
        """`earlier` is the run that this one resumes or reruns."""
        settings = self._settings
        if self.baseline is None:
            return
        if self.baseline.virtual and any(backend_of(host.cards) is HARDWARE for host in hosts):
            raise _refusal(settings, "its cards were virtual, and these are real")
        may_excuse = settings.allow_known_failures and self.commit is None
        is_rerun = settings.rerun_failed is not None
        if may_excuse and is_rerun and earlier and earlier.start.run_id == self.baseline.run_id:
            raise _refusal(settings, "its own failures are being rerun, so all would be known")

    def mark_failures(
        self,
        recorder: Recorder,
        cases: Sequence[Case],
        keepers: Keepers,
        signals: Sequence[int],
        say: Callable[[str], None],
        time_left: float | None,
    ) -> None:
        if not failures_of(recorder.builder):
            return
        runner = CommitRunner(self._settings, self._environ, keepers, signals)
        builder, allow_known = recorder.builder, self._settings.allow_known_failures
        keys = {result.case.key for result in failures_of(builder)}
        failed = [case for case in cases if case.key in keys]
        name = f"--against {self.commit.short}" if self.commit else "--baseline"
        # A resumed run must not keep what its earlier part found, if that cannot be found again.
        events: Iterable[Event] = [
            CaseCompared(case=result.case.id, mode=result.case.mode, origin=None)
            for result in failures_of(builder)
        ]
        try:
            other, doubt, unbuilt = self.baseline, None, set[CaseKey]()
            unproven: dict[CaseKey, str] = {}
            if self.commit:
                isolation = runner.isolation(self.commit, failed)
                there = self._run_at(self.commit, recorder, runner, isolation, say, time_left)
                other = report_of(there.directory, there.events)
                unbuilt, unproven = isolation.unbuilt, isolation.unproven(there)
                if isolation.breach:
                    doubt = f"that commit's own code may not have run: {isolation.breach}. {ADVICE}"
            if other is None or other.partial:
                raise PresmokeError("that run ended early")
            ours = report_of(builder.record.directory, builder.record.events)
            if ours.has_another_cann(other):
                doubt = f"its CANN was {other.cann}, and this run's is {ours.cann}"
        except NotRestored as error:
            recorder.note(RunStopped(reason=str(error)))
        except (PresmokeError, OSError) as error:
            recorder.note(Warned(message=f"{name} {NO_EXCUSE}: {error}"))
        else:
            if doubt:
                recorder.note(Warned(message=f"{name} {NO_EXCUSE}: {doubt}"))
            origins = ours.origins_since(other)
            if not doubt and (alike := [key for key in unproven if origins.get(key) == "known"]):
                recorder.note(Warned(message=f"{name} {_why_unproven(alike, unproven[alike[0]])}"))
            doubted = keys if doubt else unproven
            events = compare_failures(builder, cases, ours, other, allow_known, unbuilt, doubted)
        for event in events:
            recorder.note(event)
        if self.commit and signals and not recorder.builder.record.exit_signal:
            recorder.note(RunStopped(reason=str(Interrupted(signals[0])), signal=signals[0]))

    def _run_at(
        self,
        commit: Commit,
        recorder: Recorder,
        runner: CommitRunner,
        isolation: Isolation,
        say: Callable[[str], None],
        time_left: float | None,
    ) -> RunRecord:
        settings, record = self._settings, recorder.builder.record
        if runner.signals or (time_left is not None and time_left <= 0):
            raise PresmokeError("this run was stopped first")
        if commit.hash == record.start.commit and not record.fingerprint.has_edits:
            raise PresmokeError("this checkout is that very commit. Name an earlier one, as HEAD~")
        out = record.directory / AGAINST_DIR
        if record.tried_commit:  # Before a resume.
            remove_tree(out)
        elif os.path.lexists(out):
            raise PresmokeError(f"{out} is in the way")
        recorder.note(CommitTried(commit=commit.hash))
        failed = [result.case.key for result in failures_of(recorder.builder)]
        say(f"running {count(len(failed), 'failed case')} at {commit}; logs in {out}")

        async def run(case_list: Path) -> RunRecord:
            async with runner.opened(out, say):
                options = {"retries": settings.retries, "deadline": time_left}
                return await runner.run(
                    commit, out, isolation, cases_from=case_list, allow_empty=True, **options
                )

        with tempfile.NamedTemporaryFile(prefix="presmoke-", suffix=".json") as file:
            file.write(_case_list([*failed, *blocked_cases(recorder.builder)]))
            file.flush()
            return asyncio.run(run(Path(file.name)))


def _why_unproven(keys: Sequence[CaseKey], changed: str) -> str:
    return (
        f"{NO_EXCUSE} of {listed([key.label for key in keys])}: the run there never read its own "
        f"{changed}, so it may have used an installed copy of this checkout. {ADVICE}, or "
        "--prepare true if nothing is installed"
    )


def _case_list(keys: Sequence[CaseKey]) -> bytes:
    return msgspec.json.encode([{"example": key.id, "mode": key.mode} for key in keys])


def _load(settings: Settings, environ: Mapping[str, str]) -> Report:
    start = Path.cwd() if settings.came_from_flag("baseline") else settings.project_root
    try:
        baseline = load_report(str(settings.baseline), start, environ)
    except PresmokeError as error:
        raise PresmokeError(f"{settings.source('baseline')}: {error}") from None
    if baseline.arch != settings.arch:
        raise _refusal(settings, f"its arch is {baseline.arch}, and this run's is {settings.arch}")
    return baseline


def _fork_point(settings: Settings) -> Commit:
    source = settings.source("against")
    if settings.hosts or settings.scheduler:
        raise PresmokeError(
            f"{source} checks a commit out on this machine only; with several hosts, use --baseline"
        )
    check_prepare(settings, source)
    return resolve(settings.project_root, source, str(settings.against), git.fork_point)


def _refusal(settings: Settings, cause: str) -> PresmokeError:
    return PresmokeError(f"{settings.source('baseline')} cannot be compared with: {cause}")
