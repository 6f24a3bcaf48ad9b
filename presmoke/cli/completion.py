"""Print a script that completes presmoke's commands and flags in a shell."""

import argparse

import shtab

from presmoke.cli import SUBCOMMANDS, module_of
from presmoke.settings.flags import WholeParser

_PATHS = {"DIR": shtab.DIRECTORY, "RUN": shtab.FILE, "FILE": shtab.FILE, "PATH": shtab.FILE}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))
    parser.epilog = 'For bash, put this in ~/.bashrc: eval "$(presmoke completion bash)"'


def execute(args: argparse.Namespace) -> int:
    root = WholeParser("presmoke")
    _describe(root, None)
    commands = root.add_subparsers()
    for name, does in SUBCOMMANDS.items():
        _describe(commands.add_parser(name, help=does), name)
    print(shtab.complete(root, args.shell))
    return 0


def _describe(parser: argparse.ArgumentParser, command: str | None) -> None:
    module_of(command).configure(parser)
    for action in parser._actions:
        if action.metavar in _PATHS:
            vars(action)["complete"] = _PATHS[str(action.metavar)]
