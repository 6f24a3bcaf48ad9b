"""List the files of a project, and those that `--changed-files` names. Neither needs git."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from presmoke.model.layout import JOURNAL
from presmoke.suite.case_list import MAX_LIST_BYTES
from presmoke.util import git
from presmoke.util.errors import PresmokeError
from presmoke.util.files import read_text


def project_files(root: Path) -> list[str]:
    """What git does not ignore. Without git, all but hidden directories and our own output."""
    with suppress(PresmokeError):
        return git.listed_files(root)
    found: list[str] = []
    for directory, subdirectories, files in os.walk(root):
        below = (Path(directory, name) for name in subdirectories if not name.startswith("."))
        kept = [path for path in below if not is_output(path)]
        subdirectories[:] = (path.name for path in kept)
        found += (os.path.join(directory, name) for name in files)
        found += (str(path) for path in kept if path.is_symlink())
    return sorted(found)


def is_output(directory: Path) -> bool:
    """Whether a run, `analyze` or the first start of run_presmoke.py made this directory."""
    signs = [(JOURNAL, "status.txt"), ("findings.json", "findings.html"), ("pyvenv.cfg",)]
    return any(all(os.path.isfile(directory / name) for name in names) for names in signs)


def read_changed_files(source: Path | str, root: Path, files: Sequence[str]) -> Iterator[Path]:
    """The paths of a list, which start at `root`. A directory stands for all its `files` too."""
    is_stream = source == "-" or Path(source).is_fifo()
    text = _read_stream(source) if is_stream else read_text(Path(source), limit=MAX_LIST_BYTES)
    if "\0" in text:
        raise PresmokeError(f"--changed-files {source}: expected one path to a line, without NUL")
    for line in filter(None, map(str.strip, text.split("\n"))):
        named = Path(os.path.normpath(root / os.fsdecode(line.encode(errors="surrogateescape"))))
        path = Path(os.path.realpath(named.parent), named.name)
        yield path
        if os.path.isdir(path):
            yield from (Path(file) for file in files if file.startswith(f"{path}/"))


@cache
def _read_stream(source: Path | str) -> str:
    """A stream can be read only once."""
    data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    return data.decode("utf-8-sig", errors="surrogateescape")
