"""Cases that are directories: ours under `cases/`, and asc-devkit's runners with their manifest."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from presmoke.settings.load import CASES_DIR, RUNNERS_DIR, has_asc_devkit_layout
from presmoke.settings.toml import read_toml
from presmoke.suite.definition import Definition, Layer
from presmoke.suite.keys import checked_keys
from presmoke.suite.manifest import MANIFEST, ManifestEntry, read_manifest
from presmoke.suite.remarks import Remarks, closest_hint
from presmoke.util.errors import PresmokeError

CASE_FILE = "case.toml"
RUNNER = "run.sh"
SAMPLES_DIR = "examples"


class CaseDirectories(NamedTuple):
    root: Path

    @property
    def origin(self) -> str:
        return str(self.root / CASES_DIR)

    def find(self, remarks: Remarks) -> Iterator[Definition]:
        manifest = read_manifest(self.root)
        found = set()
        for cases_dir in (CASES_DIR, RUNNERS_DIR):
            for case_id, directory, files in _case_directories(self.root / cases_dir):
                found.add(case_id)
                entry = manifest.get(case_id) or ManifestEntry(case_id)
                yield self._define(case_id, directory, files, entry)
        absent = sorted(manifest.keys() - found)
        if lost := [case_id for case_id in absent if self._is_lost(manifest[case_id])]:
            remarks.unmatched.append(
                f"{MANIFEST}: {len(lost)} of its cases have a sample but no {RUNNER}, first "
                f"{lost[0]}{closest_hint(lost[0], found)}. Restore the runner, or remove the entry"
            )
        elif absent:
            remarks.warnings.append(
                f"{MANIFEST}: {len(absent)} of its cases are gone, first {absent[0]}"
            )

    def _is_lost(self, entry: ManifestEntry) -> bool:
        """Whether an entry without a runner leaves a sample untested that should be tested."""
        sample = self.root / SAMPLES_DIR / (entry.source_case or entry.case)
        return not entry.skip and os.path.isdir(sample)

    def _define(
        self, case_id: str, directory: str, files: set[str], entry: ManifestEntry
    ) -> Definition:
        has_case_file = CASE_FILE in files
        file = f"{directory}/{CASE_FILE if has_case_file else RUNNER}"
        own = checked_keys(read_toml(Path(file)), file) if has_case_file else {}
        sample = entry.source_case or case_id
        sample_dir = f"{self.root}/{SAMPLES_DIR}/{sample}"
        paths = (directory, sample_dir) if os.path.isdir(sample_dir) else (directory,)
        return Definition(
            id=case_id,
            base_id=case_id,
            sample=sample,
            directory=directory,
            paths=paths,
            layers=(Layer(file, own),),
            has_case_file=has_case_file,
            # With a `run` of its own, a case.toml may use run.sh as any other script.
            runner_dir=paths[-1] if RUNNER in files and "run" not in own else None,
            manifest=entry,
        )


def samples_without_a_runner(root: Path, definitions: Sequence[Definition]) -> list[str]:
    """In asc-devkit, a sample is a directory with a CMakeLists.txt that lies in no other."""
    if not has_asc_devkit_layout(root):
        return []
    covered = {os.path.normpath(path) for definition in definitions for path in definition.paths}
    samples = []
    for directory, subdirectories, files in os.walk(root / SAMPLES_DIR):
        if directory in covered:
            subdirectories.clear()
        elif "CMakeLists.txt" in files and not any(p.startswith(f"{directory}/") for p in covered):
            subdirectories.clear()
            samples.append(os.path.relpath(directory, root / SAMPLES_DIR))
    return sorted(samples)


def _case_directories(cases_dir: Path) -> Iterator[tuple[str, str, set[str]]]:
    """The id, the path and the case files of each directory that is a case."""
    pending = [("", str(cases_dir), False)] if cases_dir.is_dir() else []
    while pending:
        case_id, directory, is_in_a_case = pending.pop()
        entries = _entries(directory)
        files = {entry.name for entry in entries} & {CASE_FILE, RUNNER}
        if files and case_id:
            if case_id != case_id.encode(errors="replace").decode():
                raise PresmokeError(f"{directory!r}: the name is not UTF-8; rename the directory")
            is_in_a_case = True
            yield case_id, directory, files
        for entry in entries:
            if _may_hold_cases(entry, is_in_a_case):
                pending.append((f"{case_id}/{entry.name}".lstrip("/"), entry.path, is_in_a_case))


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            return list(listing)
    except FileNotFoundError:
        return []  # A run that is going on has just removed a build.
    except OSError as error:
        raise PresmokeError(f"{directory}: {error.strerror}") from None


def _may_hold_cases(entry: os.DirEntry[str], is_in_a_case: bool) -> bool:
    if entry.name.startswith("."):
        return False
    if not entry.is_symlink():
        return entry.is_dir()
    # A link in a case leads to its data or to a neighbour, and a link upwards leads in circles.
    if is_in_a_case or not os.path.isdir(entry.path):
        return False
    target = Path(entry.path).resolve()
    return all(parent.resolve() != target for parent in Path(entry.path).parents)
