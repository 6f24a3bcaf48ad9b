"""Delete old runs and the builds that failed cases kept, and say how much that freed."""

import argparse
import os
import sys

from rich.filesize import decimal

from presmoke.report.console.output import Output
from presmoke.run.retention import Cleaner
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-runs",
        dest="kept",
        type=_count,
        metavar="N",
        help="keep the latest N runs (default: the setting keep_runs, or 1)",
    )
    parser.add_argument(
        "--dry-run", dest="only_tells", action="store_true", help="only say what would be deleted"
    )
    add_flags(parser, ["project_root"])


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    output = Output(sys.stdout)
    cleaner = Cleaner(settings, lambda left: output.print([[f"left {left}"]]), args.only_tells)
    cleaner.clean((settings.keep_runs or 1) if args.kept is None else args.kept)
    output.print([f"{decimal(size):>10}  {what}"] for what, size in cleaner.freed.items())
    verb = "would free" if args.only_tells else "freed"
    output.print([[f"{verb} {decimal(sum(cleaner.freed.values()))}"]])
    return 0


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)
