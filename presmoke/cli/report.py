"""Write all reports of a run again from its journal, and exit with its verdict."""

import argparse
import os
from pathlib import Path

from presmoke.cli.runs import local_run, publish
from presmoke.model.layout import REPORTS_DIR
from presmoke.record.fold import load_run
from presmoke.record.journal import Journal, read_journal
from presmoke.report.console import Console
from presmoke.report.templates import Templates
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        help=f"a run directory, or an upload's URL to fetch into {REPORTS_DIR}",
    )
    add_flags(parser, ["project_root", "template_dir"])


def execute(args: argparse.Namespace) -> int:
    console = Console()
    templates = Templates(
        load_settings(vars(args), os.environ, args.home).template_dir, console.warn
    )
    run_dir = local_run(args.run, Path(REPORTS_DIR))
    read_journal(run_dir)  # Opening it for writing would make one where there is none.
    with Journal(run_dir):
        return publish(load_run(run_dir), templates, console)
