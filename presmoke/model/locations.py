"""Where in the checkout a case may write, and so must find nothing of an earlier attempt."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from string import Template
from typing import NamedTuple

from presmoke.model.case import Case, CaseKey, Stage

SOURCE_SUFFIXES = (".py", ".sh", ".toml", ".c", ".cc", ".cpp", ".h", ".hpp", ".asc", ".cmake")
"""Such a file that changes during a run is far more likely a person's edit than an output."""

_WORD = re.compile(r"[^\s;&|<>()=]+")


class Extent(Enum):
    FILE = auto()
    TOP = auto()
    """The files of a directory, without its subdirectories."""
    TREE = auto()


class Location(NamedTuple):
    path: str
    """Absolute, or from the project root."""
    extent: Extent


Locations = Mapping[CaseKey, tuple[Location, ...]]


def output_locations(cases: Sequence[Case]) -> Locations:
    """Each case's own directory, and the files elsewhere that its verify command names."""
    runnable = [case for case in cases if case.skip_reason is None and not case.is_setup]
    own = {case.key: set(_own_directories(case)) for case in runnable}
    owners = defaultdict(set)
    for case in runnable:
        for directory in own[case.key]:
            owners[directory].add(case.item or case.id.partition("[")[0])
    locations = {}
    for case in runnable:
        found = []
        for directory in sorted(own[case.key]):
            if len(owners[directory]) == 1:
                found.append(Location(directory, Extent.TREE))
            elif case.item is None:  # Scenarios of one sample build side by side below it.
                found.append(Location(directory, Extent.TOP))
        trees = tuple(f"{each.path}/" for each in found)
        named = (path for path in _named_by_verify(case) if not f"{path}/".startswith(trees))
        locations[case.key] = (*found, *(Location(path, Extent.FILE) for path in sorted({*named})))
    return locations


def shared_paths(locations: Locations) -> set[str]:
    """The paths of the locations that several cases have."""
    uses = Counter(location.path for each in locations.values() for location in each)
    return {path for path, count in uses.items() if count > 1}


def _own_directories(case: Case) -> Iterator[str]:
    """A suite's commands start in the project root, which is no case's own."""
    if case.item is None:
        yield from filter(None, (command.directory for command in case.commands.values()))
    elif (verify := case.commands.get(Stage.VERIFY)) and case.paths:
        path = case.paths[0]
        directory = os.path.dirname(path) if os.path.splitext(path)[1] else path
        yield from {directory} - {verify.directory}


def _named_by_verify(case: Case) -> Iterator[str]:
    verify = case.commands.get(Stage.VERIFY)
    if verify is None or (case.is_runner and "-c" not in verify.argv):
        return
    variables = {**case.env, **case.matrix, "PRESMOKE_ITEM": case.item or ""}
    variables.update(PRESMOKE_CASE=case.id, PRESMOKE_MODE=case.mode)
    for word in _WORD.findall(re.sub("[\"']", "", verify.text)):
        word = Template(word).safe_substitute(variables)
        from_root = re.sub(r"^\$\{?PRESMOKE_PROJECT_ROOT\}?/", "", word)
        if not (re.match(r"[-/]|.*[$*]", from_root) or word.endswith(SOURCE_SUFFIXES)):
            start = verify.directory if from_root == word else ""
            yield os.path.normpath(os.path.join(start, from_root))
