"""A case as the project describes it, and the interface of whatever finds cases."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from presmoke.suite import globs
from presmoke.suite.manifest import ManifestEntry
from presmoke.suite.remarks import Remarks

MAX_CASES = 100_000
# To lose an item of one of these would silently drop a check, a selection or an order.
_LISTS_THAT_ADD_UP = (
    *("tags", "inputs", "expect", "forbid"),
    *("needs", "after", "locks", "profile_paths"),
)
_TABLES_THAT_ADD_UP = ("env", "max_kernel_us")


class Layer(NamedTuple):
    """Keys from one origin. `merge_layers` says how those of several combine."""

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
    skippable_needs: tuple[str, ...] = ()
    """The ids among its `needs` that keep it from running only if they fail."""
    estimate_s: float | None = None
    is_setup: bool = False
    refusal: str | None = None
    """Why presmoke cannot run it. That stops only a run that would have to."""

    def layer_of(self, key: str, item: str) -> Layer:
        """The last layer that put this item in the list of this key."""
        return [layer for layer in self.layers if item in layer.keys.get(key, ())][-1]

    def is_named_by(self, glob: str) -> bool:
        return any(map(globs.matcher(glob), (self.id, self.base_id)))


class CaseSource(Protocol):
    @property
    def origin(self) -> str:
        """How messages name the source."""

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        """Each case with its own layers. Overrides and matrices are the caller's job."""


def unmatched_parts(glob: str, definitions: Sequence[Definition]) -> list[str]:
    """The glob if it names none of the cases, or those of its forms in braces that name none."""
    parts = globs.required_parts(glob)
    if len(parts) > 1 and any(glob in (each.id, each.base_id) for each in definitions):
        return []
    return [part for part in parts if not any(each.is_named_by(part) for each in definitions)]


def merge_layers(layers: Sequence[Layer]) -> dict[str, Any]:
    """A later value replaces an earlier one, unless its key adds up. An empty list clears it."""
    keys: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.keys.items():
            if key in _LISTS_THAT_ADD_UP and key in keys and value:
                value = tuple(dict.fromkeys((*keys[key], *value)))
            elif key in _TABLES_THAT_ADD_UP and key in keys and (value or key == "env"):
                value = keys[key] | value
            keys[key] = value
    return keys
