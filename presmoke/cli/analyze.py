"""Say where a profiled job spends its time, from a profile directory or a run directory."""

import argparse
import sys
from pathlib import Path

from presmoke.util.collector import without_garbage


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", metavar="DIR", type=Path, help="a profile, one of its tables, or a run"
    )
    parser.add_argument("--out", type=Path, help="where to write (default: a new DIR-analysis)")
    parser.add_argument(
        "--mode",
        choices=("all", "communication_time", "communication_matrix"),
        default="all",
        help="which communication data to read (default: all)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def execute(args: argparse.Namespace) -> int:
    import msgspec

    from presmoke.profiling.console import describe
    from presmoke.profiling.jobs import analyse
    from presmoke.profiling.output import PAGE
    from presmoke.util.text import one_line

    # A large job makes millions of objects and no cycles; the collector would only rescan them.
    with without_garbage():
        analysis, out = analyse(args.directory, args.out, args.mode)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode(analysis) + b"\n")
    elif out:
        print(*describe(analysis), one_line(f"Page: {out / PAGE}"), sep="\n", flush=True)
    for warning in analysis.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return 0 if analysis.complete else 1
