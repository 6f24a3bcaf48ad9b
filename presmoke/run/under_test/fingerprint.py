"""Take the fingerprint of the run that is about to begin."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from presmoke.model.card import HostInfo
from presmoke.model.case import Case, CaseKey
from presmoke.model.events import CardChecked, CaseEvent
from presmoke.model.fingerprint import WRITTEN_BY_A_RUN, Files, Fingerprint
from presmoke.record.run import RunRecord
from presmoke.record.run_times import RunTimes
from presmoke.run.under_test.checkout import (
    digest_of,
    input_matcher,
    is_below,
    look_at_files,
    with_parents,
)
from presmoke.settings.table import OPTIONS, Settings
from presmoke.util import git
from presmoke.util.errors import PresmokeError
from presmoke.util.text import listed

if TYPE_CHECKING:
    from presmoke.cluster.fleet import Cluster

_TIME_LIMITS = ("timeout", "cpu_run_timeout", "build_timeout", "verify_timeout")


def take_fingerprint(
    settings: Settings,
    cases: Sequence[Case],
    earlier: RunRecord | None,
    compared_with: Mapping[str, str],
) -> Fingerprint:
    """`earlier` is the run that is resumed or rerun. `with_hosts` adds what only they know."""
    commit = git.current_commit(settings.project_root)
    is_dry = settings.dry_run or settings.suggestions_only
    files = None if is_dry else _files(settings, cases, commit is not None, earlier)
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


def with_hosts(fingerprint: Fingerprint, hosts: Sequence[HostInfo]) -> Fingerprint:
    """Add the CANN. Raises PresmokeError if the hosts do not have the same."""
    by_cann = {
        host.cann_version or os.path.realpath(host.cann_home) if host.cann_home else "none": host
        for host in hosts
    }
    if len(by_cann) > 1:
        each = ", ".join(f"{host.name} has {cann}" for cann, host in by_cann.items())
        raise PresmokeError(f"the hosts differ in their CANN: {each}. Use hosts with the same one")
    return replace(fingerprint, cann=next(iter(by_cann), None))


def check_checkouts(
    cluster: "Cluster", settings: Settings, cases: Sequence[Case], has_git: bool
) -> None:
    """Raises PresmokeError if a host would test other files than this checkout has."""
    ours = _files(settings, cases, has_git, None)
    for name, theirs in cluster.on_each_host(_files, settings, cases, has_git, None).items():
        if paths := ours.unlike(theirs, same_cases=True):
            raise PresmokeError(
                f"the checkout of host {name} differs from this one in {listed(paths)}. "
                "Commit and pull the change, or copy it there; have git ignore what is no source"
            )


def _files(
    settings: Settings, cases: Sequence[Case], has_git: bool, earlier: RunRecord | None
) -> Files:
    times, is_input = RunTimes(settings.own_dir), input_matcher(cases)
    then = (earlier.fingerprint.files if earlier else None) or Files()
    before = {**then.untracked, **then.tracked}
    ended = _ends_by_path(settings, cases, earlier) if earlier else {}
    earlier_until = earlier.ended if earlier else 0.0

    def is_output(path: str, changed_ns: int, is_tracked: bool) -> bool:
        """A run may add files anywhere, but a source is rewritten only by its own running case."""
        if changed_ns not in times:
            return False
        is_source = before[path] != WRITTEN_BY_A_RUN if path in before else is_tracked
        if not is_source:
            return True
        ends = [ended[each] for each in with_parents(path) if each in ended]
        if is_input(path) or not (ends or is_below(path, times.case_paths)):
            return False
        return not (ends and max(ends) < changed_ns / 1e9 <= earlier_until)

    return look_at_files(settings, cases, has_git, is_output, then)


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
    parts: tuple[object, ...]
    parts = commands, checks, case.cards, case.env, case.matrix, case.skip_reason
    # Added only where set, so that the digests of earlier releases still hold.
    parts += tuple(
        (key, value) for key in ("flaky", "xfail", "setups") if (value := getattr(case, key))
    )
    return digest_of(ascii(parts).replace(ascii(root)[1:-1], "").encode())
