"""Find the cases of a stored run that a user means by a name."""

from collections.abc import Iterable

from presmoke.model.case import CaseKey


def keys_named(name: str, keys: Iterable[CaseKey]) -> set[CaseKey]:
    """A whole id wins over the end of one. A matrix's id stands for all its values."""
    name = name.strip("/")
    tails = f"/{name}", f"::{name}"
    names = {key: (key.id, key.label, key.id.partition("[")[0]) for key in keys}
    return {key for key, own in names.items() if name in own} or {
        key for key, own in names.items() if any(each.endswith(tails) for each in own)
    }
