"""The command line. Each subcommand is a module with `configure(parser)` and `execute(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from presmoke import __version__
from presmoke.util.errors import PresmokeError, did_you_mean

SUBCOMMANDS = {
    "list": "print the selection and run nothing",
    "exec": "lease cards and run a command, or a shell, on them",
    "status": "show what a run is doing",
    "logs": "print or follow a case's output",
    "doctor": "check that this host is ready for a run, and say what to fix",
    "cards": "show the cards that a run would see; disable or enable one",
    "report": "write a run's reports again from its journal",
    "merge": "give one verdict for the runs of --shard",
    "compare": "say what changed between two runs",
    "bisect": "find the first commit at which a case fails",
    "history": "show the flakiest and slowest cases, and the cards blamed most",
    "clean": "delete old runs and kept builds",
    "analyze": "analyse the profiles in a directory or a run",
    "init": "add the starter cases, or suites for this project's own tests",
    "cloud": "say where this machine is",
    "upload": "store a run in an object store",
}
_MODULES = {"list": "selection"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2].partition("=")[0]
            message += did_you_mean(word, [*self._option_string_actions, *SUBCOMMANDS])
        raise PresmokeError(f"{message}. See `{self.prog} --help`")


def main(argv: Sequence[str] | None = None, home: str | None = None) -> int:
    """Run presmoke and return its exit code. `home` is the project of last resort."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else None
    _make_streams_safe()
    try:
        exit_code = _execute(name, arguments, home)
        sys.stdout.flush()
    except PresmokeError as error:
        exit_code = 2
        _complain(f"{error.prefix}: {error}", is_gate=name is None)
    except KeyboardInterrupt:
        exit_code = 130
        _complain("interrupted by SIGINT", is_gate=name is None)
    except BrokenPipeError:
        exit_code = 141
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        exit_code = 2
        _complain(f"error: {error}", is_gate=name is None)
    return exit_code


def _execute(name: str | None, arguments: list[str], home: str | None) -> int:
    command = importlib.import_module(f"presmoke.cli.{_MODULES.get(name or '', name or 'run')}")
    parser = _Parser(
        prog=f"presmoke {name}" if name else "presmoke",
        description=command.__doc__,
        allow_abbrev=False,
    )
    if name is None:
        parser.usage = "presmoke [SUBCOMMAND] [options]"
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        lines = (f"  {subcommand:9} {does}" for subcommand, does in SUBCOMMANDS.items())
        parser.description = "\n".join([str(command.__doc__), "", "subcommands:", *lines])
        parser.add_argument("--version", action="version", version=f"presmoke {__version__}")
    command.configure(parser)
    args = argparse.Namespace(home=home)
    try:
        parser.parse_args(arguments, args)
    except PresmokeError:
        if name is None:
            command.withdraw_earlier_verdict(args)
        raise
    return int(command.execute(args))


def _make_streams_safe() -> None:
    """A case's name must not fail to print, and a closed stream must not lend out its number."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, "w" if number else "r"))  # noqa: SIM115
        elif number and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _complain(message: str, is_gate: bool) -> None:
    from presmoke.util.text import printable

    try:
        print(printable(message), file=sys.stderr)
        if is_gate:
            print("execute samples failed", file=sys.stderr)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
