"""One rank's profile, in the same shape whatever layout it was read from.

The encoded field names are those of the profiler's JSON files.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from presmoke.profiling.spool import Spooled

Kind = Literal["collective", "p2p"]
Mode = Literal["all", "communication_time", "communication_matrix"]
# The bounds keep NaN out and every sum finite.
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
Count = Annotated[int, Meta(ge=0, le=2**40)]
RankId = Annotated[int, Meta(ge=0, lt=2**20)]

TOTAL = "Total Op Info"
NO_STEP = "step"
# A time below this counts as none, and is not divided by.
INSTANT = 1e-15


class Times(Struct, frozen=True, gc=False):
    start_us: Number | UnsetType = field(default=UNSET, name="Start Timestamp(us)")
    elapsed_ms: Number = field(default=0.0, name="Elapse Time(ms)")
    transit_ms: Number = field(default=0.0, name="Transit Time(ms)")
    wait_ms: Number = field(default=0.0, name="Wait Time(ms)")
    sync_ms: Number = field(default=0.0, name="Synchronization Time(ms)")
    idle_ms: Number = field(default=0.0, name="Idle Time(ms)")
    wait_ratio: float = field(default=0.0, name="Wait Time Ratio")
    sync_ratio: float = field(default=0.0, name="Synchronization Time Ratio")

    @property
    def waited_ms(self) -> float:
        """The profiler books much of the waiting as idle time."""
        return max(self.wait_ms, self.elapsed_ms - self.transit_ms)


class Traffic(Struct, frozen=True, gc=False):
    """What an op moved over one transport. `packets` maps a size in MB to its count and time."""

    size_mb: Number = field(default=0.0, name="Transit Size(MB)")
    time_ms: Number = field(default=0.0, name="Transit Time(ms)")
    bandwidth: float = field(default=0.0, name="Bandwidth(GB/s)")
    large_packet_ratio: float | UnsetType = field(default=UNSET, name="Large Packet Ratio")
    packets: dict[str, tuple[Count, Number]] = field(default_factory=dict, name="Size Distribution")


class Record(Struct, frozen=True, gc=False):
    times: Times = field(name="Communication Time Info")
    traffic: dict[str, Traffic] = field(default_factory=dict, name="Communication Bandwidth Info")


class Link(Struct, frozen=True, gc=False):
    transport: str = field(default="", name="Transport Type")
    time_ms: Number = field(default=0.0, name="Transit Time(ms)")
    size_mb: Number = field(default=0.0, name="Transit Size(MB)")
    op_name: str = field(default="", name="Op Name")
    bandwidth: float = field(default=0.0, name="Bandwidth(GB/s)")


Links = dict[tuple[int, int], Link]


class Section(NamedTuple):
    """The ops of one group, of one kind, in one step."""

    step: str
    kind: Kind
    group: str


OpSeries = tuple[tuple[str, ...], tuple[bytes, ...], bytes]
"""The names of a section's ops, their records and their total. Records stay encoded."""
Waits = tuple[dict[str, float], float]
"""How long a rank waited in each op of a section, and in all, in milliseconds."""
LinkRow = tuple[int, int, str, float, float, str, float]
"""The two ends, and the fields of a Link."""


class RankOps(Struct, frozen=True, gc=False):
    series: Spooled[OpSeries]
    waits: Spooled[Waits]


class RankLinks(Struct, frozen=True, gc=False):
    """`local_rank` is the rank's own number in the group, which a link to itself gives away."""

    ops: Spooled[dict[str, list[LinkRow]]]
    local_rank: int | None


ReadOps = dict[Section, list[tuple[str, Record, bytes]]]
"""Each op's name, and its record both decoded and encoded."""


class StepTime(NamedTuple):
    """Where one step went, in microseconds."""

    step: str | None
    computing: Number = 0.0
    not_overlapped: Number = 0.0
    overlapped: Number = 0.0
    communication: Number = 0.0
    free: Number = 0.0
    stage: Number = 0.0
    bubble: Number = 0.0
    not_overlapped_without_receive: Number = 0.0
    preparing: Number = 0.0


class DeclaredGroup(Struct, frozen=True):
    group_name: str = ""
    global_ranks: tuple[RankId, ...] = ()


class Metadata(Struct, frozen=True):
    """Groups stay encoded: every rank repeats the list of the whole world, and one copy will do."""

    parallel_group_info: dict[str, Raw] = {}
    distributed_args: dict[str, Any] | None = None
    taken_on_host: bool = False


class RankProfile(Struct, frozen=True):
    """`times` and `matrix` are None when the rank has no such data. Links join local ranks."""

    rank: int
    from_database: bool
    times: dict[Section, RankOps] | None
    matrix: dict[Section, RankLinks] | None
    steps: list[StepTime]


def ratio(part: float, whole: float) -> float:
    """A quotient as the profiler writes it."""
    return round(part / whole, 4) if abs(whole) >= INSTANT else 0.0


def op_key(name: str, group: str) -> str:
    return name if name == group else f"{name}@{group}"


def split_op_key(key: str) -> tuple[str, str]:
    """The op's name and its group. A key without a group is a group of its own."""
    name, at, group = key.rpartition("@")
    return (name if at else key), group


def times_with_ratios(
    start_us: float | UnsetType,
    elapsed: float,
    transit: float,
    wait: float,
    sync: float,
    idle: float,
) -> Times:
    ratios = ratio(wait, wait + transit), ratio(sync, sync + transit)
    return Times(start_us, elapsed, transit, wait, sync, idle, *ratios)


def add_records(records: Iterable[Record]) -> Record:
    elapsed = transit = wait = sync = idle = 0.0
    by_transport: dict[str, list[Traffic]] = defaultdict(list)
    for record in records:
        times = record.times
        elapsed += times.elapsed_ms
        transit += times.transit_ms
        wait += times.wait_ms
        sync += times.sync_ms
        idle += times.idle_ms
        for transport, traffic in record.traffic.items():
            parts = by_transport[transport]
            if traffic.size_mb or traffic.time_ms or traffic.packets:
                parts.append(traffic)
    return Record(
        times_with_ratios(UNSET, elapsed, transit, wait, sync, idle),
        {transport: _add_traffic(parts) for transport, parts in by_transport.items()},
    )


def _add_traffic(parts: list[Traffic]) -> Traffic:
    size = time = 0.0
    packets: dict[str, tuple[int, float]] = {}
    for part in parts:
        size += part.size_mb
        time += part.time_ms
        if part.packets:
            for packet_size, (count, duration) in part.packets.items():
                count_so_far, duration_so_far = packets.get(packet_size, (0, 0.0))
                packets[packet_size] = count_so_far + count, duration_so_far + duration
    return Traffic(size, time, ratio(size, time), UNSET, packets)


def add_links(first: Link, second: Link) -> Link:
    size, time = first.size_mb + second.size_mb, first.time_ms + second.time_ms
    return Link(second.transport, time, size, second.op_name, ratio(size, time))
