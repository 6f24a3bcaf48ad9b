"""Which cases a set of changed files touches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from glob import iglob
from pathlib import Path

from presmoke.model.case import Case, CaseKey
from presmoke.settings.table import Settings
from presmoke.suite import globs
from presmoke.suite.cases import inputs_of
from presmoke.suite.changed_files import is_output, project_files, read_changed_files
from presmoke.suite.definition import Definition
from presmoke.suite.dependencies import Edges
from presmoke.suite.mentions import Mentions
from presmoke.suite.sources.directories import SAMPLES_DIR, samples_without_a_runner
from presmoke.util import git
from presmoke.util.errors import PresmokeError


def changed_cases(
    definitions: Sequence[Definition],
    graph: Mapping[str, Edges],
    settings: Settings,
    warnings: list[str],
) -> dict[str, str]:
    """The ids that `--changed-since` and `--changed-files` select, each with the reason."""
    root = settings.project_root.resolve()
    try:
        changed = _since(root, settings.changed_since)
    except git.NoForkPoint as error:
        warnings.append(f"--changed-since {settings.changed_since} selects every case: {error}")
        return {definition.id: "the changes are not known" for definition in definitions}
    files = project_files(root)
    if settings.changed_files is not None:
        changed = sorted({*changed, *read_changed_files(settings.changed_files, root, files)})
    users = _Users(definitions, settings)
    own_output = _own_output(settings, changed, users.owners)
    changed = [path for path in changed if own_output.isdisjoint([path, *path.parents])]

    why: dict[str, str] = {}
    for path in changed:
        for case_id in users.of(path):
            why.setdefault(case_id, f"{users.name(path)} changed")
    linked = _links_to(changed, files)
    for link, path in linked.items():
        for case_id in users.of(link):
            why.setdefault(
                case_id, f"{users.name(link)} links to {users.name(path)}, which changed"
            )
    relevant = [path for path in changed if not users.is_ignored(users.name(path))]
    shared = [path for path in relevant if not _owners(path, users.owners)]
    unclaimed = [path for path in shared if not users.of(path)]
    if not unclaimed:
        owned = [path for path in (*changed, *linked) if _owners(path, users.owners)]
        watched = [path for path in changed if path in shared or users.watchers_of(path)]
        for case_id, named in users.naming([*owned, *watched], files):
            why.setdefault(case_id, f"uses {users.name(named)}, which changed")
        undeclared = (
            users.without_inputs([*files, *map(str, changed)], warnings) if relevant else []
        )
        for definition in undeclared:
            # Without files of its own to search, a case may even use those of another.
            if causes := shared if definition.paths or definition.is_setup else relevant:
                reason = f"{users.name(causes[0])} changed, and this case has no inputs"
                why.setdefault(definition.id, reason)

    _add_dependents(why, graph)
    for definition in definitions if unclaimed else ():
        why.setdefault(
            definition.id, f"{users.name(unclaimed[0])} changed, which belongs to no case"
        )
    return why


def _since(root: Path, ref: str | None) -> list[Path]:
    try:
        return [] if ref is None else git.changed_files(root, ref)
    except git.NoForkPoint:
        raise
    except PresmokeError as error:
        raise PresmokeError(f"--changed-since {ref}: {error}") from None


class _Users:
    """Finds the cases that own a path, list it in their `inputs`, or name it in their text."""

    def __init__(self, definitions: Sequence[Definition], settings: Settings) -> None:
        self._definitions = definitions
        self._root = settings.project_root.resolve()
        self.owners = _by_path(definitions)
        self._watchers: dict[str, list[str]] = {}
        for definition in definitions:
            for glob in inputs_of(definition, self._root):
                self._watchers.setdefault(glob, []).append(definition.id)
        ignored = [glob.removeprefix("./") for glob in settings.ignore_changes]
        untested = samples_without_a_runner(settings.project_root, definitions)
        self.is_ignored = globs.path_matcher(*ignored, *(f"{SAMPLES_DIR}/{s}" for s in untested))

    def name(self, path: Path | str) -> str:
        name = str(path).removeprefix(f"{self._root}/")
        return os.path.relpath(name, self._root) if os.path.isabs(name) else name

    def of(self, path: Path) -> list[str]:
        return [*_owners(path, self.owners), *self.watchers_of(path)]

    def watchers_of(self, path: Path) -> list[str]:
        name = self.name(path)
        watching = (ids for glob, ids in self._watchers.items() if globs.path_matcher(glob)(name))
        return [case_id for ids in watching for case_id in ids]

    def without_inputs(self, files: Sequence[str], warnings: list[str]) -> list[Definition]:
        """The cases that declare no inputs, or one that matches nothing and so may have moved."""
        names = [self.name(file) for file in files] if self._watchers else []
        stale: set[str] = set()
        for glob, ids in self._watchers.items():
            # git does not list what it ignores, such as a build.
            on_disk = iglob(glob, root_dir=self._root)
            if not any(map(globs.path_matcher(glob), names)) and not any(on_disk):
                stale.update(ids)
                warnings.append(
                    f'{ids[0]}: inputs: nothing matches "{glob}", so any shared file selects it'
                )
        return [d for d in self._definitions if "inputs" not in d.keys or d.id in stale]

    def naming(self, changed: Sequence[Path], files: Sequence[str]) -> Iterator[tuple[str, Path]]:
        """The cases that name a changed path, directly or through other files, each with it."""
        if not changed:
            return
        mentions = Mentions(str(self._root), self._definitions)
        tops = {self.name(path).partition("/")[0] for path in self.owners}
        is_input = globs.path_matcher(*self._watchers)
        for file in files:
            name = self.name(file)
            is_near = name.partition("/")[0] in tops and not self.is_ignored(name)
            if is_near or mentions.homes_of(file) or is_input(name):
                mentions.read(file)
        for source, cause in mentions.leading_to(map(str, changed)):
            ids = source.case_ids if source.file is None else self.of(Path(source.file))
            yield from ((case_id, Path(cause)) for case_id in ids)


def shared_changes(
    definitions: Sequence[Definition], changed: Sequence[Path], settings: Settings
) -> dict[str, list[Path]]:
    """By case id, the changed files that belong to no case, and that this one may use."""
    users = _Users(definitions, settings)
    own_output = _own_output(settings, changed, users.owners)
    shared = [
        path
        for path in changed
        if own_output.isdisjoint([path, *path.parents])
        and not (_owners(path, users.owners) or users.is_ignored(users.name(path)))
    ]
    watchers = {path: set(users.watchers_of(path)) for path in shared}
    return {
        d.id: [
            p for p in shared if d.id in watchers[p] or not watchers[p] or "inputs" not in d.keys
        ]
        for d in definitions
    }


def cases_with_own_changes(cases: Sequence[Case], root: Path, ref: str) -> set[CaseKey]:
    """The cases whose own files differ from where the branch left `ref`, committed or not.

    Raises PresmokeError if git cannot say.
    """
    changed, owners = git.changed_files(root, ref), _by_path(cases)
    linked = _links_to(changed, git.listed_files(root))
    ids = {case_id for path in (*changed, *linked) for case_id in _owners(path, owners)}
    return {case.key for case in cases if case.id in ids}


def _by_path(cases: Iterable[Definition | Case]) -> dict[Path, list[str]]:
    owners: dict[Path, list[str]] = {}
    for case in cases:
        for path in map(Path, case.paths):
            # The path itself may be a link, which git names apart from its target.
            for real in {os.path.realpath(path), os.path.realpath(path.parent) + f"/{path.name}"}:
                owners.setdefault(Path(real), []).append(case.id)
    return owners


def _owners(path: Path, owners: Mapping[Path, list[str]]) -> list[str]:
    return [case_id for each in (path, *path.parents) for case_id in owners.get(each, ())]


def _links_to(changed: Iterable[Path], files: Iterable[str]) -> dict[Path, Path]:
    """The links that lead to, into or through a changed path, each with that path."""
    links = {Path(file): os.readlink(file) for file in files if os.path.islink(file)}
    pointing_at: dict[Path, list[Path]] = {}
    passing: dict[Path, list[Path]] = {}
    for link, text in links.items():
        next_hop = Path(os.path.normpath(link.parent / text))
        for target in {next_hop, Path(os.path.realpath(link))}:
            pointing_at.setdefault(target, []).append(link)
        for parent in set(next_hop.parents) - set(link.parents):
            passing.setdefault(parent, []).append(link)

    found: dict[Path, Path] = {}
    pending = [(path, path) for path in changed] if links else []
    for path, cause in pending:
        leading = [link for each in (path, *path.parents) for link in pointing_at.pop(each, ())]
        # A link to a directory does not change for those who pass through it to other files.
        for link in (*leading, *(passing.pop(path, ()) if path == cause else ())):
            if link not in found:
                found[link] = cause
                pending.append((link, cause))
    return found


def _own_output(settings: Settings, changed: Sequence[Path], owners: Iterable[Path]) -> set[Path]:
    """A directory that also holds cases is never only ours."""
    root = settings.project_root.resolve()
    outputs = filter(is_output, {parent for path in changed for parent in path.parents})
    paths = *settings.own_paths, settings.out, *outputs
    shared = {path for owner in (root, *owners) for path in (owner, *owner.parents)}
    return {Path(os.path.realpath(path)) for path in paths if path} - shared


def _add_dependents(why: dict[str, str], graph: Mapping[str, Edges]) -> None:
    dependents: dict[str, list[str]] = {}
    for case_id, edges in graph.items():
        for needed in edges.needs:
            dependents.setdefault(needed, []).append(case_id)
    pending = list(why)
    while pending:
        needed = pending.pop()
        for case_id in dependents.get(needed, ()):
            if case_id not in why:
                why[case_id] = f"needs {needed}, which changed"
                pending.append(case_id)
