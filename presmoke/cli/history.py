"""Show the flakiest and the slowest cases of earlier runs, and the cards blamed most."""

import argparse
import os
import sys

from presmoke.record.history import RUNS_KEPT, History
from presmoke.record.history_trends import trends_in
from presmoke.report.console.output import Output
from presmoke.report.history import describe_trends
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument(
        "--runs", type=_count, default=RUNS_KEPT, metavar="N", help="only the latest N runs"
    )
    parser.add_argument(
        "--limit", type=_count, default=10, metavar="N", help="rows in each table (default: 10)"
    )
    add_flags(parser, ["project_root", "arch", "history"])


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    arch = settings.arch if settings.came_from_flag("arch") else None
    trends = trends_in(History(settings.history_path), arch, args.runs, args.limit)
    output = Output(sys.stdout)
    if args.json:
        output.print_json(trends)
    elif trends.runs:
        output.print(describe_trends(trends))
    else:
        output.print(
            [[f"{settings.history_path} has no runs{f' for {arch}' if arch else ''} yet."]]
        )
    return 0


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 10**9):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 999999999")
    return int(text)
