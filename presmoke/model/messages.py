"""What the orchestrator and a Host say to each other, besides events."""

from msgspec import Struct

from presmoke.model.case import CaseKey, Stage
from presmoke.model.events import Event
from presmoke.model.outcome import Purpose, Status


class Order(Struct, frozen=True):
    """Something for one host to do."""

    host: str


class RequestCards(Order, frozen=True):
    """Lease one of these sets of cards, all or nothing, preferring the earlier ones."""

    lease: int
    choices: tuple[tuple[int, ...], ...]
    label: str = ""
    alone: bool = False
    """No other lease of the run may share them."""


class RequestPaths(Order, frozen=True):
    """Lease the `group_lock` paths of a family of cases, all or nothing."""

    lease: int
    paths: tuple[str, ...]


class Release(Order, frozen=True):
    """End a lease, or withdraw the request for it. A grant that crosses this is void."""

    lease: int


class RunStage(Order, frozen=True):
    key: CaseKey
    attempt: int
    stage: Stage
    purpose: Purpose = Purpose.FIRST
    cards: tuple[int, ...] = ()
    leases: tuple[int, ...] = ()
    """The leases that the stage's keeper shares."""
    may_have_neighbours: bool = False
    fresh: bool = False
    """The case starts from nothing: this stage gets an empty BUILD_DIR."""
    time_limit: float | None = None
    """Takes the place of the stage's timeout, where that is longer."""


class RunProbe(Order, frozen=True):
    """Run the probe on a leased card. It gets exactly one CardChecked, whatever goes wrong."""

    card: int
    lease: int


class FileAttempt(Order, frozen=True):
    """Move what an attempt wrote to its place in the run directory."""

    key: CaseKey
    attempt: int
    status: Status
    cards: tuple[int, ...]
    directory: str
    is_control: bool = False
    """Then only its logs are kept, and no event tells of it."""


class NoteQuarantine(Order, frozen=True):
    card: int
    evidence: str


class AbortStages(Order, frozen=True):
    at_once: bool = False
    """Skip the grace period between SIGTERM and SIGKILL."""


class Granted(Struct, frozen=True):
    lease: int
    cards: tuple[int, ...] = ()


class Analysed(Struct, frozen=True):
    """A passing attempt is filed, and its profile, if it has one, has been analysed."""

    key: CaseKey
    attempt: int


Reply = Granted | Analysed | Event
Action = Order | Event
