"""Choose the files that hold a process's kernel launches. They are often stored twice."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from presmoke.profiling.timeline import newest_export

FRAMEWORK_OUTPUT = "ASCEND_PROFILER_OUTPUT"
MSPROF_OUTPUT = "mindstudio_profiler_output"

_CSV_EXPORT = re.compile(r".*(op_summary|kernel_details).*\.csv")
_DATABASE = re.compile(r"(ascend_[a-z]+_profiler.*|msprof_\d+)\.db")
_OP_PROFILE = re.compile(r"OpBasicInfo.*\.csv")


class KernelTable(Struct, frozen=True):
    """The launches of one process. `database` is where the name of its chip may be."""

    kind: Literal["csv", "database", "msprof op"]
    paths: list[Path]
    database: Path | None = None
    may_be_copy: bool = False
    """It lies outside the ranks' directories, which may hold the same launches."""


def of_msprof(directory: Path) -> list[KernelTable]:
    """In a `PROF_*` directory. Before CANN 7, each device had a summary of its own."""
    database = max(directory.glob("msprof_[0-9]*.db"), default=None)
    for outputs in ([directory / MSPROF_OUTPUT], sorted(directory.glob("device_*/summary"))):
        exports = [newest_export(output, "op_summary", ".csv") for output in outputs]
        if any(exports):
            return [KernelTable("csv", paths, database) for paths in exports if paths]
    return [KernelTable("database", [database], database)] if database else []


def of_framework(directory: Path, database: Path | None) -> list[KernelTable]:
    output = directory / FRAMEWORK_OUTPUT
    details = output / "kernel_details.csv"
    if paths := [details] if details.exists() else newest_export(output, "op_summary", ".csv"):
        return [KernelTable("csv", paths, database)]
    nested = [table for each in sorted(directory.glob("PROF_*")) for table in of_msprof(each)]
    if database and not any(table.kind == "csv" for table in nested):
        return [KernelTable("database", [database], database)]
    return nested


def loose(directory: Path, names: Sequence[str], warnings: list[str]) -> list[KernelTable]:
    """Among the files of a directory that is no rank's."""
    tables = [
        of_file(directory / name)
        for pattern in (_OP_PROFILE, _DATABASE, _CSV_EXPORT)
        for name in names
        if pattern.fullmatch(name) and not name.startswith(".")
    ]
    if not tables or not (newest := newest_export(directory, "op_summary", ".csv")):
        return tables
    exported = [t for t in tables if re.fullmatch(r"op_summary(_slice|_\d+)*", t.paths[0].stem)]
    if older := [table.paths[0].name for table in exported if table.paths[0] not in newest]:
        warnings.append(f"{directory}: took the newest export, and left out {', '.join(older)}")
    others = [table for table in tables if table not in exported]
    return [*others, KernelTable("csv", newest, may_be_copy=True)]


def of_file(path: Path) -> KernelTable:
    if _OP_PROFILE.fullmatch(path.name):
        return KernelTable("msprof op", [path])
    if path.suffix == ".db":
        return KernelTable("database", [path], path, may_be_copy=True)
    return KernelTable("csv", [path], may_be_copy=True)
