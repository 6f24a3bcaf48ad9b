"""Make the cases of a selection, with the cases and set-ups that they need."""

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from presmoke.model.case import Case, CaseKey
from presmoke.settings.table import Settings
from presmoke.suite.cases import file_stems, has_row, make_case
from presmoke.suite.definition import Definition
from presmoke.suite.dependencies import resolve_dependencies


class Linker:
    """Knows all definitions of a project, and the dependencies between them."""

    def __init__(self, definitions: Sequence[Definition], settings: Settings) -> None:
        self.settings = settings
        self.by_id = {definition.id: definition for definition in definitions}
        self.graph = resolve_dependencies(definitions)
        of_suites = {definition.id for definition in definitions if definition.item is not None}
        self._stems = file_stems(list(self.by_id), of_suites)

    def cases(self, asked_for: Mapping[str, str], mode: str) -> list[Case]:
        """The cases of these ids, each given with its reason, and the cases that they need."""
        reasons = dict(asked_for)
        pending = list(reasons) if self.settings.with_deps else []
        while pending:
            case_id = pending.pop()
            for needed in self._needed_cases(case_id) + self.graph[case_id].cleanups:
                if needed not in reasons and self._has_row(needed, mode):
                    reasons[needed] = f"needed by {case_id}"
                    pending.append(needed)
        return [
            self._case(CaseKey(case_id, mode), reasons, reasons[case_id], case_id not in asked_for)
            for case_id in sorted(reasons)
        ]

    def with_setups(self, cases: Sequence[Case]) -> list[Case]:
        """The set-ups that the cases which run need, each after its own, and then the cases.

        A set-up runs once, in the first mode that needs it.
        """
        first_user: dict[str, Case] = {}
        for case in cases:
            for setup in case.setups if case.skip_reason is None else ():
                first_user.setdefault(setup, case)
        setups = [
            self._case(CaseKey(setup, user.mode), (), f"needed by {user.id}", is_prerequisite=True)
            for setup, user in first_user.items()
        ]
        return [*setups, *cases]

    def users_of(self, setup: str) -> list[str]:
        """The ids of the cases that need the set-up of this name."""
        cases = (case_id for case_id, definition in self.by_id.items() if not definition.is_setup)
        return [case_id for case_id in cases if setup in self._setups(case_id)]

    def _case(
        self, key: CaseKey, selected: Container[str], why: str, is_prerequisite: bool
    ) -> Case:
        """The case, with those of its edges that end inside the selection."""
        settings, edges = self.settings, self.graph[key.id]
        case = make_case(self.by_id[key.id], key.mode, self._stems[key.id], settings)
        needed, setups = self._needed_cases(key.id), self._setups(key.id)
        missing = [setup for setup in setups if not self._has_row(setup, key.mode)]
        if settings.with_deps:  # Then one that is not selected is not for this arch or mode.
            missing += (other for other in needed if other not in selected)
        reason = case.skip_reason
        if reason is None and missing:
            where = f"{settings.arch} in {key.mode} mode"
            reason = f"prerequisite not for {where}: {', '.join(missing)}"
        if reason is None and not case.commands:
            reason = "nothing to build"
        needs = tuple(other for other in needed if other in selected)
        return replace(
            case,
            needs=needs,
            skippable_needs=tuple(other for other in edges.skippable_needs if other in needs),
            setups=setups if reason is None else (),
            after=tuple(other for other in edges.after if other in selected),
            skip_reason=reason,
            is_prerequisite=is_prerequisite,
            why=why,
        )

    def _needed_cases(self, case_id: str) -> tuple[str, ...]:
        return tuple(other for other in self.graph[case_id].needs if not self.by_id[other].is_setup)

    def _setups(self, case_id: str) -> tuple[str, ...]:
        """The set-ups that it names, each after those that it needs itself."""
        named = (other for other in self.graph[case_id].needs if self.by_id[other].is_setup)
        return tuple(dict.fromkeys(each for one in named for each in (*self._setups(one), one)))

    def _has_row(self, case_id: str, mode: str) -> bool:
        return has_row(self.by_id[case_id], mode, self.settings.arch)
