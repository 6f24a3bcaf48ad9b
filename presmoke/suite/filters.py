"""Narrow the suite by id and by tag."""

from collections.abc import Callable, Sequence

from presmoke.settings.table import Settings
from presmoke.suite.definition import Definition
from presmoke.suite.remarks import Remarks, closest_hint


def apply_filters(
    definitions: Sequence[Definition],
    settings: Settings,
    remarks: Remarks,
    users_of: Callable[[str], list[str]],
) -> list[Definition]:
    """Filters add up; tags and excludes then narrow. Only ids are matched, never paths.

    The exact name of a set-up stands for the cases that `users_of` gives for it.
    """
    chosen = list(definitions)
    all_ids = [definition.id for definition in definitions]
    if settings.filter or settings.exact_filter:
        wanted: set[str] = set()
        asked = [("--filter", text) for text in settings.filter]
        asked += [("--exact-filter", text) for text in settings.exact_filter]
        for flag, text in asked:
            if flag == "--filter":
                ids = _containing(definitions, text)
            else:
                ids = users_of(text) or _named(definitions, text)
            wanted.update(ids)
            if not ids:
                hint = closest_hint(text, all_ids)
                remarks.unmatched.append(f"no case matches {flag} {text}{hint}")
        chosen = [definition for definition in chosen if definition.id in wanted]
    if settings.tag:
        remarks.unmatched += _unknown_tags(settings.tag, definitions)
        chosen = [definition for definition in chosen if _has_a_tag(definition, settings.tag)]

    # An exclusion that matches nothing runs more, never less.
    remarks.warnings += _unknown_tags(settings.exclude_tag, definitions)
    for text in settings.exclude:
        if not _containing(definitions, text):
            remarks.warnings.append(f"no case matches --exclude {text}")
    return [
        definition
        for definition in chosen
        if not is_excluded(definition.id, settings)
        and not _has_a_tag(definition, settings.exclude_tag)
    ]


def is_excluded(case_id: str, settings: Settings) -> bool:
    return any(text in case_id for text in settings.exclude)


def _has_a_tag(definition: Definition, tags: Sequence[str]) -> bool:
    return any(tag in definition.keys.get("tags", ()) for tag in tags)


def _unknown_tags(tags: Sequence[str], definitions: Sequence[Definition]) -> list[str]:
    known = sorted({tag for definition in definitions for tag in definition.keys.get("tags", ())})
    return [f"no case has the tag {t}{closest_hint(t, known)}" for t in tags if t not in known]


def _containing(definitions: Sequence[Definition], text: str) -> list[str]:
    return [definition.id for definition in definitions if text in definition.id]


def _named(definitions: Sequence[Definition], text: str) -> list[str]:
    name = text.strip("/")
    exact = [d.id for d in definitions if name in (d.id, d.base_id)]
    tail = f"/{name}"
    return exact or [d.id for d in definitions if d.id.endswith(tail) or d.base_id.endswith(tail)]
