"""The command line. Each subcommand is a module with `configure(parser)` and `execute(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from presmoke import __version__
from presmoke.util.errors import PresmokeError, did_you_mean

SUBCOMMANDS = {
    "init": "add the starter cases, or suites for this project's own tests",
    "doctor": "check that this host is ready for a run, and say what to fix",
    "list": "print the selection and run nothing",
    "status": "show what a run is doing",
    "logs": "print or follow a case's output",
    "exec": "lease cards, and run a command or a shell on them",
    "cards": "show the cards and who holds them; disable or enable one",
    "history": "show the failing, flaky and slow cases, and the bad cards",
    "compare": "say what changed between two runs",
    "bisect": "find the first commit at which a case fails",
    "report": "write a run's reports again from its journal",
    "merge": "give one verdict for the runs of --shard",
    "analyze": "analyse the profiles in a directory or a run",
    "clean": "delete old runs and the builds that failed cases kept",
    "upload": "store a run in an object store",
    "cloud": "say where this machine is",
    "completion": "print a script for completion in a shell",
}
_MODULES = {"list": "selection"}
_USAGE = "presmoke [COMMAND] [options]"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: "):
            word = message.split()[2].partition("=")[0]
            message += did_you_mean(word, [*self._option_string_actions, *SUBCOMMANDS])
        raise PresmokeError(f"{message}. See `{self.prog} --help`")


class _TopParser(_Parser):
    def format_help(self) -> str:
        """One screen, with the commands first."""
        import textwrap

        from presmoke.settings.flags import COMMON

        return "\n".join(
            [
                f"usage: {_USAGE}",
                "commands (without one, presmoke runs the selected cases):",
                *(f"  {name:11} {does}" for name, does in SUBCOMMANDS.items()),
                "usual options:",
                *textwrap.wrap(
                    " ".join("--" + name.replace("_", "-") for name in COMMON),
                    width=80,
                    initial_indent="  ",
                    subsequent_indent="  ",
                    break_on_hyphens=False,
                ),
                "--help-all explains every option, and `presmoke COMMAND --help` a command.\n",
            ]
        )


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


def module_of(command: str | None) -> ModuleType:
    """The module of a subcommand, or with None, that of the gate."""
    return importlib.import_module(f"presmoke.cli.{_MODULES.get(command or '', command or 'run')}")


def _execute(name: str | None, arguments: list[str], home: str | None) -> int:
    command = module_of(name)
    if name is None:
        parser: _Parser = _TopParser("presmoke", _USAGE, allow_abbrev=False)
        parser.add_argument("--version", action="version", version=f"presmoke {__version__}")
    else:
        parser = _Parser(f"presmoke {name}", description=command.__doc__, allow_abbrev=False)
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
