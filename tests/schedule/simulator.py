"""The real scheduler on a fake clock, against hosts that only pretend to run stages."""

import heapq
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from presmoke.model.card import Card, HostInfo, Slots
from presmoke.model.case import Case, CaseKey, Command, Stage
from presmoke.model.environment import Environment
from presmoke.model.events import (
    AttemptFinished,
    CardChecked,
    Event,
    HostJoined,
    HostLost,
    RunFinished,
    RunStarted,
    StageFinished,
    StageStarted,
)
from presmoke.model.messages import (
    AbortStages,
    Action,
    Analysed,
    Granted,
    Order,
    Release,
    Reply,
    RequestCards,
    RequestPaths,
    RunProbe,
    RunStage,
)
from presmoke.model.outcome import CodeGroup, Ending, Purpose, Status
from presmoke.model.plan import Plan, PlannedCase, RunOptions
from presmoke.record.fold import fold
from presmoke.record.run import RunRecord
from presmoke.schedule.profile_checks import PassReviewer
from presmoke.schedule.scheduler import Policy, ResumePoint, Scheduler

THREE_STAGES = (Stage.BUILD, Stage.RUN, Stage.VERIFY)
_NOTHING = Command((), "", "", 0, may_skip=True)


class Effect(NamedTuple):
    """What a stage does."""

    seconds: float
    rc: int = 0
    ending: Ending = Ending.EXITED
    stuck: bool = False
    code_group: CodeGroup | None = None
    symptom: str = ""


class Stalled(Exception):
    """The scheduler is not done, and waits for something that will never happen."""


def make_case(case_id: str, stages: Iterable[Stage] = THREE_STAGES, **keys: Any) -> Case:
    if keys.get("cards") == 0:
        keys["card_stages"] = ()
    commands = dict.fromkeys(stages, replace(_NOTHING, directory=keys.pop("directory", "")))
    return Case(id=case_id, stem=case_id, commands=commands, **{"sample": case_id, **keys})


def make_host(name: str, cards: int, jobs: int = 4, npu_slots: int = 1, **keys: Any) -> HostInfo:
    slots = Slots(jobs=jobs, builds=jobs * cards, make_jobs=1, npu_slots=npu_slots, cpu_run_slots=4)
    pool = tuple(Card(id=number, virtual=True) for number in range(cards))
    return HostInfo(name=name, pid=0, cards=pool, slots=slots, **keys)


class Desk:
    """Grants cards as LeaseDesk does, without files."""

    def __init__(self, info: HostInfo) -> None:
        self.free = {card.id: info.slots.npu_slots for card in info.cards}
        self.requests: dict[int, tuple[RequestCards, set[int]]] = {}
        self.leases: dict[int, tuple[int, ...]] = {}
        self.slots = info.slots.npu_slots
        self._taken: dict[int, int] = {}

    def release(self, lease: int) -> None:
        self.requests.pop(lease, None)
        for card in self.leases.pop(lease, ()):
            self.free[card] += self._taken[lease]

    def grants(self) -> list[Granted]:
        grants, reserved = [], set[int]()
        for lease, (request, seen_free) in list(self.requests.items()):
            wanted = {card for choice in request.choices for card in choice}
            slots = self.slots if request.alone else 1
            free = {card for card in wanted - reserved if self.free[card] >= slots}
            seen_free.update(free)
            in_reach = [choice for choice in request.choices if seen_free.issuperset(choice)]
            if choice := next(filter(free.issuperset, in_reach), None):
                del self.requests[lease]
                self.leases[lease] = tuple(sorted(choice))
                self._taken[lease] = slots
                for card in choice:
                    self.free[card] -= slots
                grants.append(Granted(lease, self.leases[lease]))
            elif in_reach and not reserved:
                reserved.update(max(in_reach, key=lambda choice: len(free.intersection(choice))))
        return grants


@dataclass
class Simulation:
    cases: Sequence[Case]
    hosts: Sequence[HostInfo]
    behave: Callable[[RunStage], Effect]
    policy: Policy = field(default_factory=Policy)
    urgency: Mapping[CaseKey, float] = field(default_factory=dict)
    probe: Callable[[RunProbe], Effect] | None = None
    """For hosts that have one."""
    reviewer: PassReviewer | None = None
    latency: float = 0.0
    """Of each message between the scheduler and a host."""
    lag: float = 0.0
    """For how long replies gather before the scheduler gets them."""

    def __post_init__(self) -> None:
        self.now = 0.0
        self.decisions = 0
        self.thinking_s = 0.0
        """The real time that the scheduler took."""
        self.events: list[Event] = []
        """With the stages of controls, which a journal leaves out."""
        self.desks = {host.name: Desk(host) for host in self.hosts}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._inbox: list[Reply] = []
        self._sequence = itertools.count()
        self._running: set[RunStage] = set()
        self._aborted: set[str] = set()

    def at(self, moment: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (moment, next(self._sequence), happen))

    def tell(self, reply: Reply, sender: str | None = None) -> None:
        """Nothing arrives from a host once it is lost."""
        if self._scheduler.is_done or (sender and sender not in self.desks):
            return
        if isinstance(reply, HostLost):
            self.desks.pop(reply.host, None)
        if not self._inbox:
            self.at(self.now + self.lag, self._read_inbox)
        self._inbox.append(reply)

    def lend(self, host: str, card: int, seconds: float) -> None:
        """Another run takes the card, if it is free."""

        def give_back() -> None:
            desk.free[card] += 1
            self._grant(host)

        if (desk := self.desks.get(host)) and desk.free[card]:
            desk.free[card] -= 1
            self.at(self.now + seconds, give_back)

    def neighbours_of(self, order: RunStage) -> list[str]:
        """The other cases that are running on the stage's cards."""
        here = (other for other in self._running if other.host == order.host and other != order)
        return sorted(other.key.id for other in here if set(other.cards) & set(order.cards))

    def run(self, earlier: Mapping[CaseKey, ResumePoint] = {}) -> "Simulation":
        self._scheduler = Scheduler(
            self.cases, self.hosts, self.policy, self.urgency, self.reviewer
        )
        self._decide(partial(self._scheduler.start, earlier))
        while not self._scheduler.is_done:
            if not self._agenda:
                raise Stalled(f"at {self.now:g} s")
            self.now, _, happen = heapq.heappop(self._agenda)
            happen()
        self.makespan = self.now
        while self._agenda:  # The last orders are still on their way.
            self.now, _, happen = heapq.heappop(self._agenda)
            happen()
        return self

    def record(self, before: Sequence[Event] = ()) -> RunRecord:
        """What the reports would see. `before` is the journal of a run that this one resumed."""
        planned = tuple(map(PlannedCase.of, self.cases))
        start = RunStarted(
            run_id="simulated",
            version="",
            project_root="",
            commit=None,
            plan=Plan(arch="", modes=("npu",), cases=planned),
            options=RunOptions(repeat=self.policy.repeat),
            environment=Environment(),
        )
        joined = [HostJoined(host=host.name, pid=0, info=host) for host in self.hosts]
        events = [event for event in self.events if not is_of_a_control(event)]
        return fold(Path(), [*(before or [start]), *joined, *events, RunFinished()])

    def _read_inbox(self) -> None:
        replies, self._inbox = self._inbox, []
        for reply in replies:
            if isinstance(reply, Event):
                self._note(reply)
            self._decide(partial(self._scheduler.handle, reply))
        self._decide(self._scheduler.dispatch)
        self.decisions += 1

    def _note(self, event: Event) -> None:
        self.events.append(replace(event, time=self.now))

    def _decide(self, think: Callable[[], list[Action]]) -> None:
        began = time.perf_counter()  # Asking for the CPU time would be a quarter of all the work.
        actions = think()
        self.thinking_s += time.perf_counter() - began
        for action in actions:
            if isinstance(action, Event):
                self._note(action)
                if self.reviewer and isinstance(action, AttemptFinished):
                    analysed = Analysed(action.key, action.attempt)
                    self.at(self.now + 1, partial(self._reply, action.host, analysed))
                continue
            if isinstance(action, RunStage):
                which = _naming(action)
                self._note(StageStarted(**which, cards=action.cards, purpose=action.purpose))
            self.at(self.now + self.latency, partial(self._obey, action))

    def _obey(self, order: Order) -> None:
        if (desk := self.desks.get(order.host)) is None:
            return
        match order:
            case RunStage():
                assert all(lease in desk.leases for lease in order.leases), f"no lease: {order}"
                self._running.add(order)
                aborted = order.host in self._aborted
                effect = Effect(0, 143, Ending.INTERRUPTED) if aborted else self.behave(order)
                self.at(self.now + effect.seconds, partial(self._end, order, effect))
            case RunProbe():
                assert desk.leases[order.lease] == (order.card,)
                effect = self.probe(order)
                status = Status.FAIL if effect.rc else Status.PASS
                checked = CardChecked(host=order.host, card=order.card, kind="probe", status=status)
                self.at(self.now + effect.seconds, partial(self._reply, order.host, checked))
            case RequestCards():
                desk.requests[order.lease] = order, set()
                self._grant(order.host)
            case RequestPaths():
                desk.leases[order.lease] = ()
                self._reply(order.host, Granted(order.lease))
            case Release():
                desk.release(order.lease)
                self._grant(order.host)
            case AbortStages():
                self._aborted.add(order.host)
                for stage in sorted(self._running, key=lambda stage: stage.key):
                    if stage.host == order.host:
                        self._end(stage, Effect(0, 143, Ending.INTERRUPTED))

    def _end(self, order: RunStage, effect: Effect) -> None:
        if order in self._running:
            self._running.remove(order)
            event = StageFinished(
                **_naming(order),
                ending=effect.ending,
                rc=effect.rc,
                stuck=effect.stuck,
                code_group=effect.code_group,
                symptom=effect.symptom,
                duration_s=effect.seconds,
                is_control=order.purpose is Purpose.CONTROL,
            )
            self._reply(order.host, event)

    def _grant(self, host: str) -> None:
        for grant in self.desks[host].grants() if host in self.desks else ():
            self._reply(host, grant)

    def _reply(self, host: str, reply: Reply) -> None:
        self.at(self.now + self.latency, partial(self.tell, reply, host))


def is_of_a_control(event: Event) -> bool:
    if isinstance(event, StageStarted):
        return event.purpose is Purpose.CONTROL
    return isinstance(event, StageFinished) and event.is_control


def _naming(order: RunStage) -> dict[str, Any]:
    return {
        "host": order.host,
        "case": order.key.id,
        "mode": order.key.mode,
        "attempt": order.attempt,
        "stage": order.stage,
    }
