"""Find the commands and files that name a path: as a path, by its end, or as a Python module."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from presmoke.suite.definition import Definition, Program
from presmoke.suite.sources.directories import CASE_FILE

MAX_READ_BYTES = 4 * 2**20
_PROSE = (".md", ".rst")
_WORD = re.compile(r"[\w.+@/-]+")
_IMPORT = re.compile(r"(?:from[ \t]+([\w.]+)[ \t]+)?\bimport[ \t]+(\([^)]*\)|[\w., \t]+)")
_MODULE = re.compile(r"""(?:-m\s+|(?:import_module|importorskip|__import__)\(["'])([\w.]+)""")
_VARIABLE = re.compile(r"\$\w+")
_OPTION = re.compile(r"^-[A-Za-z]")


class SourceText(NamedTuple):
    """A text that may name paths: a file, or the commands that some cases share."""

    file: str | None
    directory: str
    homes: frozenset[str]
    """The own files and directories of the cases that it belongs to."""
    case_ids: tuple[str, ...] = ()


class Mentions:
    """An index of the words that may be paths, by their last component."""

    def __init__(self, root: str, definitions: Sequence[Definition]) -> None:
        self._root = root
        self._words: dict[str, list[tuple[str, SourceText]]] = {}
        self._files: dict[str, list[str]] = {}
        """The files that were read, by their last component."""
        self._homes: dict[str, set[str]] = {}
        """For each own path of a case, all own paths of the cases that have it."""
        sharing: dict[tuple[str, str, frozenset[str]], list[str]] = {}
        for definition in definitions:
            homes = frozenset(map(os.path.realpath, definition.paths))
            for home in homes:
                self._homes.setdefault(home, set()).update(homes)
            place = (_commands(definition), definition.directory, homes)
            sharing.setdefault(place, []).append(definition.id)
        for (text, directory, homes), ids in sharing.items():
            self._add(text, SourceText(None, os.path.realpath(directory), homes, tuple(ids)))

    def homes_of(self, path: str) -> frozenset[str]:
        return frozenset(home for each in _upwards(path) for home in self._homes.get(each, ()))

    def read(self, file: str) -> None:
        directory, name = os.path.split(file)
        self._files.setdefault(name, []).append(file)
        # The commands of a case file are known, and its other keys hold ids, not paths.
        if name == CASE_FILE or name.endswith(_PROSE) or not os.path.isfile(file):
            return
        try:
            with open(file, "rb") as opened:
                data = opened.read(MAX_READ_BYTES)
        except OSError:
            return  # Then no stage can read it either.
        if b"\0" not in data:
            self._add(
                data.decode(errors="replace"), SourceText(file, directory, self.homes_of(file))
            )

    def leading_to(self, changed: Iterable[str]) -> Iterator[tuple[SourceText, str]]:
        """Each source that names a changed path or another such source, with the changed path."""
        pending = [(path, path) for path in changed]
        searched: set[str] = set()
        found: set[SourceText] = set()
        for path, cause in pending:
            # To name a directory of a case, as with -I, is to name all that is in it.
            for target in (path, *filter(self.homes_of, _upwards(os.path.dirname(path)))):
                if target in searched:
                    continue
                searched.add(target)
                for word, source in self._words.get(os.path.basename(target), ()):
                    if source not in found and self._names(word, source, target, target == path):
                        found.add(source)
                        yield source, cause
                        pending += [(source.file, cause)] if source.file else []

    def _add(self, text: str, source: SourceText) -> None:
        text = _VARIABLE.sub(" ", text)
        words = {
            _OPTION.sub("", word) for word in set(_WORD.findall(text)) if "." in word or "/" in word
        }
        if source.file is None:
            words.update(_WORD.findall(text))
        if source.file is None or source.file.endswith((".py", ".sh")):
            words.update(_modules(text))
        for word in words:
            self._words.setdefault(word.rstrip("/").rpartition("/")[2], []).append((word, source))

    def _names(self, word: str, source: SourceText, target: str, is_file: bool) -> bool:
        """Whether a word leads to the target from where it stands, or may do so from elsewhere."""
        relative = word.lstrip("/")  # What stood before the slash may be a variable.
        starts = (source.directory, self._root, *source.homes)
        meanings = {os.path.normpath(f"{start}/{relative}") for start in starts}
        if target in meanings or target == os.path.normpath(word):
            return True
        if not source.homes and source.file:
            return False
        if not is_file and (target not in self._homes or "/" not in word):
            return False
        end = "/" + "/".join(part for part in word.split("/") if part not in ("", ".", ".."))
        if not target.endswith(end):
            return False
        if self.homes_of(target) & source.homes:
            return True
        # Many cases have a verify.py or a kernel.h, and each means its own.
        namesakes = (*self._files.get(os.path.basename(target), ()), *source.homes)
        has_own = any(p.endswith(end) and self.homes_of(p) & source.homes for p in namesakes)
        return not has_own and not any(map(os.path.exists, meanings))


def _upwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _commands(definition: Definition) -> str:
    keys = definition.keys
    scripts = (keys.get(stage, "") for stage in ("build", "run", "verify", "teardown"))
    texts = (script.text if isinstance(script, Program) else script for script in scripts)
    return "\n".join((*texts, *keys.get("env", {}).values(), *definition.matrix.values()))


def _modules(text: str) -> Iterator[str]:
    """The ends of the paths of the Python modules that a text may import or run."""
    modules = _MODULE.findall(text)
    for package, names in _IMPORT.findall(text):
        modules += [package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names))]
    for module in filter(None, (module.strip(".").replace(".", "/") for module in modules)):
        yield from (f"{module}.py", f"{module}/__init__.py")
