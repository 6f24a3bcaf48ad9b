"""Gather the cases of all sources, apply the overrides and expand the matrices."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from presmoke.settings.table import Table
from presmoke.settings.values import at_least
from presmoke.suite import globs
from presmoke.suite.definition import (
    MAX_CASES,
    CaseSource,
    Definition,
    Layer,
    merge_layers,
    unmatched_parts,
)
from presmoke.suite.keys import checked_keys, names
from presmoke.suite.remarks import Remarks, closest_hint
from presmoke.suite.sources.directories import CASE_FILE, RUNNER, CaseDirectories
from presmoke.util.errors import PresmokeError

__all__ = ["CASE_FILE", "RUNNER", "discover"]


class _Rule(NamedTuple):
    patterns: tuple[str, ...]
    matches: Callable[[str], object]
    layer: Layer

    def applies_to(self, definition: Definition) -> bool:
        """A glob is meant for tests, so a set-up must be named outright."""
        matches = self.patterns.__contains__ if definition.is_setup else self.matches
        return any(map(matches, {definition.id, definition.base_id}))


def discover(
    root: Path, tables: Sequence[Table], sources: Sequence[CaseSource] = ()
) -> tuple[list[Definition], Remarks]:
    """The cases of the project's directories and of `sources`, by id, with overrides applied."""
    rules = [_rule(table) for table in tables if table.kind == "override"]
    found: dict[str, Definition] = {}
    remarks = Remarks()
    for source in (CaseDirectories(root), *sources):
        for whole in source.find(remarks):
            for definition in _expand_matrix(whole, rules):
                _add(_with_cards(definition), found)
            if len(found) > MAX_CASES:
                raise PresmokeError(f"{source.origin}: more cases than the limit of {MAX_CASES}")
    definitions = [found[case_id] for case_id in sorted(found)]
    for rule in rules:
        if not rule.layer.from_preset:
            remarks.unmatched += _unmatched(rule, definitions)
    return definitions, remarks


def _rule(table: Table) -> _Rule:
    try:
        patterns = names(table.keys["match"])
    except (KeyError, ValueError):
        patterns = ()
    if not patterns:
        raise PresmokeError(f"{table.place}: needs `match`, a glob over case ids or a list of them")
    keys = checked_keys({k: value for k, value in table.keys.items() if k != "match"}, table.place)
    layer = Layer(table.place, keys, table.from_preset, is_override=True)
    return _Rule(patterns, globs.matcher(*patterns), layer)


def _unmatched(rule: _Rule, definitions: Sequence[Definition]) -> Iterator[str]:
    matched = [d for d in definitions if any(layer is rule.layer for layer in d.layers)]
    for pattern in rule.patterns:
        for part in unmatched_parts(pattern, matched):
            hint = closest_hint(part, (definition.id for definition in definitions))
            yield f'{rule.layer.origin}: match: no case matches "{part}"{hint}'


def _with_cards(definition: Definition) -> Definition:
    """Where `cards` names a matrix variable, put its value there."""
    name = definition.keys.get("cards")
    if not isinstance(name, str):
        return definition
    place = f"{_origin(definition)}: cards"
    if name not in definition.matrix:
        raise PresmokeError(f"{place}: the matrix of {definition.base_id} has no variable {name}")
    try:
        return replace(
            definition, keys=definition.keys | {"cards": at_least(0)(definition.matrix[name])}
        )
    except ValueError as error:
        raise PresmokeError(f"{place}: {name} is {definition.matrix[name]!r}: {error}") from None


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
    matching = [rule.layer for rule in rules if rule.applies_to(definition)]
    presets = [layer for layer in matching if layer.from_preset]
    layers = (*presets, *definition.layers, *matching[len(presets) :])
    return replace(definition, layers=layers, keys=merge_layers(layers))


def _add(definition: Definition, found: dict[str, Definition]) -> None:
    if definition.runner_dir is None and "run" not in definition.keys:
        otherwise = f", or a {RUNNER} beside it" if definition.has_case_file else ""
        raise PresmokeError(f'{_origin(definition)}: needs the key "run"{otherwise}')
    if definition.keys.get("xfail") and (definition.is_setup or definition.keys.get("flaky")):
        what = "a set-up" if definition.is_setup else "flaky"
        raise PresmokeError(f"{_origin(definition)}: xfail: {definition.id} is {what}; remove one")
    other = found.setdefault(definition.id, definition)
    if other is not definition:
        both = f"{_origin(other)} and {_origin(definition)}"
        raise PresmokeError(f'two cases have the id "{definition.id}": {both}')


def _origin(definition: Definition) -> str:
    return next(layer.origin for layer in definition.layers if not layer.is_override)
