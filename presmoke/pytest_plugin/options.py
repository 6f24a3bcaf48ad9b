"""The gate's settings, as pytest's command line gives them."""

import argparse
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pytest

from presmoke.settings.load import is_project, load_settings
from presmoke.settings.table import OPTIONS, Settings
from presmoke.util.errors import PresmokeError


def shared_flags(options: argparse.Namespace) -> dict[str, str]:
    """The gate's options that have a flag in pytest."""
    flags = {"cards": options.presmoke_cards, "retries": options.presmoke_retries}
    return {name: value for name, value in flags.items() if value is not None}


def project_settings(flags: Mapping[str, object], inside: Path) -> Settings:
    """Where the current directory is no project, take the one around the path `inside`."""
    variables = OPTIONS["project_root"].variables
    is_named = flags.get("project_root") or any(map(os.environ.get, variables))
    if not (is_named or is_project(Path.cwd())) and (around := _project_around(inside)):
        flags = {**flags, "project_root": str(around)}
    return load_settings(flags, os.environ)


def in_pytest_terms(message: str) -> str:
    return re.sub(r"--(cards|retries)\b", r"--npu-\1", message)


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except PresmokeError as error:
        raise pytest.UsageError(in_pytest_terms(str(error))) from None


def _project_around(path: Path) -> Path | None:
    """The search ends with the repository, and before a directory that all share, such as /tmp."""
    for directory in (path, *path.parents):
        if directory.stat().st_mode & stat.S_ISVTX:
            break
        if is_project(directory):
            return directory
        if os.path.isdir(directory / ".git"):
            break
    return None
