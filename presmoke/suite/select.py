"""From a project and its settings to the cases of one run."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from presmoke.ascend.chips import ARCHS
from presmoke.errors import PresmokeError, closest
from presmoke.model.case import Case, CaseKey
from presmoke.model.plan import Shard, Suggestion
from presmoke.settings.load import CASES_DIR, RUNNERS_DIR
from presmoke.settings.table import Settings
from presmoke.suite.cases import (
    archs_of,
    check_runner,
    file_stems,
    make_case,
    modes_of,
    skip_reason,
)
from presmoke.suite.dependencies import Edges, resolve_dependencies
from presmoke.suite.discover import Definition, discover
from presmoke.suite.filters import apply_filters
from presmoke.suite.shards import split_into_shards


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
    definitions, warnings = discover(settings.project_root, settings.overrides)
    if not definitions and not settings.allow_empty:
        raise PresmokeError(
            f"no cases in {settings.project_root}: a case is a directory with a case.toml or a "
            f"run.sh, under {CASES_DIR}/ or {RUNNERS_DIR}/. `presmoke init` adds some"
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
    stems = file_stems(list(by_id))
    cases: list[Case] = []
    for mode in settings.modes:
        reasons = {
            definition.id: (only or {}).get(CaseKey(definition.id, mode)) or why[definition.id]
            for definition in chosen
            if _has_row(definition, mode, settings.arch)
            and (only is None or CaseKey(definition.id, mode) in only)
        }
        if settings.with_deps:
            _pull_in_needs(reasons, graph, by_id, mode, settings.arch)
        for case_id in sorted(reasons):
            case = make_case(by_id[case_id], mode, stems[case_id], settings)
            cases.append(_linked(case, graph[case_id], reasons, settings))

    if not cases and not settings.allow_empty and not settings.suggestions_only:
        raise PresmokeError(_why_empty(chosen, settings))
    shard = settings.shard or Shard(1, 1)
    everything = split_into_shards(cases, shard.count)
    if lost := sorted((only or {}).keys() - everything.keys()):
        more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
        warnings.append(f"asked for, but gone or filtered out: {lost[0].label}{more}")
    own = [case for case in cases if everything[case.key] == shard.index]
    for case in own:
        if case.is_runner and case.skip_reason is None:
            check_runner(by_id[case.id])
    return Selected(
        cases=tuple(own),
        everything=everything,
        is_complete=len(chosen) == len(definitions)
        and set(settings.selection_flags[::2]) <= {"--changed-since"},
        suggestions=tuple(s for definition in chosen for s in _suggestions(definition, settings)),
        warnings=tuple(warnings),
    )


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


def _supports(definition: Definition, mode: str, arch: str) -> bool:
    return arch in (archs_of(definition) or [arch]) and mode in (modes_of(definition) or [mode])


def _has_row(definition: Definition, mode: str, arch: str) -> bool:
    return skip_reason(definition, mode) is not None or _supports(definition, mode, arch)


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
        for needed in graph[case_id].needs:
            if needed not in reasons and _has_row(by_id[needed], mode, arch):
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


def _suggestions(definition: Definition, settings: Settings) -> Iterator[Suggestion]:
    for mode in settings.modes:
        if not _has_row(definition, mode, settings.arch):
            archs, modes = archs_of(definition) or ["any arch"], modes_of(definition) or ["any"]
            yield Suggestion(
                definition.id,
                "unsupported",
                f"not planned for {settings.arch} in {mode} mode: "
                f"it supports {', '.join(archs)} in {', '.join(modes)} mode",
            )
    entry = definition.manifest
    if entry.confidence not in (None, "", "high"):
        reasons = ", ".join(entry.reasons or ["no reason given"])
        message = f"its runner was generated with {entry.confidence} confidence: {reasons}"
        yield Suggestion(definition.id, "confidence", message)


def _why_empty(chosen: Sequence[Definition], settings: Settings) -> str:
    if chosen and settings.rerun_failed is None and settings.cases_from is None:
        cause = f"none of the cases supports {settings.arch} in {' or '.join(settings.modes)} mode"
    else:
        cause = f"no case is left after {' '.join(settings.selection_flags)}"
    return f"nothing is selected: {cause}. With --allow-empty this passes"
