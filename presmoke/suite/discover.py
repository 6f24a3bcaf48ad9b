"""Gather the cases of all sources, apply the overrides and expand the matrices."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.errors import PresmokeError
from presmoke.settings.table import Override
from presmoke.suite import globs
from presmoke.suite.definition import MAX_CASES, CaseSource, Definition, Layer, merge_layers
from presmoke.suite.keys import checked_keys, names
from presmoke.suite.sources.directories import CASE_FILE, RUNNER, Directories

__all__ = ["CASE_FILE", "RUNNER", "discover"]


class _Rule(NamedTuple):
    matches: Callable[[str], object]
    layer: Layer


def discover(
    root: Path, overrides: Sequence[Override], suites: Sequence[CaseSource] = ()
) -> tuple[list[Definition], list[str]]:
    """The cases of the project's directories and of `suites`, by id, and warnings."""
    rules = [_rule(override) for override in overrides]
    found: dict[str, Definition] = {}
    warnings: list[str] = []
    for source in (Directories(root), *suites):
        for whole in source.find(warnings):
            for definition in _expand_matrix(whole, rules):
                _add(definition, found)
            if len(found) > MAX_CASES:
                raise PresmokeError(f"{source.origin}: more cases than the limit of {MAX_CASES}")

    used = {layer.origin for definition in found.values() for layer in definition.layers}
    unused = [r.layer for r in rules if r.layer.origin not in used and not r.layer.from_preset]
    warnings[:0] = [f"{layer.origin} matches no case" for layer in unused]
    return [found[case_id] for case_id in sorted(found)], warnings


def _rule(override: Override) -> _Rule:
    origin, table, from_preset = override
    try:
        patterns = names(table["match"])
    except (KeyError, ValueError):
        message = f"{origin}: needs `match`, a glob over case ids or a list of them"
        raise PresmokeError(message) from None
    keys = checked_keys({key: table[key] for key in table if key != "match"}, origin)
    return _Rule(globs.matcher(*patterns), Layer(origin, keys, from_preset, is_override=True))


def _expand_matrix(whole: Definition, rules: Sequence[_Rule]) -> Iterator[Definition]:
    overridden = _with_overrides(whole, rules)
    axes = overridden.keys.get("matrix")
    if not axes:
        yield overridden
        return
    for combination in itertools.product(*axes.values()):
        matrix = dict(zip(axes, combination, strict=True))
        case_id = f"{whole.id}[{','.join(f'{name}={value}' for name, value in matrix.items())}]"
        yield _with_overrides(replace(whole, id=case_id, matrix=matrix), rules)


def _with_overrides(definition: Definition, rules: Sequence[_Rule]) -> Definition:
    ids = {definition.id, definition.base_id}
    matching = [rule.layer for rule in rules if any(map(rule.matches, ids))]
    presets = [layer for layer in matching if layer.from_preset]
    layers = (*presets, *definition.layers, *matching[len(presets) :])
    return replace(definition, layers=layers, keys=merge_layers(layers))


def _add(definition: Definition, found: dict[str, Definition]) -> None:
    if definition.runner_dir is None and "run" not in definition.keys:
        otherwise = f", or a {RUNNER} beside it" if definition.has_case_file else ""
        raise PresmokeError(f'{_origin(definition)}: needs the key "run"{otherwise}')
    other = found.setdefault(definition.id, definition)
    if other is not definition:
        both = f"{_origin(other)} and {_origin(definition)}"
        raise PresmokeError(f'two cases have the id "{definition.id}": {both}')


def _origin(definition: Definition) -> str:
    return next(layer.origin for layer in definition.layers if not layer.is_override)
