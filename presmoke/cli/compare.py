"""Say what changed between two runs: outcomes, cases, and what became slower."""

import argparse
import os
import sys
from pathlib import Path

from presmoke.compare.description import describe_comparison
from presmoke.compare.differences import compare
from presmoke.compare.loader import load_report
from presmoke.report.console.output import Output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs=2, metavar="RUN", help="a run directory, report.json or upload's URL"
    )
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument("--exit-code", action="store_true", help="exit 1 if a case fails anew")


def execute(args: argparse.Namespace) -> int:
    before, after = (load_report(given, Path.cwd(), os.environ) for given in args.runs)
    comparison = compare(before, after, args.runs)
    output = Output(sys.stdout)
    if args.json:
        output.print_json(comparison)
    else:
        output.print(describe_comparison(comparison))
    return int(args.exit_code and bool(comparison.new_failures))
