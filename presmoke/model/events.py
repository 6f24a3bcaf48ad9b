"""The lines of `events.jsonl`. Every report is a function of these."""

from typing import Literal

from msgspec import Struct

from presmoke.model.card import Card, HostInfo
from presmoke.model.case import CaseKey, Stage
from presmoke.model.environment import Environment
from presmoke.model.fingerprint import Fingerprint
from presmoke.model.outcome import (
    CodeGroup,
    Ending,
    InnerTests,
    Origin,
    Purpose,
    Reason,
    Sign,
    Status,
)
from presmoke.model.plan import Plan, PlannedCase, RunOptions, Shard
from presmoke.model.profile import KernelReference, ProfileSummary

JOURNAL_FORMAT = 1
NO_EXCUSE = "excuses no failure"
"""In the warning that a comparison could not be made. A resume compares again, and drops it."""


class Event(Struct, frozen=True, kw_only=True, tag_field="event"):
    time: float = 0.0
    """Seconds since the epoch. The journal sets it, so that all hosts share one clock."""


class RunStarted(Event, frozen=True, kw_only=True, tag="run_started"):
    format: int = JOURNAL_FORMAT
    run_id: str
    version: str
    project_root: str
    commit: str | None
    plan: Plan
    shard: Shard | None = None
    options: RunOptions
    environment: Environment
    fingerprint: Fingerprint | None = None
    """None in the journals of earlier releases."""


class CasesAdded(Event, frozen=True, kw_only=True, tag="cases_added"):
    """The plan gains cases. A pytest session learns of its tests only as its workers collect."""

    cases: tuple[PlannedCase, ...]


class RunResumed(Event, frozen=True, kw_only=True, tag="run_resumed"):
    """What stopped the run before no longer counts."""


class RunStopped(Event, frozen=True, kw_only=True, tag="run_stopped"):
    """The run ends early or cannot be trusted. It is not green, whatever its cases say."""

    reason: str
    signal: int | None = None
    exit_code: int | None = None
    """The code with which a pytest session ends, since pytest has its own."""
    untested: tuple[CaseKey, ...] = ()
    """In a merge, the cases of a shard that is red because none of them passed."""
    lacks_cases: bool = False
    """A merge lacks a shard, so its plan does not name all that it should have run."""


class RunFinished(Event, frozen=True, kw_only=True, tag="run_finished"):
    """Nothing is running any more."""


class Warned(Event, frozen=True, kw_only=True, tag="warning"):
    message: str


class CommitTried(Event, frozen=True, kw_only=True, tag="commit_tried"):
    """The failed cases are about to run at the commit of `--against`."""

    commit: str


class HostJoined(Event, frozen=True, kw_only=True, tag="host_joined"):
    host: str
    pid: int
    info: HostInfo


class HostLost(Event, frozen=True, kw_only=True, tag="host_lost"):
    host: str
    reason: str = ""


class VendorsCleaning(Event, frozen=True, kw_only=True, tag="vendors_clean"):
    host: str
    phase: str
    """`begin`, `done` or `skip`."""
    directory: str = ""
    reason: str = ""


class SnapshotTaken(Event, frozen=True, kw_only=True, tag="snapshot_taken"):
    """What `npu-smi info` printed."""

    host: str
    occasion: str
    """`before`, `after`, `timeout`, `memory` or `quarantine`."""
    text: str
    cards: tuple[Card, ...] = ()


class CardSample(Struct, frozen=True, kw_only=True):
    """A figure that npu-smi did not give is None."""

    id: int
    utilisation: float | None = None
    memory_used_mb: int | None = None
    power_w: float | None = None


class Sampled(Event, frozen=True, kw_only=True, tag="sampled"):
    host: str
    load: float
    """The load average of the last minute."""
    cpu_percent: float
    """Since the previous sample."""
    cards: tuple[CardSample, ...] = ()


class Waiting(Event, frozen=True, kw_only=True, tag="waiting"):
    """Another run holds something that this one needs."""

    host: str
    resource: str
    holder: str


class CardQuarantined(Event, frozen=True, kw_only=True, tag="card_quarantined"):
    host: str
    card: int
    evidence: str


class ControlStarted(Event, frozen=True, kw_only=True, tag="control_started"):
    """A control has got its cards. Its pass closes only failures that began before this."""

    host: str
    card: int


class CardChecked(Event, frozen=True, kw_only=True, tag="card_checked"):
    """A control or the probe has run on the card."""

    host: str
    card: int
    kind: Literal["control", "probe"]
    case: CaseKey | None = None
    """The case that served as the control."""
    status: Status
    reason: str = ""
    """Why it did not pass; for the probe, the end of its output."""
    duration_s: float = 0.0
    log_file: str = ""
    """Below the run directory."""
    partners: tuple[int, ...] = ()
    """The other cards that it held."""
    verified: bool = False
    """A control passed, and its output was checked."""


class CardExcluded(Event, frozen=True, kw_only=True, tag="card_excluded"):
    """Someone disabled the card while the run was using it."""

    host: str
    card: int
    reason: str


class CaseEvent(Event, frozen=True, kw_only=True):
    case: str
    mode: str

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.case, self.mode)


class StageStarted(CaseEvent, frozen=True, kw_only=True, tag="stage_started"):
    host: str
    attempt: int
    stage: Stage
    cards: tuple[int, ...] = ()
    purpose: Purpose = Purpose.FIRST
    command: str = ""


class HungProcess(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A process of a stage, as it was when the stage's time ran out."""

    pid: int
    command: str
    state: str = ""
    wait_channel: str = ""
    stack: str = ""
    """Python's or the native one, innermost frame first."""


class StageFinished(CaseEvent, frozen=True, kw_only=True, tag="stage_finished", omit_defaults=True):
    host: str
    attempt: int
    stage: Stage
    ending: Ending
    rc: int | None
    """As a shell gives it: 128+N after signal N, and 124 after a timeout."""
    duration_s: float = 0.0
    wait_s: float = 0.0
    cpu_s: float = 0.0
    peak_memory_kb: int = 0
    output: tuple[int, int] = (0, 0)
    """Where the stage's own output begins and ends in its log."""
    leftovers: tuple[str, ...] = ()
    stuck: bool = False
    """A process outlived SIGKILL."""
    signal: int | None = None
    """The signal of which the stage, or a child whose exit code it passed on, died."""
    out_of_memory: bool = False
    """The cgroup says that the kernel killed one of its processes for memory."""
    hung: tuple[HungProcess, ...] = ()
    hints: tuple[str, ...] = ()
    """What else the host found that may explain a failure, each in a sentence."""
    codes: tuple[str, ...] = ()
    meanings: dict[str, tuple[str, str]] = {}
    """For each of `codes`, its group and what it means."""
    code_group: CodeGroup | None = None
    """The group that decides among `codes`."""
    runtime_error: str | None = None
    """The one among `codes` that outweighs an exit code of 0."""
    card_was_full: bool = False
    """It failed on a card that another program had filled. A hint says more."""
    card_came_free: bool = False
    """That memory has been freed since."""
    lacked_memory: bool = False
    """It failed, and its output says in some words that memory ran out."""
    symptom: str = ""
    """A digest of its last line, if it failed. Failures with the same one may share a cause."""
    tests: InnerTests | None = None
    """Set once the attempt has written a JUnit file."""
    is_control: bool = False
    """Then it is not recorded: the control's CardChecked is."""
    expected: tuple[str, ...] = ()
    """The `expect` patterns that the output matched."""
    forbidden: str | None = None
    """The first `forbid` pattern that it matched."""
    skip_reason: str | None = None
    """From a `SKIP: ` line, or from the last line before exit code 77."""
    written: tuple[str, ...] = ()
    """The case's output locations in which a file has changed during the attempt."""
    collided: bool = False
    """Another attempt was under way in one of those, so neither result can be trusted."""
    changed_build: bool = False
    """It changed or removed a file that the build left there, so a retry must build again."""
    stale_output: str | None = None
    """A file there that verify read, though an earlier attempt wrote it and this one did not."""
    problem: str | None = None
    """What broke, for Ending.BROKEN."""


class AttemptFinished(CaseEvent, frozen=True, kw_only=True, tag="attempt_finished"):
    host: str
    attempt: int
    cards: tuple[int, ...]
    status: Status
    reason: str
    kind: Reason | None = None
    sign: Sign | None = None
    """Both are None in journals that have only the text."""
    had_neighbours: bool = False
    """Another attempt held one of its cards at the same time."""
    is_alone: bool = False
    """It held every slot of cards that have several, so that no other attempt could share them."""
    directory: str = ""
    """Where its logs are filed, below the run directory."""


class AttemptKept(CaseEvent, frozen=True, kw_only=True, tag="attempt_kept"):
    """Besides logs, an attempt left these in its directory."""

    attempt: int
    profile: bool = False
    runtime_logs: bool = False


class ProfileAnalysed(CaseEvent, frozen=True, kw_only=True, tag="profile_analysed"):
    attempt: int
    summary: ProfileSummary


class KernelsReferenced(CaseEvent, frozen=True, kw_only=True, tag="kernels_referenced"):
    """What the reports hold the case's kernels against. The latest one counts."""

    reference: KernelReference


class CaseFinished(CaseEvent, frozen=True, kw_only=True, tag="case_finished"):
    status: Status
    reason: str = ""
    kind: Reason | None = None
    attempt: int | None = None
    """The attempt that decided it."""


class CaseReopened(CaseEvent, frozen=True, kw_only=True, tag="case_reopened"):
    """A prerequisite must pass again, since the host on which it passed is gone."""


class CaseCompared(CaseEvent, frozen=True, kw_only=True, tag="case_compared"):
    """A failure has been looked up in another run. `origin` is None if that gave no answer."""

    origin: Origin | None
    let_through: bool = False
    """It is reported as a skip."""


EVENT_TYPES: tuple[type[Event], ...] = (
    RunStarted,
    CasesAdded,
    RunResumed,
    RunStopped,
    RunFinished,
    Warned,
    HostJoined,
    HostLost,
    VendorsCleaning,
    SnapshotTaken,
    Sampled,
    Waiting,
    CardQuarantined,
    ControlStarted,
    CardChecked,
    CardExcluded,
    StageStarted,
    StageFinished,
    AttemptFinished,
    AttemptKept,
    ProfileAnalysed,
    KernelsReferenced,
    CaseFinished,
    CaseReopened,
    CommitTried,
    CaseCompared,
)
