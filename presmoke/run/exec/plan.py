"""Find the case that `exec --case` names, and what must run before and after it."""

import copy
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from presmoke.model.case import Case, Stage
from presmoke.model.locations import Extent, output_locations
from presmoke.settings.table import Selection, Settings, options_of
from presmoke.suite.select import select
from presmoke.util.errors import PresmokeError
from presmoke.util.text import listed

BUILD_STAGES = (Stage.CLEAN, Stage.BUILD)


class ExecPlan(NamedTuple):
    case: Case
    before: list[Case]
    """The set-ups and the cases that it needs, each after its own."""
    after: list[Case]
    """The cases that tidy up after those, such as the cleanups of CTest's fixtures."""

    @property
    def cases(self) -> list[Case]:
        return [*self.before, self.case, *self.after]

    def changed(self, change: Callable[[Case], Case]) -> "ExecPlan":
        return ExecPlan(change(self.case), [*map(change, self.before)], [*map(change, self.after)])

    def own_paths(self, root: Path) -> set[Path]:
        """The directories of the cases, and the files elsewhere that they may write."""
        paths = {Path(path) for case in self.cases for path in case.paths if case.item is None}
        for locations in output_locations(self.cases).values():
            found = ((root / each.path, each.extent) for each in locations)
            paths |= {path for path, extent in found if extent is not Extent.FILE or path.is_file()}
        return paths

    def shared_things(self, root: Path) -> list[str]:
        """What the cases use that no copy of `own_paths` would keep from a run."""
        things = [f'the set-up "{case.id}"' for case in self.cases if case.is_setup]
        for case in self.cases:
            things += (f'the lock "{name}"' for name in case.locks if name not in case.paths)
            if case.item is not None and not all(map(_uses_build_dir, _builds(case))):
                things.append(f"the build of {case.label}, which does not use BUILD_DIR")
        return [*things, *(str(path) for path in self.own_paths(root) if root not in path.parents)]


def make_plan(settings: Settings, case_id: str) -> ExecPlan:
    try:
        cases = select(_selecting(settings, case_id)).cases
    except PresmokeError as error:
        raise PresmokeError(str(error).replace("--exact-filter", "--case")) from None
    case, *others = (each for each in cases if not each.is_prerequisite)
    if others:
        named = listed([each.id for each in (case, *others)], 10)
        raise PresmokeError(f"--case {case_id} matches several cases. Name one of {named}")
    by_id = {each.id: each for each in cases}
    before = _in_order([case], by_id)[:-1]
    if skipped := next((each for each in (case, *before) if each.skip_reason), None):
        raise PresmokeError(
            f"cannot build {case.label}, since {skipped.label} is skipped: {skipped.skip_reason}. "
            "Without --case, `presmoke exec` still gives you a card"
        )
    rest = (each for each in _in_order(cases, by_id) if each.skip_reason is None)
    return ExecPlan(
        case, before, [each for each in rest if each is not case and each not in before]
    )


def _selecting(settings: Settings, case_id: str) -> Settings:
    """Settings that select this case in one mode, whatever the project's own would leave out."""
    narrowed = copy.copy(settings)
    for option in options_of(Selection):
        if option.name != "with_deps":
            vars(narrowed).pop(option.name, None)
    vars(narrowed).update(exact_filter=(case_id,), modes=settings.modes[:1])
    return narrowed


def _in_order(cases: Iterable[Case], by_id: Mapping[str, Case]) -> list[Case]:
    """The cases and all that they need, each after its own needs."""
    ordered: dict[str, Case] = {}

    def visit(case: Case) -> None:
        if case.id not in ordered:
            for name in (*case.setups, *case.needs):
                visit(by_id[name])
            ordered[case.id] = case

    for case in cases:
        visit(case)
    return list(ordered.values())


def _builds(case: Case) -> list[str]:
    return [case.commands[stage].text for stage in BUILD_STAGES if stage in case.commands]


def _uses_build_dir(script: str) -> bool:
    return "BUILD_DIR" in script
