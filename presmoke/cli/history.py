"""Show the failing, flaky and slow cases of earlier runs, and the cards that fail most."""

import argparse
import math
import os
import sys
import time

from presmoke.record.history import RUNS_KEPT, History
from presmoke.record.history_trends import FORMAT, Window, runs_of_case, trends_in
from presmoke.report.console.output import Output
from presmoke.report.history import describe_case, describe_trends
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.util.errors import PresmokeError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--case", metavar="ID", help="show this case's outcome in each run")
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument(
        "--since", type=_days, metavar="DAYS", help="only the runs of the last DAYS days"
    )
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
    window = Window(arch, args.runs, time.time() - args.since * 86400 if args.since else 0)
    history, output = History(settings.history_path), Output(sys.stdout)
    which = f" for {arch}" if arch else ""
    which += f" in the last {args.since:g} days" if args.since else " yet"
    if args.case is not None:
        runs = runs_of_case(history, window, args.case.strip("/"))
        if not runs:
            raise _unknown_case(args.case, history, which)
        if args.json:
            output.print_json({"format": FORMAT, "results": runs})
        else:
            output.print(list(describe_case(runs))[1:])
        return 0
    trends = trends_in(history, window, args.limit)
    if args.json:
        output.print_json(trends)
    elif trends.runs:
        output.print(describe_trends(trends))
    else:
        output.print([[f"{history.path} has no runs{which}."]])
    return 0


def _unknown_case(name: str, history: History, which: str) -> PresmokeError:
    from presmoke.suite.remarks import closest_hint

    ids = history.case_ids()
    hint = "" if name in ids else closest_hint(name, ids)
    return PresmokeError(f"{history.path} has no runs of {name}{which}{hint}")


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 10**9):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 999999999")
    return int(text)


def _days(text: str) -> float:
    try:
        if 0 < (days := float(text)) < math.inf:
            return days
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of days above 0")
