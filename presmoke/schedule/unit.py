"""The scheduler's state for one case."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import StageFinished
from presmoke.model.links import families
from presmoke.model.outcome import Purpose, Status
from presmoke.schedule.result import Subject


class Family(Struct, eq=False):
    """Cases linked by `needs` or `group`. They share a host, and a lease on their group locks."""

    members: list["Unit"] = []
    paths: tuple[str, ...] = ()
    host: str | None = None
    lease: int | None = None
    has_paths: bool = False


class Unit:
    """A case on its way through the run.

    `stages[position]` runs now or next. A lease spans the stages from `first_leased` to
    `last_leased`. The cases in `unmet_after` must end before `stages[after_gate]` starts.
    """

    def __init__(self, case: Case, rank: int, urgency: float, family: Family) -> None:
        self.case = case
        self.key = case.key
        self.rank = rank
        self.urgency = urgency
        self.family = family
        self.stages = tuple(stage for stage in case.commands if stage is not Stage.CLEANUP)
        leased = [index for index, stage in enumerate(self.stages) if stage in case.card_stages]
        self.run_position = self.stages.index(Stage.RUN) if Stage.RUN in self.stages else 0
        self.first_leased, self.last_leased = (leased[0], leased[-1]) if leased else (-1, -1)
        # Waiting with a lock or a card in hand could keep it from the very case that is awaited.
        holds_something = bool(case.locks) or Stage.BUILD in case.card_stages
        self.after_gate = 0 if holds_something else self.run_position
        verifies = Stage.VERIFY in self.stages or bool(case.expect or case.forbid)
        self.subject = Subject(case.key, case.label, case.kin, case.cards, verifies=verifies)

        self.group: list[Unit] = []
        self.uses_paths = False
        self.dependents: list[Unit] = []
        self.followers: list[Unit] = []
        self.unmet_needs: set[Unit] = set()
        self.unmet_after: set[Unit] = set()

        self.in_line = False
        """It waits for admission to a host."""
        self.host: str | None = None
        self.holds_locks = False
        self.at_gate = False
        self.position = 0
        self.attempt = 0
        self.in_attempt = False
        self.purpose = Purpose.FIRST
        self.is_rebuilding = False
        self.lease: int | None = None
        self.cards: tuple[int, ...] = ()
        self.finished_stages: dict[Stage, StageFinished] = {}
        self.status: Status | None = None
        self.awaits_cleanup = False

    @property
    def needs_lease(self) -> bool:
        return self.lease is None and self.first_leased <= self.position <= self.last_leased

    @property
    def starts_with_build(self) -> bool:
        """Whether it needs a build slot to begin."""
        return self.stages[0] in (Stage.CLEAN, Stage.BUILD) and self.first_leased != 0

    @property
    def can_move(self) -> bool:
        return len(self.family.members) == 1 and not self.case.locks and not self.uses_paths

    @property
    def rebuilds_for_a_retry(self) -> bool:
        asked = self.case.rebuild_on_retry and self.purpose is not Purpose.REPEAT
        return asked or Stage.BUILD in self.case.card_stages

    @property
    def retry_position(self) -> int:
        """Where another attempt begins when the build can stay."""
        return min(self.first_leased, self.run_position) if self.case.cards else self.run_position


def make_units(cases: Sequence[Case], urgency: Mapping[CaseKey, float]) -> dict[CaseKey, Unit]:
    """`cases` is in build order."""
    family_of: dict[CaseKey, Family] = {}
    for members in families(cases, with_after=False):
        family = Family(paths=tuple(sorted({c.group_lock for c in members if c.group_lock})))
        family_of.update(dict.fromkeys((case.key for case in members), family))
    units = {
        case.key: Unit(case, rank, urgency.get(case.key, 0), family_of[case.key])
        for rank, case in enumerate(cases)
    }

    groups: dict[str, list[Unit]] = {}
    locked_groups = {case.group for case in cases if case.group_lock and case.group}
    for unit in units.values():
        case = unit.case
        unit.family.members.append(unit)
        unit.uses_paths = case.group_lock is not None or case.group in locked_groups
        if case.group is not None:
            unit.group = groups.setdefault(case.group, [])
            unit.group.append(unit)
        unit.unmet_needs = {units[CaseKey(other, case.mode)] for other in case.needs}
        unit.unmet_after = {units[CaseKey(other, case.mode)] for other in case.after}
        for other in unit.unmet_needs:
            other.dependents.append(unit)
        for other in unit.unmet_after:
            other.followers.append(unit)
    return units
