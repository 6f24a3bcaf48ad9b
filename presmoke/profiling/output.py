"""The output directory: only files of our own are replaced, and only by complete ones."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from presmoke.util.files import new_directory

PAGE = "findings.html"
SUMMARY = "findings.json"
OUR_FILES = (
    "cluster_analysis_output/communication_group.json",
    "cluster_analysis_output/cluster_communication.json",
    "cluster_analysis_output/cluster_communication_matrix.json",
    "cluster_analysis_output/cluster_step_trace_time.csv",
    "cluster_analysis_output/cluster_analysis.db",
    "sqlite/cluster_rank.db",
    "sqlite/cluster_parallel.db",
    "query/cluster_parallel_suggestion_-1_-1_-1.json",
    PAGE,
    SUMMARY,
)


def new_output_directory(source: Path) -> Path:
    """In the current directory, unless that is part of the input; then beside the input."""
    source = source.resolve()
    parent = source.parent if Path.cwd().is_relative_to(source) else Path.cwd()
    return new_directory(parent, f"{source.name[:200]}-analysis")


@contextmanager
def publishing(out: Path) -> Iterator[Path]:
    """An empty directory, whose files take the place of an earlier analysis if all goes well."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as name:
        draft = Path(name)
        yield draft
        for file in OUR_FILES:
            if (draft / file).exists():
                (out / file).parent.mkdir(exist_ok=True)
                (draft / file).replace(out / file)
            else:
                _remove(out, file)


def withdraw(out: Path) -> None:
    """Remove an earlier analysis, and its directory if nothing else is in it."""
    for file in OUR_FILES:
        _remove(out, file)
    with suppress(OSError):
        out.rmdir()


def _remove(out: Path, file: str) -> None:
    path = out / file
    if path.is_file():
        path.unlink()
        if path.parent != out:
            with suppress(OSError):
                path.parent.rmdir()
