"""A case, as the suite hands it to the rest of presmoke."""

from collections.abc import Container
from enum import Enum

from msgspec import Struct

MODES = ("npu", "cpu", "sim")


class Stage(str, Enum):
    """In the order in which they run. CLEANUP is the final clean of a case that passed."""

    CLEAN = "clean"
    BUILD = "build"
    RUN = "run"
    VERIFY = "verify"
    CLEANUP = "cleanup"


class CaseKey(Struct, frozen=True, order=True, gc=False):
    """A run has one outcome per key."""

    id: str
    mode: str

    @property
    def label(self) -> str:
        return case_label(self.id, self.mode)


class Command(Struct, frozen=True):
    """What one stage executes. `text` is how logs and reports show it."""

    argv: tuple[str, ...]
    """`bash` and its arguments, or `python`, code and its arguments. A host supplies either."""
    text: str
    directory: str
    timeout: float
    may_skip: bool = False
    """Whether its exit code 77 skips the case. Otherwise that is a failure like any other."""


class Case(Struct, frozen=True, kw_only=True):
    """One case in one mode, with its overrides applied and its dependencies resolved."""

    id: str
    mode: str = "npu"
    stem: str
    """The id as a part of file names: short, safe and unique in the suite."""
    sample: str
    """Scenarios of one sample or one matrix share this name, as they share their bugs."""
    commands: dict[Stage, Command]
    is_runner: bool = False
    """Whether a `run.sh` supplies stages."""
    has_build_dir: bool = False
    cards: int = 1
    card_stages: tuple[Stage, ...] = (Stage.RUN,)
    exclusive: bool = False
    """It never shares a card."""
    needs: tuple[str, ...] = ()
    skippable_needs: tuple[str, ...] = ()
    """Those of `needs` that keep this case from running only if they fail."""
    setups: tuple[str, ...] = ()
    """The set-ups that it needs, near or far. Unlike `needs`, they tie it to no other case."""
    is_setup: bool = False
    """Then its CLEANUP command is the teardown."""
    after: tuple[str, ...] = ()
    locks: tuple[str, ...] = ()
    group: str | None = None
    group_lock: str | None = None
    requires: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    forbid: tuple[str, ...] = ()
    checked_stages: tuple[Stage, ...] = (Stage.RUN, Stage.VERIFY)
    """The stages whose output `expect` and `forbid` are matched against."""
    provokes_error: bool = False
    """Its kernel raises an exception on purpose, so the runtime's report of one is no failure."""
    rebuild_on_retry: bool = False
    profile: bool = False
    profile_paths: tuple[str, ...] = ()
    max_kernel_us: dict[str, float] = {}
    """Limits on a kernel's median time, by a glob over kernel names."""
    skip_reason: str | None = None
    flaky: str | None = None
    xfail: str | None = None
    """The reasons why it may fail, and why it must."""
    estimate_s: float | None = None
    """How long its listing says that it takes."""
    tags: tuple[str, ...] = ()
    env: dict[str, str] = {}
    matrix: dict[str, str] = {}
    item: str | None = None
    """What a `[[suite]]` made this case from. Stages get it as PRESMOKE_ITEM."""
    paths: tuple[str, ...] = ()
    """Its own files and directories, where they are known."""
    inputs: tuple[str, ...] = ()
    """Globs, from the project root, of the other files that it uses."""
    is_prerequisite: bool = False
    """It is in the selection only because another case needs it."""
    why: str = ""
    """Why the selection holds this case, where a filter alone does not explain it."""

    @property
    def key(self) -> CaseKey:
        return CaseKey(self.id, self.mode)

    @property
    def label(self) -> str:
        return case_label(self.id, self.mode)

    @property
    def must_be_alone(self) -> bool:
        """Collectives would clash on a card's ports, and neighbours would slow timed kernels."""
        is_timed = self.profile or self.profile_paths or self.max_kernel_us
        return bool(self.exclusive or self.cards > 1 or is_timed)

    @property
    def file_name(self) -> str:
        return f"{self.stem}__{self.mode}"


class Timing(Struct, frozen=True):
    """How long the stages of a case are expected to take, in seconds."""

    build: float = 0.0
    run: float = 0.0
    verify: float = 0.0

    @property
    def total(self) -> float:
        return self.build + self.run + self.verify


def requirement_reason(case: Case, missing_programs: Container[str]) -> str | None:
    """Why the case is skipped on a host that lacks these programs."""
    missing = [program for program in case.requires if program in missing_programs]
    return f"requires {', '.join(missing)}, not found on PATH" if missing else None


def case_label(case_id: str, mode: str) -> str:
    """How messages name a case."""
    return case_id if mode == "npu" else f"{case_id} [{mode}]"
