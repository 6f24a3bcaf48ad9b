"""Tell whether a stage starts a profiler itself. Two profilers cannot share a device."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from presmoke.model.case import Command

MAX_FILES = 200
MAX_FILE_BYTES = 2**20

_PROFILER = re.compile(
    r"(?<![\w.-])ms(?:op)?prof[\"']?,?[ \t]+(?:[\"']?(?:op\b|--|\./|\$|python)|\\$)"
    r"|^\W*ms(?:op)?prof[ \t]"
    r"|\btorch_npu\.profiler\b|\bfrom torch_npu import .*\bprofiler\b"
    r"|\bmindspore\.[pP]rofiler\b|\bfrom mindspore import .*\bProfiler\b"
    r"|\baclprofStart\b|\bacl\.prof\.start\b|\bPROFILING_MODE=[\"']?true",
    re.MULTILINE,
)
_COMMENT_OR_MESSAGE = re.compile(r"(?:^|[ \t])(?:#|//).*|\b(?:echo|printf?)\b[^;&|\n]*")
_SCRIPT = re.compile(r"(?<![\w./+-])[\w./+-]+\.(?:sh|py)\b")
_SOURCES = (".asc", ".c", ".cc", ".cpp")


def starts_profiler(command: Command) -> bool:
    return any(_PROFILER.search(code) for code in _code_of(command))


def _code_of(command: Command) -> Iterator[str]:
    """The command, the scripts that it leads to, and the sources of its program."""
    directory = Path(command.directory)
    code = _COMMENT_OR_MESSAGE.sub("", command.text)
    yield code
    files = [Path(word) for word in command.argv if word.startswith("/")]
    files += _scripts_in(code, directory)
    files += [path for path in directory.glob("*") if path.suffix in _SOURCES]
    for path in files:  # The list grows as scripts name others.
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                code = _COMMENT_OR_MESSAGE.sub("", path.read_text("utf-8", errors="replace"))
                yield code
                named = _scripts_in(code, directory) + _scripts_in(code, path.parent)
                files += [each for each in named if each not in files]
                del files[MAX_FILES:]


def _scripts_in(code: str, directory: Path) -> list[Path]:
    """A path that begins with a variable, as in `$HERE/x.sh`, is tried from `directory`."""
    names = dict.fromkeys(_SCRIPT.findall(re.sub(r"\$(?:\w+|\{\w+\})\"?/", "", code)))
    return [directory / name for name in names]
