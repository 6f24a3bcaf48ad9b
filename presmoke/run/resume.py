"""Load an earlier run for `--resume` and `--rerun-failed`."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from presmoke.accel.backends import are_virtual
from presmoke.blame.result import Result
from presmoke.model.card import HostInfo
from presmoke.model.case import CaseKey
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.outcome import Reason, Status
from presmoke.record.evidence import Evidence
from presmoke.record.fold import RecordBuilder, load_run
from presmoke.record.merge import refuse_pytest_session, untested_cases
from presmoke.record.run import CaseResult, RunRecord
from presmoke.schedule.scheduler import ResumePoint
from presmoke.settings.table import LAST_RUN, Settings
from presmoke.suite.select import Selected
from presmoke.util.errors import PresmokeError
from presmoke.util.files import write_atomically
from presmoke.util.text import abridged, listed

_LAST_RUN_FILE = "last_run"
MAX_CHANGES_NAMED = 5


def remember_as_last(settings: Settings, run_dir: Path) -> None:
    if settings.is_other_commit:
        return
    with suppress(OSError):
        write_atomically(settings.own_dir / _LAST_RUN_FILE, os.fsencode(run_dir))


def run_to_repeat(settings: Settings) -> RunRecord:
    if settings.rerun_failed != LAST_RUN:
        return load_run(Path(os.path.abspath(str(settings.rerun_failed))))
    if settings.resume:
        # By now the last run is the one that is being resumed, so only its plan still knows.
        return load_run(settings.resume)
    try:
        last = (settings.own_dir / _LAST_RUN_FILE).read_bytes()
    except OSError:
        raise PresmokeError("--rerun-failed: this project has no last run; name one") from None
    return load_run(Path(os.fsdecode(last)))


def to_run_again(settings: Settings, earlier: RunRecord) -> dict[CaseKey, str]:
    """Each with the reason. What made the earlier run strict becomes the default."""
    plan, options = earlier.start.plan, earlier.start.options
    settings.default_to(arch=plan.arch, modes=plan.modes)
    settings.sources.setdefault("arch", f"the arch of {earlier.directory.name}")
    settings.default_to(werror=options.werror, fail_on_flaky=options.fail_on_flaky)
    settings.default_to(repeat=options.repeat)
    if earlier.fingerprint.settings.get("--fail-on-slower") == "on":
        settings.default_to(fail_on_slower=True)
    if earlier.directory == settings.resume:
        return {case.key: "" for case in plan.cases if not case.is_setup}
    if lack := _missing_cases(earlier):
        raise PresmokeError(f"cannot rerun the failures of {earlier.directory}: {lack}")
    untested = set(untested_cases(earlier))
    failed = {
        result.case.key: f"{result.reason or 'flaky'} in {earlier.directory.name}"
        for result in earlier.results
        if result.status is Status.FAIL
        or not result.is_final
        or result.kind is Reason.PREREQUISITE_FAILED
        or (result.flaky and options.fail_on_flaky)
        or result.case.key in untested
    }
    setups = [case.key for case in plan.cases if case.is_setup and case.key in failed]
    if setups and len(setups) == len(failed):
        cause = f"only the set-up {setups[0].label} failed, and it never runs alone"
        raise PresmokeError(f"--rerun-failed: {cause}. Run without that flag")
    failed = {key: why for key, why in failed.items() if key not in setups}
    if not failed and not settings.allow_empty:
        raise PresmokeError(
            f"nothing is selected: no case failed in {earlier.directory}. "
            "With --allow-empty this passes"
        )
    return failed


def _missing_cases(earlier: RunRecord) -> str | None:
    reasons = [stop.reason for stop in earlier.stops if stop.lacks_cases]
    return f"{reasons[0]}. Run that shard, and merge again" if reasons else None


def is_this_shard(earlier: RunRecord, settings: Settings) -> bool:
    """The failures of a shard must not be split again: no other job would run its share of them."""
    theirs, ours = earlier.start.shard, settings.shard
    if theirs and ours and theirs != ours and theirs.count > 1:
        raise PresmokeError(
            f"--rerun-failed: {earlier.directory} is shard {theirs}, and this is shard {ours}. "
            "Name this shard's run, or the merged one"
        )
    return ours is not None and theirs == ours


def earlier_run(settings: Settings) -> RunRecord | None:
    """The run that is resumed, or whose failures run again."""
    if settings.resume:
        return refuse_pytest_session(load_run(settings.resume))
    return None if settings.rerun_failed is None else run_to_repeat(settings)


def check_fingerprint(
    earlier: RunRecord, settings: Settings, selected: Selected, now: Fingerprint
) -> Selected:
    """Refuse a resume whose outcomes would not add up. A rerun keeps none, and says so."""
    warning = None
    if settings.resume:
        _check_resumable(earlier, settings, selected, now)
        if earlier.fingerprint.files is None and now.commit and now.has_edits:
            cause = "an earlier release began it, and did not record edits such as this checkout's"
            raise _refusal(earlier, f"{cause}. Start a new run")
        if earlier.fingerprint.cann is None:
            unknown = "its CANN" if earlier.fingerprint.files else "its CANN or edits"
            warning = f"an earlier release began this run, and did not record {unknown}"
    elif now.files is not None and (changes := _summary(now.changes_since(earlier.fingerprint))):
        warning = (
            f"the passes of {earlier.directory.name} may no longer hold: {changes}. This verdict "
            "is only about the cases that ran again; for the others, run without --rerun-failed"
        )
    return replace(selected, warnings=(*selected.warnings, warning)) if warning else selected


def _check_resumable(
    earlier: RunRecord, settings: Settings, selected: Selected, now: Fingerprint
) -> None:
    start = earlier.start
    if start.options.dry_run or settings.dry_run or settings.suggestions_only:
        raise PresmokeError("--resume does not go with a dry run")
    if problem := _missing_cases(earlier) or _summary(now.changes_since(earlier.fingerprint)):
        raise _refusal(earlier, problem)
    if untested := [stop.reason for stop in earlier.stops if stop.untested]:
        raise _refusal(earlier, f"{untested[0]}. Run them with --rerun-failed")
    if settings.fail_on_flaky and not start.options.fail_on_flaky:
        raise _refusal(earlier, "its --fail-on-flaky was off, and is now on")
    compared = {
        "selection of modes": (",".join(start.plan.modes), ",".join(settings.modes)),
        "selection of a shard": (start.shard, settings.shard),
    }
    for name, (old, new) in compared.items():
        if old != new:
            raise _refusal(earlier, f"its {name} was {old or 'none'}, and is now {new or 'none'}")
    before, after = {case.key for case in start.plan.cases}, {case.key for case in selected.cases}
    if before != after:
        changes = [_some("without", before - after), _some("with", after - before)]
        flags = shlex.join(start.options.selection) or "no filter"
        detail = f"it is now {' and '.join(filter(None, changes))}. That run had {flags}"
        raise _refusal(earlier, f"the selection differs: {detail}")


def _summary(changes: Iterable[str]) -> str:
    return "; ".join(abridged(list(changes), MAX_CHANGES_NAMED))


def progress(builder: RecordBuilder) -> dict[CaseKey, ResumePoint]:
    """Where each case of a resumed run had come to. Empty for a new run."""
    return {
        result.case.key: _progress_of(result, builder.evidence)
        for result in builder.record.results
        if result.is_final or result.attempts
    }


def _progress_of(result: CaseResult, evidence: Evidence) -> ResumePoint:
    made = result.attempts[-1].number if result.attempts else 0
    if result.is_final:
        host = result.deciding.host if result.deciding else None
        return ResumePoint(made, host, Result(result.status, result.kind))
    counting = (a for a in result.attempts if a.has_failed and not evidence.is_void(a))
    return ResumePoint(made, None, None, [(a.result, a.host, a.cards) for a in counting])


def check_same_kind_of_cards(earlier: RunRecord, hosts: Sequence[HostInfo]) -> None:
    has_cards = any(host.cards for host in hosts)
    if earlier.cards and has_cards and are_virtual(hosts) != earlier.is_virtual:
        raise _refusal(earlier, f"its cards were {'virtual' if earlier.is_virtual else 'real'}")


def _some(word: str, keys: set[CaseKey]) -> str:
    return f"{word} {listed([key.label for key in sorted(keys)])}" if keys else ""


def _refusal(earlier: RunRecord, difference: str) -> PresmokeError:
    return PresmokeError(f"cannot resume {earlier.directory}: {difference}")
