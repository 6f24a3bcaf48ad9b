"""The Protocol of a back end, and the values that cross it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from presmoke.model.card import Card, CardChoice, HostInfo
from presmoke.model.check import Check

Environ = Mapping[str, str]
RunTool = Callable[[Sequence[str], Environ, float], str | None]
"""Runs a command with a time limit, and returns its output, or None if it took too long."""


class Tool(Protocol):
    """The vendor's program that shows the cards. After one hang it is not called again."""

    program: str | None
    hung: bool

    def info(self, *flags: str) -> str: ...


class Survey(Struct, frozen=True, kw_only=True):
    """The real cards that a machine has."""

    tool: Tool
    cards: tuple[Card, ...] = ()
    is_from_tool: bool = False
    """Whether the cards are all that exist, so that an id can be checked against them."""
    has_driver: bool = False
    """The tool or a device file is here, so the machine is meant to have cards."""
    device_files: dict[int, Path] = {}
    outside_glob: frozenset[int] = frozenset()
    text: str = ""
    error: str | None = None
    """What the tool printed in place of its table."""
    explained_error: str | None = None
    """The tool's error, followed by its usual cause."""

    @property
    def warning(self) -> str | None:
        return self.error and f"npu-smi: {self.explained_error}"


class Variables(NamedTuple):
    """The names of the environment variables that the runtime reads."""

    visible_cards: str
    granted_cards: str
    log_path: str
    base_port: str
    port_range: str

    @property
    def set_by_the_lease(self) -> tuple[str, str]:
        """These name the leased cards, so no case may set them."""
        return self.visible_cards, self.granted_cards


class Backend(Protocol):
    variables: Variables
    stage_variables: Environ
    """What tells a stage the kind of its cards."""
    archs: tuple[str, ...]
    runtime: str | None
    """The name of the software that drives the cards, if they need any."""
    ports_per_job: int
    """Collective communication takes this many ports, from the base port on."""
    busy_rest_s: float
    """How long a card rests after the runtime has called it busy."""
    frees_memory_late: bool
    """Whether a killed process's memory stays in use for a moment."""
    partial_probe: str
    """What the probe's last line holds when it could test only a part of the card."""
    dump_program: str
    """The child that writes the runtime's dump of a process, which waits for it."""

    def setup_scripts(self, home: Path, environ: Environ) -> tuple[Path | None, Path | None]:
        """The script to source in any case, and one for where no runtime is set up yet."""

    def survey(self, run: RunTool, environ: Environ, timeout: float, device_glob: str) -> Survey:
        """Find the machine's cards."""

    def refresh(self, before: Survey) -> Survey:
        """Read the memory, processes and health of the surveyed cards again."""

    def cards(self, ids: Sequence[int], found: Survey, source: str, namespace: str) -> list[Card]:
        """The cards that the setting `source` names. `namespace` keeps them to one host."""

    def choice_of(self, ids: Sequence[int]) -> CardChoice:
        """The value of --cards for these cards. As text, it may include others."""

    def withheld(self, cards: Sequence[Card], environ: Environ) -> dict[int, str]:
        """The cards that this container sees but was not granted, each with the reason."""

    def require_access(self, cards: Sequence[Card], found: Survey) -> None:
        """Raise PresmokeError if this user may not open one of the cards."""

    def device_variables(self, cards: Collection[Card]) -> dict[str, str]:
        """The variables that show a process these cards and no others, numbered from 0."""

    def arch_of(self, chip: str | None) -> str | None:
        """The architecture of a chip of this name, where it is known."""

    def runtime_home(self, environ: Environ) -> Path | None:
        """The installation that this environment uses."""

    def missing_runtime(self, environ: Environ) -> str | None:
        """A warning, if the cards need a runtime that the environment lacks."""

    def describe_host(self, info: HostInfo, found: Survey, environ: Environ) -> HostInfo:
        """Add what the back end knows of the chips, the tool and the runtime."""

    def probe_command(self, environ: Environ, timeout: float) -> tuple[str, ...] | None:
        """The built-in probe, which runs with one card visible and passes with 0."""

    def crash_files(self, environ: Environ) -> tuple[Path, str]:
        """The directory of the runtime's dumps, and a glob for them below it."""

    def checks(self, found: Survey, environ: Environ, device_glob: str) -> list[Check]:
        """The doctor's checks of the driver and the runtime."""

    def tool_outputs(self, found: Survey) -> dict[str, str]:
        """What the tool says of the cards, by command, for a bug report."""
