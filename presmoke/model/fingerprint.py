"""All that bears on the outcomes of a run. Outcomes add up only where it is the same."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from presmoke.util.text import listed

WRITTEN_BY_A_RUN = "output"
"""In place of the digest of a file that last changed while a run was going."""
STAMP = "@"
"""In the digest of a file that is too large to be read whole, this comes before its mtime."""


class Files(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """What the commit does not say about a checkout: digests, by path from the project root."""

    tracked: dict[str, str] = {}
    """Those that differ from the commit."""
    of_cases: dict[str, str] = {}
    """Untracked files among the cases' own."""
    others: dict[str, str] = {}
    """The other untracked files."""
    inputs: dict[str, str] | None = None
    """The untracked files that the cases' `inputs` match, also those that git ignores.

    None for a run of a release that did not look.
    """

    @property
    def untracked(self) -> dict[str, str]:
        return {**self.others, **self.of_cases, **(self.inputs or {})}

    @cached_property
    def digest_of_edits(self) -> str:
        """Empty where the checkout is its commit."""
        changed = {**self.of_cases, **self.tracked}
        edits = sorted(item for item in changed.items() if item[1] != WRITTEN_BY_A_RUN)
        return hashlib.sha256(ascii(edits).encode()).hexdigest()[:16] if edits else ""

    def unlike(self, other: "Files", same_cases: bool) -> list[str]:
        """The paths in which two checkouts differ. Runs of other cases look at other files."""
        ours, theirs = {**self.untracked, **self.tracked}, {**other.untracked, **other.tracked}
        if same_cases:
            paths = {path for path in {*ours, *theirs} if not is_log(path)}
        else:
            used = {p for files in (self, other) for p in (*files.of_cases, *(files.inputs or ()))}
            paths = used & ours.keys() & theirs.keys()
        paths.update(self.tracked, other.tracked)
        pairs = (
            (path, {files.get(path, "").partition(STAMP)[0] for files in (ours, theirs)})
            for path in paths
        )
        return sorted(p for p, pair in pairs if len(pair) > 1 and WRITTEN_BY_A_RUN not in pair)


class Fingerprint(Struct, frozen=True, kw_only=True):
    commit: str | None
    settings: dict[str, str]
    """Those that change what a pass means, by their name in messages."""
    limits: dict[str, float]
    """By flag. What passed under a lower limit also passes under a higher one."""
    cases: dict[str, str] = {}
    """The digest of each definition, by the case's label."""
    files: Files | None = None
    """None for a dry run, and for a run of a release that did not look."""
    cann: str | None = None
    """Its version, else its path, else `none`. None where `files` is, and in older runs."""

    @property
    def has_edits(self) -> bool:
        """Whether the user has changed a tracked file, or added one to a case."""
        files = self.files or Files()
        added = (digest for path, digest in files.of_cases.items() if not is_log(path))
        return any(digest != WRITTEN_BY_A_RUN for digest in (*files.tracked.values(), *added))

    def changes_since(self, then: "Fingerprint") -> Iterator[str]:
        """Why outcomes that this checkout gave earlier may not hold now."""
        for name, old, new in _differing(then._named(), self._named()):
            yield f"its {name} was {old}, and is now {new}"
        for flag, limit in self.limits.items():
            if limit < then.limits.get(flag, 0):
                yield f"its {flag} was {then.limits[flag]:g}, and is now {limit:g}"
        if self.files and then.files:
            yield from (f"{path} has changed" for path in _edited(then.files, self.files))
        for label, _, _ in _differing(then.cases, self.cases):
            yield f"the definition of {label} has changed"

    def differences_from(self, other: "Fingerprint") -> list[str]:
        """What sets two shards apart. Each machine may have its own limits and stray files."""
        names = [name for name, _, _ in _differing(self._named(), other._named())]
        if self.files and other.files and (paths := self.files.unlike(other.files, False)):
            names.append(f"uncommitted changes ({listed(paths)})")
        return names

    def _named(self) -> dict[str, str]:
        cann = {"CANN": self.cann} if self.cann else {}
        return {**self.settings, "commit": self.commit or "none", **cann}


def is_log(path: str) -> bool:
    return re.search(r"\.(log|out|err)(\.\d+)?$|(^|/)logs?/", path) is not None


def _differing(one: Mapping[str, str], other: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Of the keys that both have."""
    return (
        (key, value, other[key]) for key, value in one.items() if other.get(key, value) != value
    )


def _edited(then: Files, now: Files) -> list[str]:
    before, after = {**then.untracked, **then.tracked}, {**now.untracked, **now.tracked}
    paths = {*then.tracked, *now.tracked, *then.of_cases, *now.of_cases}
    if then.inputs is not None:
        paths.update(then.inputs, now.inputs or ())
    paths.update(path for path in then.others.keys() & after if before[path] != WRITTEN_BY_A_RUN)
    return sorted(
        path
        for path in paths
        if after.get(path) not in (before.get(path), WRITTEN_BY_A_RUN)
        and (path in after or before[path] != WRITTEN_BY_A_RUN)
    )
