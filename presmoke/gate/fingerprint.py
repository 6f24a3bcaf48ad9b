"""Take the fingerprint of the run that is about to begin."""

import os
from collections.abc import Mapping, Sequence

from presmoke import git
from presmoke.gate.checkout import digest_of, look_at_files, with_parents
from presmoke.gate.run_times import RunTimes
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import CardChecked, CaseEvent
from presmoke.model.fingerprint import WRITTEN_BY_A_RUN, Files, Fingerprint
from presmoke.record.run import RunRecord
from presmoke.settings.table import OPTIONS, Settings

_TIME_LIMITS = ("timeout", "cpu_run_timeout", "build_timeout", "verify_timeout")


def take_fingerprint(
    settings: Settings,
    cases: Sequence[Case],
    times: RunTimes,
    resumed: RunRecord | None,
    compared_with: Mapping[str, str],
) -> Fingerprint:
    commit = git.current_commit(settings.project_root)
    is_dry = settings.dry_run or settings.suggestions_only
    then = (resumed.fingerprint.files if resumed else None) or Files()
    ended = _ends_by_path(settings, cases, resumed) if resumed else {}
    resumed_until = resumed.ended if resumed else 0.0

    def is_output(path: str, changed_ns: int, is_tracked: bool) -> bool:
        """A source of a case that changed after that case had ended was edited, even in a run."""
        if changed_ns not in times:
            return False
        ends = [ended[each] for each in with_parents(path) if each in ended]
        was = then.of_cases.get(path) or then.tracked.get(path)
        is_source = was != WRITTEN_BY_A_RUN if was else is_tracked
        return not (is_source and ends and max(ends) < changed_ns / 1e9 <= resumed_until)

    files = None if is_dry else look_at_files(settings, cases, commit is not None, is_output, then)
    limits = {OPTIONS[name].flag: getattr(settings, name) for name in _TIME_LIMITS}
    return Fingerprint(
        commit=commit,
        settings={
            "arch": settings.arch,
            "--stages": settings.stages,
            "--repeat": str(settings.repeat),
            "--werror": "on" if settings.werror else "off",
            "--dry-run": "on" if is_dry else "off",
            **{flag: compared_with.get(flag, "none") for flag in ("--baseline", "--against")},
            "--allow-known-failures": "on" if settings.allow_known_failures else "off",
            "--fail-on-slower": "on" if settings.fail_on_slower else "off",
        },
        limits={**limits, "--retries": settings.retry_limit},
        cases={case.label: _definition_digest(case, str(settings.project_root)) for case in cases},
        files=files,
    )


def _ends_by_path(settings: Settings, cases: Sequence[Case], run: RunRecord) -> dict[str, float]:
    """When the last case ended that has the path, or that needs one which has it."""
    last: dict[CaseKey, float] = {}
    for event in run.events:
        if isinstance(event, CaseEvent):
            last[event.key] = event.time
        elif isinstance(event, CardChecked) and event.case:
            last[event.case] = event.time
    last.update({r.case.key: run.ended for r in run.results if not r.is_final})
    paths = {case.id: case.paths for case in cases}
    ends: dict[str, float] = {}
    for case in cases:
        for path in (path for owner in (case.id, *case.needs) for path in paths.get(owner, ())):
            name = os.path.relpath(path, settings.project_root)
            ends[name] = max(ends.get(name, 0.0), last.get(case.key, run.ended))
    return ends


def _definition_digest(case: Case, root: str) -> str:
    """The same wherever the checkout lies. Time limits are compared apart, as they may grow."""
    commands = [(stage.value, c.argv, c.directory) for stage, c in case.commands.items()]
    checks = case.expect, case.forbid, case.max_kernel_us, bool(case.max_kernel_us and case.profile)
    parts = commands, checks, case.cards, case.env, case.matrix, case.skip_reason
    return digest_of(ascii(parts).replace(ascii(root)[1:-1], "").encode())
