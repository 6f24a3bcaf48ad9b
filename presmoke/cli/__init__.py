"""The command line. Each subcommand is a module with `configure(parser)` and `execute(args)`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from presmoke.errors import PresmokeError


def main(argv: Sequence[str] | None = None) -> int:
    name, *rest = sys.argv[1:] if argv is None else argv
    command = importlib.import_module(f"presmoke.cli.{name}")
    parser = argparse.ArgumentParser(prog=f"presmoke {name}", description=command.__doc__)
    command.configure(parser)
    try:
        return int(command.execute(parser.parse_args(rest)))
    except PresmokeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
