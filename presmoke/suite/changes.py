"""Which cases a set of changed files touches."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from presmoke import git
from presmoke.errors import PresmokeError
from presmoke.model.layout import JOURNAL
from presmoke.settings.table import Settings
from presmoke.suite import globs
from presmoke.suite.dependencies import Edges
from presmoke.suite.discover import Definition


def changed_cases(
    definitions: Sequence[Definition], graph: Mapping[str, Edges], settings: Settings, ref: str
) -> dict[str, str]:
    """The ids that the changes since `ref` touch, each with the reason."""
    root = settings.project_root.resolve()
    try:
        changed = git.changed_files(root, ref)
    except PresmokeError as error:
        raise PresmokeError(f"--changed-since {ref}: {error}") from None

    owners: dict[Path, list[str]] = {}
    watchers: dict[str, list[str]] = {}
    for definition in definitions:
        for directory in {definition.directory, definition.sample_dir}:
            owners.setdefault(Path(directory).resolve(), []).append(definition.id)
        for glob in _input_globs(definition, root):
            watchers.setdefault(glob, []).append(definition.id)

    own_output = _own_output(settings, changed, owners)
    ignored = [glob.removeprefix("./") for glob in settings.ignore_changes]
    why: dict[str, str] = {}
    unowned: list[str] = []
    for path in changed:
        places = [path, *path.parents]
        if own_output.intersection(places):
            continue
        name = os.path.relpath(path, root)
        ids = [case_id for place in places for case_id in owners.get(place, ())]
        ids += (i for glob, watching in watchers.items() if _covers(glob, name) for i in watching)
        for case_id in ids:
            why.setdefault(case_id, f"{name} changed")
        if not ids and not any(_covers(glob, name) for glob in ignored):
            unowned.append(name)

    _add_dependents(why, graph)
    for definition in definitions if unowned else ():
        why.setdefault(definition.id, f"{unowned[0]} changed, which belongs to no case")
    return why


def _input_globs(definition: Definition, root: Path) -> Iterator[str]:
    """Inputs start at the project root, or at the case when they begin with `./` or `../`."""
    for glob in definition.keys.get("inputs", ()):
        if glob.startswith(("./", "../")):
            yield os.path.relpath(Path(definition.directory).resolve() / glob, root)
        else:
            yield glob.lstrip("/")


def _covers(glob: str, name: str) -> bool:
    return bool(globs.matcher(glob, glob.rstrip("/") + "/*")(name))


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
    shared = {place for owner in (root, *owners) for place in (owner, *owner.parents)}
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
