"""Give one run directory and one verdict for the runs of --shard."""

import argparse
import os
import tempfile
from pathlib import Path

from presmoke.cli.runs import local_run, publish
from presmoke.record.directory import start_journal, withdraw_verdict
from presmoke.record.fold import fold, load_run
from presmoke.record.merge import merge_runs, refuse_pytest_session
from presmoke.report.console import Console
from presmoke.report.templates import Templates
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.util.errors import PresmokeError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run directory or an upload's URL")
    parser.add_argument("--out", required=True, metavar="DIR", help="the merged run directory")
    add_flags(parser, ["project_root", "template_dir"])


def execute(args: argparse.Namespace) -> int:
    out = Path(os.path.abspath(args.out))
    if any(out.resolve().is_relative_to(os.path.realpath(run)) for run in args.runs):
        raise PresmokeError(f"--out {out} lies in a run that is to be merged")
    try:
        return _merge(args, out)
    except (PresmokeError, OSError, KeyboardInterrupt):
        withdraw_verdict(out)
        raise


def _merge(args: argparse.Namespace, out: Path) -> int:
    console = Console()
    templates = Templates(
        load_settings(vars(args), os.environ, args.home).template_dir, console.warn
    )
    with tempfile.TemporaryDirectory(prefix="presmoke-") as downloads:
        runs = [
            refuse_pytest_session(load_run(local_run(given, Path(downloads))))
            for given in args.runs
        ]
        journal, aside = start_journal(out)
        with journal:
            if aside:
                console.warn(f"files that were in the way are now in {aside}")
            merge_runs(runs, journal)
            if journal.error:
                raise PresmokeError(journal.error)
            return publish(fold(out, journal.events), templates, console)
