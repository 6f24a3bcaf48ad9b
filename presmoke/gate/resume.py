"""Load an earlier run for `--resume` and `--rerun-failed`."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from presmoke.errors import PresmokeError
from presmoke.faults.result import Result
from presmoke.files import write_atomically
from presmoke.model.card import HostInfo
from presmoke.model.case import MODES, CaseKey
from presmoke.model.outcome import Reason, Status
from presmoke.record.evidence import Evidence
from presmoke.record.fold import RecordBuilder, load_run
from presmoke.record.run import CaseResult, RunRecord
from presmoke.schedule.scheduler import Progress
from presmoke.settings.table import LAST_RUN, Settings
from presmoke.suite.case_list import read_case_list
from presmoke.suite.select import Selected, select

OWN_DIR = ".presmoke"
_LAST_RUN_FILE = "last_run"


def remember_as_last(settings: Settings, run_dir: Path) -> None:
    own = settings.project_root / OWN_DIR
    with suppress(OSError):
        own.mkdir(exist_ok=True)
        if not (own / ".gitignore").exists():
            (own / ".gitignore").write_text("*\n")
        write_atomically(own / _LAST_RUN_FILE, os.fsencode(run_dir))


def select_cases(settings: Settings) -> Selected:
    only = None
    if settings.rerun_failed is not None:
        only = _to_run_again(settings, settings.rerun_failed)
    if settings.cases_from is not None:
        listed = read_case_list(settings.cases_from)
        if modes := tuple(mode for mode in MODES if any(key.mode == mode for key in listed)):
            settings.default_to(modes=modes)
        only = {key: (only or {}).get(key, "") for key in listed if only is None or key in only}
    return select(settings, only)


def _to_run_again(settings: Settings, given: str) -> dict[CaseKey, str]:
    """Each with the reason. The earlier run's arch and modes become the defaults."""
    # By now the last run is the one that is being resumed, so only its plan still knows.
    resumed = settings.resume if given == LAST_RUN else None
    earlier = load_run(resumed or _run_to_repeat(settings, given))
    plan = earlier.start.plan
    settings.default_to(arch=plan.arch, modes=plan.modes)
    if resumed:
        return {case.key: "" for case in plan.cases}
    failed = {
        result.case.key: f"{result.reason or 'flaky'} in {earlier.directory.name}"
        for result in earlier.results
        if result.status is Status.FAIL
        or not result.is_final
        or result.kind is Reason.PREREQUISITE_FAILED
        or (result.flaky and earlier.start.options.fail_on_flaky)
    }
    if not failed and not settings.allow_empty:
        raise PresmokeError(
            f"nothing is selected: no case failed in {earlier.directory}. "
            "With --allow-empty this passes"
        )
    return failed


def _run_to_repeat(settings: Settings, given: str) -> Path:
    if given != LAST_RUN:
        return Path(os.path.abspath(given))
    try:
        return Path(os.fsdecode((settings.project_root / OWN_DIR / _LAST_RUN_FILE).read_bytes()))
    except OSError:
        raise PresmokeError("--rerun-failed: this project has no last run; name one") from None


def check_resumable(
    earlier: RunRecord, settings: Settings, selected: Selected, commit: str | None
) -> None:
    """Outcomes from another arch, selection or commit would not add up to one verdict."""
    start = earlier.start
    if start.options.dry_run or settings.dry_run or settings.suggestions_only:
        raise PresmokeError("--resume does not go with a dry run")
    compared = {
        "arch": (start.plan.arch, settings.arch),
        "commit": (start.commit, commit),
        "selection of modes": (",".join(start.plan.modes), ",".join(settings.modes)),
        "selection of a shard": (start.shard, settings.shard),
        "--stages": (start.options.stages, settings.stages),
        "--repeat": (start.options.repeat, settings.repeat),
    }
    for name, (then, now) in compared.items():
        if then != now:
            raise _refusal(earlier, f"its {name} was {then or 'none'}, and is now {now or 'none'}")
    before, after = {case.key for case in start.plan.cases}, {case.key for case in selected.cases}
    if before != after:
        changes = [_some("without", before - after), _some("with", after - before)]
        flags = shlex.join(start.options.selection) or "no filter"
        detail = f"it is now {' and '.join(filter(None, changes))}. That run had {flags}"
        raise _refusal(earlier, f"the selection differs: {detail}")


def progress(builder: RecordBuilder) -> dict[CaseKey, Progress]:
    """Where each case of a resumed run had come to. Empty for a new run."""
    return {
        result.case.key: _progress_of(result, builder.evidence)
        for result in builder.record.results
        if result.is_final or result.attempts
    }


def _progress_of(result: CaseResult, evidence: Evidence) -> Progress:
    made = result.attempts[-1].number if result.attempts else 0
    if result.is_final:
        host = result.deciding.host if result.deciding else None
        return Progress(made, host, Result(result.status, result.kind))
    failed = (a for a in result.attempts if a.went_wrong and a.status is Status.FAIL)
    failures = [(a.result, a.host, a.cards) for a in failed if not evidence.is_void(a)]
    return Progress(made, None, None, failures)


def check_same_kind_of_cards(earlier: RunRecord, hosts: Sequence[HostInfo]) -> None:
    kinds = {card.virtual for host in hosts for card in host.cards}
    if earlier.cards and kinds - {earlier.is_virtual}:
        raise _refusal(earlier, f"its cards were {'virtual' if earlier.is_virtual else 'real'}")


def _some(word: str, keys: set[CaseKey]) -> str:
    more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    return f"{word} {min(keys).label}{more}" if keys else ""


def _refusal(earlier: RunRecord, difference: str) -> PresmokeError:
    return PresmokeError(f"cannot resume {earlier.directory}: {difference}")
