"""Narrow the suite by id and by tag."""

from collections.abc import Sequence

from presmoke.errors import PresmokeError, closest
from presmoke.settings.table import Settings
from presmoke.suite.definition import Definition


def apply_filters(
    definitions: Sequence[Definition], settings: Settings, warnings: list[str]
) -> list[Definition]:
    """Filters add up; tags and excludes then narrow. Only ids are matched, never paths."""
    chosen = list(definitions)
    misses: list[str] = []
    if settings.filter or settings.exact_filter:
        wanted: set[str] = set()
        asked = [("--filter", text) for text in settings.filter]
        asked += [("--exact-filter", text) for text in settings.exact_filter]
        for flag, text in asked:
            ids = (_containing if flag == "--filter" else _named)(definitions, text)
            wanted.update(ids)
            if not ids:
                misses.append(f"no case matches {flag} {text}{_nearest_id(text, definitions)}")
        chosen = [definition for definition in chosen if definition.id in wanted]

    if settings.tag:
        known = {tag for definition in definitions for tag in definition.keys.get("tags", ())}
        for tag in settings.tag:
            if tag not in known:
                hint = closest(tag, known)
                misses.append(f"no case has the tag {tag}" + (f". Closest: {hint}" if hint else ""))
        chosen = [d for d in chosen if set(settings.tag) & set(d.keys.get("tags", ()))]

    if misses and not chosen and not settings.allow_empty:
        raise PresmokeError(misses[0])
    warnings += misses
    return [d for d in chosen if not any(text in d.id for text in settings.exclude)]


def _containing(definitions: Sequence[Definition], text: str) -> list[str]:
    return [definition.id for definition in definitions if text in definition.id]


def _named(definitions: Sequence[Definition], text: str) -> list[str]:
    name = text.strip("/")
    exact = [d.id for d in definitions if name in (d.id, d.base_id)]
    tail = f"/{name}"
    return exact or [d.id for d in definitions if d.id.endswith(tail) or d.base_id.endswith(tail)]


def _nearest_id(text: str, definitions: Sequence[Definition]) -> str:
    import difflib

    by_part: dict[str, str] = {}
    for definition in definitions:
        for part in (definition.id, *definition.base_id.split("/")):
            by_part.setdefault(part.lower(), definition.id)
    nearest = difflib.get_close_matches(text.lower(), by_part, n=1, cutoff=0)
    return f". Closest: {by_part[nearest[0]]}" if nearest else ""
