"""Derive other command lines from the session's: the workers', and one that reproduces a test."""

import os
import shutil
import sys
from collections.abc import Container, Sequence

import pytest

from presmoke.keeper.secrets import mask_text, secrets_in

_OUTPUTS = ("--npu-out", "--junitxml", "--junit-xml", "--basetemp")


def worker_arguments(config: pytest.Config) -> list[str]:
    """Workers always capture, since the runtime's error codes are found in a test's output.

    They do not get the run directory, which exists by now and would move pytest's rootdir.
    """
    arguments = _without(config.invocation_params.args, ["--npu-out"])
    if config.getoption("capture", "fd") != "fd":
        arguments.insert(
            arguments.index("--") if "--" in arguments else len(arguments), "--capture=fd"
        )
    return arguments


def reproduce_command(config: pytest.Config) -> list[str]:
    """The session's command without its paths, and without the options that name its outputs."""
    backwards = _without(config.invocation_params.args, _OUTPUTS)[::-1]
    for path in config.option.file_or_dir:
        if path in backwards:  # Else it came from addopts.
            backwards.remove(path)
    is_on_path = shutil.which("pytest") == os.path.abspath(sys.argv[0])
    program = ["pytest"] if is_on_path else [sys.executable, "-m", "pytest"]
    secrets = secrets_in(os.environ)
    return [*program, *(mask_text(word, secrets) for word in reversed(backwards))]


def _without(arguments: Sequence[object], options: Container[str]) -> list[str]:
    """Each of `options` takes one value."""
    kept, words = [], map(str, arguments)
    for word in words:
        if word in options:
            next(words, None)
        elif word.partition("=")[0] not in options:
            kept.append(word)
    return kept
