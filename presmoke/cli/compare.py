"""Say what changed between two runs: outcomes, cases, and what became slower."""

import argparse
import sys
import tempfile
from pathlib import Path

from presmoke.causes.groups import headlines_of
from presmoke.cli.runs import local_run
from presmoke.record.comparison import compare
from presmoke.record.fold import load_run
from presmoke.report.across_runs import describe_comparison
from presmoke.report.console.output import Output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs=2, metavar="RUN", help="a run directory or an upload's URL")
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument("--exit-code", action="store_true", help="exit 1 if a case fails anew")


def execute(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="presmoke-") as downloads:
        before, after = (load_run(local_run(given, Path(downloads))) for given in args.runs)
        comparison = compare(before, after, args.runs, headlines_of(after))
    output = Output(sys.stdout)
    if args.json:
        output.print_json(comparison)
    else:
        output.print(describe_comparison(comparison))
    return int(args.exit_code and bool(comparison.new_failures))
