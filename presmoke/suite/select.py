"""From a project and its settings to the cases of one run."""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from presmoke.ascend.chips import ARCHS
from presmoke.errors import PresmokeError, closest
from presmoke.model.case import Case, CaseKey, Timing
from presmoke.model.plan import Shard, Suggestion
from presmoke.settings.load import CASES_DIR, RUNNERS_DIR, suite_tables
from presmoke.settings.table import Settings
from presmoke.suite.cases import (
    archs_of,
    check_runnable,
    file_stems,
    has_row,
    make_case,
)
from presmoke.suite.definition import CaseSource, Definition
from presmoke.suite.dependencies import Edges, resolve_dependencies
from presmoke.suite.discover import discover
from presmoke.suite.filters import apply_filters
from presmoke.suite.shards import split_into_shards
from presmoke.suite.sources.directories import samples_without_a_runner
from presmoke.suite.suggestions import suggest_a_runner, suggestions_for


class Selected(Struct, frozen=True, kw_only=True):
    cases: tuple[Case, ...]
    """This shard's cases, by mode and then by id."""
    everything: dict[CaseKey, int]
    """The cases of all shards, each with the number of its shard."""
    is_complete: bool
    """Whether the shards together hold every case, as in a run without selection flags."""
    suggestions: tuple[Suggestion, ...]
    warnings: tuple[str, ...]

    @property
    def digest(self) -> str:
        """Shards add up to the whole only if they agree on the split too."""
        split = sorted((key.id, key.mode, index) for key, index in self.everything.items())
        return hashlib.sha256(ascii(split).encode()).hexdigest()[:16]


def select(settings: Settings, only: Mapping[CaseKey, str] | None = None) -> Selected:
    """`only` limits the selection to some cases of an earlier run, each with the reason."""
    definitions, warnings = discover(settings.project_root, settings.overrides, _suites(settings))
    if not definitions and not settings.allow_empty:
        raise PresmokeError(
            f"no cases in {settings.project_root}: a case is a directory with a case.toml or a "
            f"run.sh, under {CASES_DIR}/ or {RUNNERS_DIR}/, or an item of a [[suite]]. "
            "`presmoke init` adds some"
        )
    _check_arch(definitions, settings)
    graph = resolve_dependencies(definitions)
    chosen = apply_filters(definitions, settings, warnings)
    why = dict.fromkeys((definition.id for definition in definitions), "")
    if settings.changed_since is not None:
        from presmoke.suite.changes import changed_cases

        why = changed_cases(definitions, graph, settings, settings.changed_since)
        chosen = [definition for definition in chosen if definition.id in why]

    by_id = {definition.id: definition for definition in definitions}
    stems = file_stems(list(by_id), {d.id for d in definitions if d.item is not None})
    cases: list[Case] = []
    for mode in settings.modes:
        reasons = {
            definition.id: (only or {}).get(CaseKey(definition.id, mode)) or why[definition.id]
            for definition in chosen
            if has_row(definition, mode, settings.arch)
            and (only is None or CaseKey(definition.id, mode) in only)
        }
        asked_for = set(reasons)
        if settings.with_deps:
            _pull_in_needs(reasons, graph, by_id, mode, settings.arch)
        for case_id in sorted(reasons):
            case = make_case(by_id[case_id], mode, stems[case_id], settings)
            case = replace(case, is_prerequisite=case_id not in asked_for)
            cases.append(_linked(case, graph[case_id], reasons, settings))

    if not cases and not settings.allow_empty and not settings.suggestions_only:
        raise PresmokeError(_why_empty(chosen, settings))
    shard = settings.shard or Shard(1, 1)
    everything = split_into_shards(cases, shard.count, _shard_timings(cases, settings, warnings))
    if lost := sorted((only or {}).keys() - everything.keys()):
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        warnings.append(f"asked for, but gone or filtered out: {lost[0].label}{more}")
    own = [case for case in cases if everything[case.key] == shard.index]
    for case in own:
        if case.skip_reason is None:
            check_runnable(by_id[case.id])
    suggestions = [each for definition in chosen for each in suggestions_for(definition, settings)]
    is_filtered = any(flag != "--changed-since" for flag in settings.selection_flags[::2])
    if not is_filtered:
        samples = samples_without_a_runner(settings.project_root, definitions)
        suggestions += map(suggest_a_runner, samples)
    return Selected(
        cases=tuple(own),
        everything=everything,
        is_complete=not is_filtered and len(chosen) == len(definitions),
        suggestions=tuple(suggestions),
        warnings=tuple(warnings),
    )


def _suites(settings: Settings) -> list[CaseSource]:
    if not (tables := suite_tables(settings.project_root)):
        return []
    from presmoke.suite.sources.suites import suite_source

    return [suite_source(origin, table, settings) for origin, table in tables]


def _check_arch(definitions: Sequence[Definition], settings: Settings) -> None:
    """A mistyped arch must not pass on the few cases that name none."""
    named = {arch for definition in definitions for arch in archs_of(definition)}
    if not named or settings.arch in named:
        return
    some_run_anywhere = not all(map(archs_of, definitions))
    if settings.arch in ARCHS and (some_run_anywhere or settings.allow_empty):
        return
    nearest = closest(settings.arch, named) or ", ".join(sorted(named))
    raise PresmokeError(f"no case names the arch {settings.arch}. Closest: {nearest}")


def _pull_in_needs(
    reasons: dict[str, str],
    graph: Mapping[str, Edges],
    by_id: Mapping[str, Definition],
    mode: str,
    arch: str,
) -> None:
    pending = list(reasons)
    while pending:
        case_id = pending.pop()
        for needed in graph[case_id].needs + graph[case_id].cleanups:
            if needed not in reasons and has_row(by_id[needed], mode, arch):
                reasons[needed] = f"needed by {case_id}"
                pending.append(needed)


def _linked(case: Case, edges: Edges, reasons: Mapping[str, str], settings: Settings) -> Case:
    """Keep the edges that end inside the selection."""
    reason = case.skip_reason
    # With dependencies pulled in, one that is still missing does not support this arch or mode.
    missing = [needed for needed in edges.needs if needed not in reasons]
    if reason is None and missing and settings.with_deps:
        reason = f"prerequisite not for {settings.arch} in {case.mode} mode: {', '.join(missing)}"
    if reason is None and not case.commands:
        reason = "nothing to build"
    return replace(
        case,
        needs=tuple(other for other in edges.needs if other in reasons),
        after=tuple(other for other in edges.after if other in reasons),
        skip_reason=reason,
        why=reasons[case.id],
    )


def _shard_timings(
    cases: Sequence[Case], settings: Settings, warnings: list[str]
) -> dict[CaseKey, Timing]:
    """Never the history, which differs between the jobs' machines."""
    if settings.shard is None or settings.shard_timings is None:
        return {}
    from presmoke.record.timing_reports import read_timings

    timings = read_timings(settings.shard_timings, settings.arch, virtual=None)
    if cases and not any(case.key in timings for case in cases):
        warnings.append(
            f"{settings.shard_timings}: no timings of these cases for {settings.arch}, "
            "so the shards are split by count"
        )
    return timings


def _why_empty(chosen: Sequence[Definition], settings: Settings) -> str:
    if chosen and settings.rerun_failed is None and settings.cases_from is None:
        cause = f"none of the cases supports {settings.arch} in {' or '.join(settings.modes)} mode"
    else:
        cause = f"no case is left after {' '.join(settings.selection_flags)}"
    return f"nothing is selected: {cause}. With --allow-empty this passes"
