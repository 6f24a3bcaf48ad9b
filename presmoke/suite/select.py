"""From a project and its settings to the cases of one run."""

import hashlib
from collections.abc import Mapping, Sequence

from msgspec import Struct

from presmoke.accel.backends import HARDWARE
from presmoke.model.case import Case, CaseKey, Timing
from presmoke.model.plan import Suggestion
from presmoke.settings.load import CASES_DIR, RUNNERS_DIR
from presmoke.settings.table import Settings
from presmoke.suite.cases import archs_of, check_runnable, has_row
from presmoke.suite.definition import CaseSource, Definition, Layer
from presmoke.suite.discover import discover
from presmoke.suite.filters import apply_filters, is_excluded
from presmoke.suite.linker import Linker
from presmoke.suite.remarks import Remarks, closest_hint
from presmoke.suite.shards import lopsided_warning, split_into_shards
from presmoke.suite.sources.directories import samples_without_a_runner
from presmoke.suite.suggestions import suggest_a_runner, suggestions_for
from presmoke.util.errors import PresmokeError, closest
from presmoke.util.text import listed


class Selected(Struct, frozen=True, kw_only=True):
    cases: tuple[Case, ...]
    """The set-ups that this shard needs, and then its cases by mode and by id."""
    everything: dict[CaseKey, int]
    """The cases of all shards, each with the number of its shard. No set-up is among them."""
    is_complete: bool
    """Whether the shards together hold every case, as in a run without selection flags."""
    suggestions: tuple[Suggestion, ...]
    warnings: tuple[str, ...]

    @property
    def digest(self) -> str:
        """Shards add up to the whole only if they agree on the split too."""
        split = sorted((key.id, key.mode, index) for key, index in self.everything.items())
        return hashlib.sha256(ascii(split).encode()).hexdigest()[:16]


class SetupsOnly(Settings):
    """The settings of a run that only installs the checkout, and whose verdict is no one's."""

    setups: tuple[str, ...] = ()


def select(settings: Settings, only: Mapping[CaseKey, str] | None = None) -> Selected:
    """`only` limits the selection to some cases of an earlier run, each with the reason."""
    definitions, remarks = definitions_of(settings)
    if isinstance(settings, SetupsOnly):
        definitions = _with_a_user_of(settings, [each for each in definitions if each.is_setup])
    tests = [definition for definition in definitions if not definition.is_setup]
    if not tests and not settings.allow_empty:
        raise PresmokeError(
            f"no cases in {settings.project_root}: a case is a directory with a case.toml or a "
            f"run.sh, under {CASES_DIR}/ or {RUNNERS_DIR}/, or an item of a [[suite]]. "
            "`presmoke init` adds some"
        )
    remarks.refuse_unmatched(excused=settings.is_other_commit)
    _check_arch(tests, settings)
    linker = Linker(definitions, settings)
    chosen = _named_cases(tests, linker, only, remarks)
    why = dict.fromkeys(linker.by_id, "")
    if settings.selects_by_changes:
        from presmoke.suite.changes import changed_cases

        why = changed_cases(definitions, linker.graph, settings, remarks.warnings)
        chosen = [definition for definition in chosen if definition.id in why]

    cases: list[Case] = []
    for mode in settings.modes:
        reasons = {
            definition.id: (only or {}).get(CaseKey(definition.id, mode)) or why[definition.id]
            for definition in chosen
            if has_row(definition, mode, settings.arch)
            and (only is None or CaseKey(definition.id, mode) in only)
        }
        cases += linker.cases(reasons, mode)
    if not cases and not settings.allow_empty and not settings.suggestions_only:
        raise PresmokeError(_why_empty(chosen, settings))

    everything = _split(cases, settings, remarks.warnings)
    test_ids = {definition.id for definition in tests}
    if lost := sorted(key for key in only or () if key not in everything and key.id in test_ids):
        remarks.warnings.append(
            f"asked for, but filtered out: {listed([key.label for key in lost])}"
        )
    index = settings.shard.index if settings.shard else 1
    own = linker.with_setups([case for case in cases if everything[case.key] == index])
    for case in own:
        if case.skip_reason is None:
            check_runnable(linker.by_id[case.id])
    suggestions = [each for definition in chosen for each in suggestions_for(definition, settings)]
    is_filtered = any(not flag.startswith("--changed-") for flag in settings.selection_flags[::2])
    if not is_filtered:
        samples = samples_without_a_runner(settings.project_root, tests)
        suggestions += map(suggest_a_runner, samples)
    return Selected(
        cases=tuple(own),
        everything=everything,
        is_complete=not is_filtered and len(chosen) == len(tests),
        suggestions=tuple(suggestions),
        warnings=tuple(remarks.warnings),
    )


def definitions_of(settings: Settings) -> tuple[list[Definition], Remarks]:
    """All cases and set-ups of the project."""
    return discover(settings.project_root, settings.tables, _sources(settings))


def _with_a_user_of(settings: SetupsOnly, setups: Sequence[Definition]) -> list[Definition]:
    """A set-up runs only for a case that needs it, so this adds one that does nothing."""
    needs = tuple(
        each.id
        for each in setups
        if each.base_id in settings.setups
        and any(has_row(each, mode, settings.arch) for mode in settings.modes)
        and not each.keys.get("skip")
    )
    name, keys = "(set-ups)", {"run": "true", "cards": 0, "needs": needs}
    root, layers = str(settings.project_root), (Layer(name, keys),)
    user = Definition(
        id=name, base_id=name, sample=name, directory=root, layers=layers, keys=keys, item=name
    )
    return [*setups, user]


def _sources(settings: Settings) -> list[CaseSource]:
    if not (tables := [table for table in settings.tables if table.kind != "override"]):
        return []
    from presmoke.suite.sources.suites import source_of

    return [source_of(table, settings) for table in tables]


def _named_cases(
    tests: Sequence[Definition],
    linker: Linker,
    only: Mapping[CaseKey, str] | None,
    remarks: Remarks,
) -> list[Definition]:
    """The cases that the filters leave. Raises if a filter or `only` names one that is absent."""
    settings = linker.settings
    chosen = apply_filters(tests, settings, remarks, linker.users_of)
    asked = {key.id for key in only or ()}
    if gone := sorted(i for i in asked - linker.by_id.keys() if not is_excluded(i, settings)):
        source = settings.cases_from or "--rerun-failed"
        remarks.unmatched.append(
            f"{source}: no case matches {listed(gone)}{closest_hint(gone[0], linker.by_id)}. "
            "Leave a case that is gone out with --exclude"
        )
    is_empty = not any(only is None or definition.id in asked for definition in chosen)
    # With changes, --allow-empty is there for a change that touches no case, not for a typo.
    may_be_empty = settings.allow_empty and not settings.selects_by_changes
    remarks.refuse_unmatched(excused=settings.is_other_commit or (is_empty and may_be_empty))
    return chosen


def _check_arch(definitions: Sequence[Definition], settings: Settings) -> None:
    """A mistyped arch must not pass on the few cases that name none."""
    named = {arch for definition in definitions for arch in archs_of(definition)}
    if not named or settings.arch in named:
        return
    some_run_anywhere = not all(map(archs_of, definitions))
    if settings.arch in HARDWARE.archs and (some_run_anywhere or settings.allow_empty):
        return
    nearest = closest(settings.arch, named) or ", ".join(sorted(named))
    raise PresmokeError(f"no case names the arch {settings.arch}. Closest: {nearest}")


def _split(cases: Sequence[Case], settings: Settings, warnings: list[str]) -> dict[CaseKey, int]:
    count = settings.shard.count if settings.shard else 1
    timings = _shard_timings(cases, settings, warnings)
    if warning := lopsided_warning(cases, count, timings):
        warnings.append(warning)
    return split_into_shards(cases, count, timings)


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
        others = [d for d in chosen if archs_of(d) and settings.arch not in archs_of(d)]
        if named := [f"{d.id} ({', '.join(archs_of(d))})" for d in others]:
            cause += f". For other archs: {listed(named, 10)}"
    else:
        cause = f"no case is left after {' '.join(settings.selection_flags)}"
    return f"nothing is selected: {cause}. With --allow-empty this passes"
