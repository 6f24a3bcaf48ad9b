"""The gate's settings, as pytest's command line gives them."""

import argparse
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pytest

from presmoke.errors import PresmokeError
from presmoke.settings.load import CASES_DIR, CONFIG_FILE, RUNNERS_DIR, load_settings
from presmoke.settings.table import Settings


def shared_flags(options: argparse.Namespace) -> dict[str, str]:
    """The gate's options that have a flag in pytest."""
    flags = {"cards": options.presmoke_cards, "retries": options.presmoke_retries}
    return {name: value for name, value in flags.items() if value is not None}


def project_settings(flags: Mapping[str, object], inside: Path) -> Settings:
    """Where the current directory is no project, take the one around the path `inside`."""
    around = filter(_is_project, (inside, *inside.parents))
    return load_settings(flags, os.environ, home=str(next(around, Path.cwd())))


def in_pytest_terms(message: str) -> str:
    return re.sub(r"--(cards|retries)\b", r"--npu-\1", message)


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except PresmokeError as error:
        raise pytest.UsageError(in_pytest_terms(str(error))) from None


def _is_project(directory: Path) -> bool:
    holds_runners = (directory / CASES_DIR).match(RUNNERS_DIR)
    names = (CONFIG_FILE, CASES_DIR, RUNNERS_DIR)
    return not holds_runners and any(os.path.exists(directory / name) for name in names)
