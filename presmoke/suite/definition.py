"""A case as the project describes it, and the interface of whatever finds cases."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from presmoke.suite import globs
from presmoke.suite.manifest import ManifestEntry

MAX_CASES = 100_000


class Layer(NamedTuple):
    """Keys from one origin. A later layer replaces what an earlier one says."""

    origin: str
    """Where messages point: a file, and perhaps a table in it."""
    keys: dict[str, Any]
    from_preset: bool = False
    is_override: bool = False


class Program(NamedTuple):
    """A run stage that is no shell command. It stands in the key `run`."""

    argv: tuple[str, ...]
    text: str
    directory: str


class Definition(Struct, frozen=True, kw_only=True):
    """A case before an arch and a mode are chosen."""

    id: str
    base_id: str
    """The id without its matrix values."""
    sample: str
    """Cases with one sample share their source, and so their bugs."""
    directory: str
    """Where its shell commands start."""
    paths: tuple[str, ...] = ()
    """Its own files and directories. Empty if its source does not know them."""
    layers: tuple[Layer, ...]
    keys: dict[str, Any] = {}
    """The layers, merged."""
    matrix: dict[str, str] = {}
    item: str | None = None
    has_case_file: bool = False
    runner_dir: str | None = None
    """Where its `run.sh` starts, if one supplies its stages."""
    manifest: ManifestEntry = ManifestEntry("")
    cleanups: tuple[str, ...] = ()
    """The ids of the cases that clean up after this one, and are selected with it."""
    refusal: str | None = None
    """Why presmoke cannot run it. That stops only a run that would have to."""

    def layer_of(self, key: str) -> Layer:
        return [layer for layer in self.layers if key in layer.keys][-1]

    def is_named_by(self, glob: str) -> bool:
        return any(map(globs.matcher(glob), (self.id, self.base_id)))


class CaseSource(Protocol):
    @property
    def origin(self) -> str:
        """How messages name the source."""

    def find(self, warnings: list[str]) -> Iterator[Definition]:
        """Each case with its own layers. Overrides and matrices are the caller's job."""


def merge_layers(layers: Sequence[Layer]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for layer in layers:
        env = {**keys.get("env", {}), **layer.keys.get("env", {})}
        keys.update(layer.keys, env=env)
    return keys
