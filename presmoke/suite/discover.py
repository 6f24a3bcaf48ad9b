"""Find the case directories of a project and read what describes them."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from presmoke.errors import PresmokeError
from presmoke.settings.load import CASES_DIR, RUNNERS_DIR
from presmoke.settings.table import Override
from presmoke.settings.toml import read_toml
from presmoke.suite import globs
from presmoke.suite.keys import checked_keys, names
from presmoke.suite.manifest import MANIFEST, ManifestEntry, read_manifest

CASE_FILE = "case.toml"
RUNNER = "run.sh"
MAX_CASES = 100_000


class Layer(NamedTuple):
    """Keys from one place. A later layer replaces what an earlier one says."""

    place: str
    keys: dict[str, Any]
    from_preset: bool = False
    is_override: bool = False


class Definition(Struct, frozen=True, kw_only=True):
    """A case as the project describes it, before an arch and a mode are chosen."""

    id: str
    base_id: str
    """The id without its matrix values."""
    directory: str
    sample_dir: str
    """Where `run.sh` starts."""
    has_case_file: bool
    is_runner: bool
    manifest: ManifestEntry
    layers: tuple[Layer, ...]
    keys: dict[str, Any]
    matrix: dict[str, str] = {}

    def layer_of(self, key: str) -> Layer:
        return [layer for layer in self.layers if key in layer.keys][-1]

    def is_named_by(self, glob: str) -> bool:
        return any(map(globs.matcher(glob), (self.id, self.base_id)))


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    layer: Layer


def discover(root: Path, overrides: Sequence[Override]) -> tuple[list[Definition], list[str]]:
    """Every case of the project, in the order of their ids, and warnings."""
    manifest = read_manifest(root)
    rules = [_rule(override) for override in overrides]
    found: dict[str, Definition] = {}
    for cases_dir in (root / CASES_DIR, root / RUNNERS_DIR):
        for case_id, directory, files in _case_directories(cases_dir):
            entry = manifest.get(case_id) or ManifestEntry(case_id)
            whole = _define(root, case_id, directory, files, entry, rules)
            for definition in _expand_matrix(whole, rules):
                other = found.setdefault(definition.id, definition)
                if other is not definition:
                    both = f"{other.directory} and {directory}"
                    raise PresmokeError(f'two cases have the id "{definition.id}": {both}')
            if len(found) > MAX_CASES:
                raise PresmokeError(f"{cases_dir}: more cases than the limit of {MAX_CASES}")

    definitions = [found[case_id] for case_id in sorted(found)]
    warnings = [
        f"{rule.layer.place} matches no case"
        for rule in rules
        if not rule.layer.from_preset and not any(rule.layer in d.layers for d in definitions)
    ]
    if absent := sorted(manifest.keys() - {definition.base_id for definition in definitions}):
        warnings.append(f"{MANIFEST}: {len(absent)} of its cases have no run.sh, first {absent[0]}")
    return definitions, warnings


def _rule(override: Override) -> _Rule:
    table = dict(override.table)
    try:
        patterns = names(table.pop("match"))
    except (KeyError, ValueError):
        message = f"{override.place}: needs `match`, a glob over case ids or a list of them"
        raise PresmokeError(message) from None
    keys = checked_keys(table, override.place)
    return _Rule(
        globs.matcher(*patterns),
        Layer(override.place, keys, override.from_preset, is_override=True),
    )


def _case_directories(cases_dir: Path) -> Iterator[tuple[str, str, set[str]]]:
    """The id, the path and the case files of each directory that is a case."""
    pending = [("", str(cases_dir), False)] if cases_dir.is_dir() else []
    while pending:
        case_id, directory, is_in_a_case = pending.pop()
        entries = _entries(directory)
        files = {entry.name for entry in entries} & {CASE_FILE, RUNNER}
        if files and case_id:
            if case_id != case_id.encode(errors="replace").decode():
                raise PresmokeError(f"{directory!r}: the name is not UTF-8; rename the directory")
            is_in_a_case = True
            yield case_id, directory, files
        for entry in entries:
            if _may_hold_cases(entry, is_in_a_case):
                pending.append((f"{case_id}/{entry.name}".lstrip("/"), entry.path, is_in_a_case))


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            return list(listing)
    except FileNotFoundError:
        return []  # A run that is going on has just removed a build.
    except OSError as error:
        raise PresmokeError(f"{directory}: {error.strerror}") from None


def _may_hold_cases(entry: os.DirEntry[str], is_in_a_case: bool) -> bool:
    if entry.name.startswith("."):
        return False
    if not entry.is_symlink():
        return entry.is_dir()
    # A link in a case leads to its data or to a neighbour, and a link upwards leads in circles.
    if is_in_a_case or not os.path.isdir(entry.path):
        return False
    target = Path(entry.path).resolve()
    return all(parent.resolve() != target for parent in Path(entry.path).parents)


def _define(
    root: Path,
    case_id: str,
    directory: str,
    files: set[str],
    entry: ManifestEntry,
    rules: Sequence[_Rule],
) -> Definition:
    case_file = f"{directory}/{CASE_FILE}"
    own = checked_keys(read_toml(Path(case_file)), case_file) if CASE_FILE in files else {}
    layers = _layers([case_id], Layer(case_file, own), rules)
    keys = _merge(layers)
    # With a `run` of its own, a case.toml may use run.sh as any other script.
    is_runner = RUNNER in files and "run" not in own
    if not is_runner and "run" not in keys:
        raise PresmokeError(f'{case_file}: needs the key "run", or a {RUNNER} beside it')
    sample_dir = f"{root}/examples/{entry.source_case or case_id}"
    return Definition(
        id=case_id,
        base_id=case_id,
        directory=directory,
        sample_dir=sample_dir if os.path.isdir(sample_dir) else directory,
        has_case_file=CASE_FILE in files,
        is_runner=is_runner,
        manifest=entry,
        layers=layers,
        keys=keys,
    )


def _layers(ids: Sequence[str], own: Layer, rules: Sequence[_Rule]) -> tuple[Layer, ...]:
    matching = [rule.layer for rule in rules if any(map(rule.matches, ids))]
    presets = [layer for layer in matching if layer.from_preset]
    return (*presets, own, *matching[len(presets) :])


def _merge(layers: Sequence[Layer]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for layer in layers:
        env = {**keys.get("env", {}), **layer.keys.get("env", {})}
        keys.update(layer.keys, env=env)
    return keys


def _expand_matrix(whole: Definition, rules: Sequence[_Rule]) -> Iterator[Definition]:
    axes = whole.keys.get("matrix")
    if not axes:
        yield whole
        return
    own = next(layer for layer in whole.layers if not layer.is_override)
    for combination in itertools.product(*axes.values()):
        matrix = dict(zip(axes, combination, strict=True))
        case_id = f"{whole.id}[{','.join(f'{name}={value}' for name, value in matrix.items())}]"
        layers = _layers([whole.id, case_id], own, rules)
        yield replace(whole, id=case_id, matrix=matrix, layers=layers, keys=_merge(layers))
