"""A case's progress through the run."""

from collections import deque
from collections.abc import Container, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from presmoke.blame.result import CaseInfo, Result
from presmoke.model.card import HostInfo
from presmoke.model.case import Case, CaseKey, Stage
from presmoke.model.events import StageFinished
from presmoke.model.locations import Extent, output_locations, shared_paths
from presmoke.model.outcome import Purpose


class State(Enum):
    WAITING = auto()
    """For its prerequisites, its locks and a build slot."""
    BUILDING = auto()
    READY = auto()
    """For its `after` cases and its cards."""
    RUNNING = auto()
    VERIFYING = auto()
    UNDECIDED = auto()
    """For the judge's answer to an attempt. It holds no card, slot or lock."""
    KEPT = auto()
    """It has its outcome, and its build stays for its group or for a control."""
    CLEANING = auto()
    DONE = auto()


# An attempt ends in UNDECIDED, a control in KEPT, and one that is broken off may start over.
_AFTER_AN_ATTEMPT = {State.UNDECIDED, State.KEPT, State.WAITING}
MOVES = {
    State.WAITING: {State.BUILDING, State.READY, State.CLEANING, *_AFTER_AN_ATTEMPT},
    # Straight to RUNNING where the build holds cards already.
    State.BUILDING: {State.READY, State.RUNNING, *_AFTER_AN_ATTEMPT},
    State.READY: {State.BUILDING, State.RUNNING, State.VERIFYING, *_AFTER_AN_ATTEMPT},
    # READY again where only the verify stage takes cards.
    State.RUNNING: {State.READY, State.VERIFYING, *_AFTER_AN_ATTEMPT},
    State.VERIFYING: _AFTER_AN_ATTEMPT,
    State.UNDECIDED: {State.WAITING, State.KEPT},
    State.KEPT: {State.WAITING, State.DONE},
    State.CLEANING: {State.KEPT},
    # For a control, or for a prerequisite whose host is gone.
    State.DONE: {State.WAITING},
}
STATE_OF_STAGE = {
    Stage.CLEAN: State.BUILDING,
    Stage.BUILD: State.BUILDING,
    Stage.RUN: State.RUNNING,
    Stage.VERIFY: State.VERIFYING,
    Stage.CLEANUP: State.CLEANING,
}


class Task(Struct):
    """What a case is doing or waits to do: an attempt, a control or its final clean."""

    purpose: Purpose | None
    """None for the final clean."""
    host: str | None = None
    """None while any host would do."""
    checks: int | None = None
    time_limit: float | None = None
    """These two are for a control."""
    stages: deque[Stage] = deque()
    """Those that have yet to finish. They are set when a host takes the task."""
    is_fresh: bool = False
    number: int | None = None
    """Set when its first stage starts."""
    cards: tuple[int, ...] = ()
    lease: int | None = None
    is_alone: bool = False
    """It holds every slot of cards that have several."""
    had_neighbours: bool = False


class CaseRun:
    """`task` is None in the states UNDECIDED, KEPT and DONE, and only in those."""

    def __init__(self, case: Case, info: CaseInfo, rank: int, urgency: float) -> None:
        self.case = case
        self.info = info
        self.rank = rank
        """Its place in the build order."""
        self.urgency = urgency
        self.state = State.WAITING
        self.task: Task | None = Task(Purpose.FIRST)
        self.is_hurried = False
        """The judge waits for it, so it goes before other first attempts."""
        self.is_awaited = False
        """Another case needs it, or runs after it."""
        self.is_alone = case.must_be_alone
        self.only_host: str | None = None
        """A set-up has one run for each host."""
        self.siblings: list[CaseRun] = [self]
        """The runs of its case, which number their attempts together."""
        self.outcome: Result | None = None
        self.attempts = 0
        self.host: str | None = None
        """Of its latest attempt, controls aside."""
        self.builds: dict[str, bool] = {}
        """The hosts that have its files, and whether another attempt can start from them."""
        self.finished: dict[Stage, StageFinished] = {}
        self.shared_paths: tuple[str, ...] = ()
        """Its output locations that other cases have too."""
        self.is_restorable = True
        """Whether a host can undo what its run stage wrote, so that a retry need not build."""

    def move_to(self, state: State, task: Task | None = None) -> None:
        """A move to WAITING brings the task for which the case waits."""
        assert state in MOVES[self.state], f"{self.case.label}: {self.state} to {state}"
        assert (task is not None) == (state is State.WAITING)
        self.state = state
        if state in (State.WAITING, State.UNDECIDED, State.KEPT, State.DONE):
            self.task = task

    @property
    def is_cleaning(self) -> bool:
        return self.task is not None and self.task.purpose is None

    @property
    def doing(self) -> Task:
        assert self.task is not None
        return self.task

    def stages_on(self, host: str | None) -> list[Stage]:
        """What its task has to run on that host."""
        case, purpose = self.case, self.doing.purpose
        if purpose is None:
            return [Stage.CLEANUP]
        stages: list[Stage] = [stage for stage in case.commands if stage is not Stage.CLEANUP]
        asks_for_it = case.rebuild_on_retry and purpose is not Purpose.REPEAT
        if not self.builds.get(host or "") or asks_for_it or Stage.BUILD in case.card_stages:
            return stages
        return [stage for stage in stages if STATE_OF_STAGE[stage] is not State.BUILDING]


def make_runs(
    cases: Sequence[Case],
    hosts: Sequence[HostInfo],
    urgency: Mapping[CaseKey, float],
    alone: Container[CaseKey],
) -> list[CaseRun]:
    """A run for each case, and for each set-up on each host. Those in `alone` share no card."""
    locations, runs = output_locations(cases), list[CaseRun]()
    shared = shared_paths(locations)
    for case in cases:
        own, siblings = locations.get(case.key, ()), list[CaseRun]()
        for host in [host.name for host in hosts] if case.is_setup else [None]:
            is_reliable = case.flaky is None and case.xfail is None
            info = CaseInfo(case.key, case.label, case.sample, case.cards, is_reliable)
            info.is_repeated = not case.is_setup
            run = CaseRun(case, info, len(runs), urgency.get(case.key, 0))
            run.only_host, run.siblings = host, siblings
            run.is_alone |= case.key in alone
            run.shared_paths = tuple(each.path for each in own if each.path in shared)
            run.is_restorable = all(each.extent is not Extent.TOP for each in own)
            siblings.append(run)
            runs.append(run)
    return runs
