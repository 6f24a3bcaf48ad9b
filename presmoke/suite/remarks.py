"""What a selection has to tell the user, and the rule for names that match nothing."""

from collections.abc import Iterable

from msgspec import Struct

from presmoke.util.errors import PresmokeError
from presmoke.util.text import abridged

MAX_NAMED = 5


class Remarks(Struct):
    warnings: list[str] = []
    unmatched: list[str] = []
    """A message for each name that matches nothing, so that a case or a check may be lost."""

    def refuse_unmatched(self, *, excused: bool = False) -> None:
        """Raise for the unmatched names so far. If they are excused, they become warnings."""
        if self.unmatched and not excused:
            raise PresmokeError("\n".join(abridged(self.unmatched, MAX_NAMED)))
        self.warnings += self.unmatched
        self.unmatched.clear()


def closest_hint(text: str, names: Iterable[str]) -> str:
    """The end of a message: the id, path or tag that is most like `text`, whole or in a part."""
    import difflib

    by_part: dict[str, str] = {}
    for name in names:
        for part in (name, *name.partition("[")[0].split("/")):
            by_part.setdefault(part.lower(), name)
    word = text.lower().strip("*/")
    # A cutoff spares most comparisons in a large suite.
    for cutoff in (0.8, 0.5, 0):
        if nearest := difflib.get_close_matches(word, by_part, n=1, cutoff=cutoff):
            return f". Closest: {by_part[nearest[0]]}"
    return ""
