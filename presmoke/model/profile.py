"""What the analysis of a profile tells the rest of presmoke."""

from typing import Literal

from msgspec import Struct

Method = Literal["level1", "level0", "msprof op", "host"]
"""A way of profiling. `level0` has no shapes or counters; `level1` stands for all above it."""


def kernel_label(name: str, shapes: str) -> str:
    return f"{name} [{shapes}]" if shapes else name


class Finding(Struct, frozen=True):
    """Something in a profile that deserves a look, said in one sentence."""

    kind: str
    message: str
    ranks: tuple[int, ...] = ()


class OperatorTime(Struct, frozen=True):
    name: str
    calls: int
    total_us: float


class Kernel(Struct, frozen=True, gc=False):
    """The launches of one kernel, with one set of input shapes, on one device."""

    name: str
    shapes: str
    count: int
    total_us: float
    median_us: float
    """Without the warm-up, as is `spread_us`, the distance between the quartiles."""
    spread_us: float = 0.0
    bound: str | None = None
    """The pipe that is busy for over 80% of the time."""
    device: int | None = None
    rank: int | None = None
    method: Method = "level1"
    chip: str | None = None
    midmean_us: float | None = None
    """The mean between the quartiles; None for a few launches. Runs are compared by this, as the
    median jumps when a kernel's launches fall into two groups."""
    error_us: float = 0.0
    """The standard error of the midmean."""

    @property
    def typical_us(self) -> float:
        return self.midmean_us or self.median_us

    @property
    def label(self) -> str:
        return kernel_label(self.name, self.shapes)


class KernelTimings(Struct, frozen=True):
    """The kernels of one attempt, and as much as is known about where they ran."""

    kernels: tuple[Kernel, ...] = ()
    arch: str | None = None
    card_name: str | None = None
    has_profile: bool = False
    """A profile need not hold kernels."""
    edits: str = ""
    """A digest of the checkout's uncommitted edits. Empty if it had none."""


class EarlierTimings(Struct, frozen=True):
    """What the history keeps of a case's kernels in one run."""

    commit: str | None
    timings: KernelTimings


class KernelReference(Struct, frozen=True):
    """What the reports hold a case's kernels against. `history` begins with the oldest commit."""

    baseline: KernelTimings | None = None
    history: tuple[EarlierTimings, ...] = ()
    parents: dict[str, str] = {}
    """The parent of each commit of `history` and of the run's own, if it has exactly one."""


class RankTime(Struct, frozen=True):
    """Where a rank's time went, over all steps. Overlapped time counts as both kinds of work."""

    rank: int
    computing_us: float
    communication_us: float
    overlapped_us: float
    free_us: float

    @property
    def exposed_us(self) -> float:
        return self.communication_us - self.overlapped_us

    @property
    def total_us(self) -> float:
        return self.computing_us + self.exposed_us + self.free_us

    @property
    def overlap(self) -> float:
        return self.overlapped_us / self.communication_us if self.communication_us else 0.0


class LinkSpeed(Struct, frozen=True):
    """`median_gb_s` is that of the transport's other links; None if this one cannot be compared."""

    source: int
    target: int
    transport: str
    size_mb: float
    gb_s: float
    median_gb_s: float | None


class ProfileSummary(Struct, frozen=True):
    """When the summary is not `complete`, its `warnings` begin with what is missing."""

    findings: tuple[Finding, ...] = ()
    operators: tuple[OperatorTime, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True
    taken_on_host: bool = False
    kernels: tuple[Kernel, ...] = ()
    """All of them, the largest total first."""
