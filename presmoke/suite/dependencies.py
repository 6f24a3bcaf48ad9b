"""Turn the ids and globs of `needs` and `after` into a graph without cycles."""

import graphlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from presmoke.suite.definition import Definition, unmatched_parts
from presmoke.suite.globs import is_glob
from presmoke.util.errors import PresmokeError, did_you_mean


class Edges(NamedTuple):
    needs: tuple[str, ...]
    after: tuple[str, ...]
    cleanups: tuple[str, ...]
    skippable_needs: tuple[str, ...]


def resolve_dependencies(definitions: Sequence[Definition]) -> dict[str, Edges]:
    by_name: dict[str, list[Definition]] = {}
    for definition in definitions:
        for name in {definition.id, definition.base_id}:
            by_name.setdefault(name, []).append(definition)

    @cache
    def named_by(pattern: str) -> list[Definition]:
        if pattern in by_name or not is_glob(pattern):
            return by_name.get(pattern, [])
        return [other for other in definitions if other.is_named_by(pattern)]

    @cache
    def unmatched(pattern: str) -> list[str]:
        return unmatched_parts(pattern, named_by(pattern))

    def targets(definition: Definition, key: str) -> tuple[str, ...]:
        ids: list[str] = []
        for pattern in definition.keys.get(key, ()):
            found, layer = named_by(pattern), definition.layer_of(key, pattern)
            if unmatched(pattern) and not layer.from_preset:
                part = unmatched(pattern)[0]
                hint = did_you_mean(part, by_name)
                raise PresmokeError(f'{layer.origin}: {key}: no case matches "{part}"{hint}')
            if definition.is_setup or key == "after":
                found = _of_its_kind(definition, found, pattern, f"{layer.origin}: {key}")
            # `after = ["ops/*"]` in ops/last means the others, as does an override for all of ops.
            if is_glob(pattern) or (layer.is_override and pattern == definition.base_id):
                found = [other for other in found if other.base_id != definition.base_id]
            ids += (other.id for other in found if other is not definition or not layer.is_override)
        return tuple(dict.fromkeys(ids))

    def ids_of(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(other.id for name in names for other in by_name[name])

    graph = {
        d.id: Edges(
            targets(d, "needs"), targets(d, "after"), ids_of(d.cleanups), ids_of(d.skippable_needs)
        )
        for d in definitions
    }
    waits = {name: edges.needs + edges.after for name, edges in graph.items() if any(edges)}
    try:
        graphlib.TopologicalSorter(waits).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise PresmokeError(f"these cases wait for each other in a cycle: {cycle}") from None
    return graph


def _of_its_kind(
    definition: Definition, found: Sequence[Definition], pattern: str, place: str
) -> list[Definition]:
    """The set-ups among `found` for a set-up, and the cases for a case. There must be some."""
    alike = [other for other in found if other.is_setup == definition.is_setup]
    if found and not alike:
        if definition.is_setup:
            raise PresmokeError(f'{place}: a set-up may wait only for set-ups, not for "{pattern}"')
        raise PresmokeError(f'{place}: "{pattern}" is a set-up; name it in `needs`')
    return alike
