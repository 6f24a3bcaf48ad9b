"""Which cases a set of changed files touches."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from presmoke import git
from presmoke.errors import PresmokeError
from presmoke.model.case import Case, CaseKey
from presmoke.model.layout import JOURNAL
from presmoke.settings.table import Settings
from presmoke.suite import globs
from presmoke.suite.cases import inputs_of
from presmoke.suite.definition import Definition
from presmoke.suite.dependencies import Edges
from presmoke.suite.sources.directories import SAMPLES_DIR, samples_without_a_runner


def changed_cases(
    definitions: Sequence[Definition], graph: Mapping[str, Edges], settings: Settings, ref: str
) -> dict[str, str]:
    """The ids that the changes since `ref` touch, each with the reason."""
    root = settings.project_root.resolve()
    try:
        changed, links = git.changed_files(root, ref), git.tracked_links(root)
    except PresmokeError as error:
        raise PresmokeError(f"--changed-since {ref}: {error}") from None

    owners = _by_path(definitions)
    watchers: dict[str, list[str]] = {}
    for definition in definitions:
        for glob in inputs_of(definition, root):
            watchers.setdefault(glob, []).append(definition.id)

    def users(path: Path) -> list[str]:
        name = os.path.relpath(path, root)
        watching = (i for glob, ids in watchers.items() if _covers(glob, name) for i in ids)
        return [*_owners(path, owners), *watching]

    own_output = _own_output(settings, changed, owners)
    changed = [path for path in changed if own_output.isdisjoint([path, *path.parents])]
    ignored = [glob.removeprefix("./") for glob in settings.ignore_changes]
    untested = samples_without_a_runner(settings.project_root, definitions)
    ignored += (f"{SAMPLES_DIR}/{sample}" for sample in untested)
    why: dict[str, str] = {}
    relevant: list[str] = []
    unowned: list[str] = []
    for path in changed:
        name, ids = os.path.relpath(path, root), users(path)
        for case_id in ids:
            why.setdefault(case_id, f"{name} changed")
        if not any(_covers(glob, name) for glob in ignored):
            relevant.append(name)
            unowned += [] if ids else [name]
    for link, path in _links_to(changed, links).items():
        reason = f"{os.path.relpath(link, root)} links to {os.path.relpath(path, root)}"
        for case_id in users(link):
            why.setdefault(case_id, f"{reason}, which changed")
    for definition in definitions if relevant and not unowned else ():
        if not definition.paths and not definition.keys.get("inputs"):
            why.setdefault(definition.id, f"{relevant[0]} changed, and this case has no inputs")

    _add_dependents(why, graph)
    for definition in definitions if unowned else ():
        why.setdefault(definition.id, f"{unowned[0]} changed, which belongs to no case")
    return why


def cases_with_own_changes(cases: Sequence[Case], root: Path, ref: str) -> set[CaseKey]:
    """The cases whose own files differ from where the branch left `ref`, committed or not.

    Raises PresmokeError if git cannot say.
    """
    changed, owners = git.changed_files(root, ref), _by_path(cases)
    linked = _links_to(changed, git.tracked_links(root))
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


def _links_to(changed: Iterable[Path], links: Mapping[Path, str]) -> dict[Path, Path]:
    """The links that lead to, into or through a changed path, each with that path."""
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


def _covers(glob: str, name: str) -> bool:
    return bool(globs.path_matcher(glob)(name))


def _own_output(settings: Settings, changed: Sequence[Path], owners: Iterable[Path]) -> set[Path]:
    """A directory that also holds cases is never only ours."""
    root = settings.project_root.resolve()
    history, lock = settings.history_path, settings.run_lock_path
    paths = [
        *(root / name for name in ("presmoke_reports", ".presmoke", ".presmoke_locks")),
        *(Path(f"{history}{suffix}") for suffix in ("", "-journal", "-wal", "-shm")),
        *(Path(f"{lock}{suffix}") for suffix in ("", ".guard")),
        *(settings.out, settings.log_dir, settings.state_dir, settings.export_schedule),
        settings.card_lock_dir,
        *filter(_is_output, {parent for path in changed for parent in path.parents}),
    ]
    shared = {path for owner in (root, *owners) for path in (owner, *owner.parents)}
    return {Path(os.path.realpath(path)) for path in paths if path} - shared


def _is_output(directory: Path) -> bool:
    """Of a run, of `analyze`, or of the first start of run_presmoke.py."""
    signs = [(JOURNAL, "status.txt"), ("findings.json", "findings.html"), ("pyvenv.cfg",)]
    return any(all(os.path.isfile(directory / name) for name in names) for names in signs)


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
