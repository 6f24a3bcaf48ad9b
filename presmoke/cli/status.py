"""Show what a run is doing, and what has failed so far."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from presmoke.model.card import name_cards
from presmoke.model.case import case_label
from presmoke.record.live import RunStatus, latest_run, status_of
from presmoke.report.console.output import Line, Output, Span
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.util.collector import without_garbage
from presmoke.util.text import abridged, duration

LISTED_FAILURES = 20
GONE = "the run's process is gone, and the run did not finish"


def configure(parser: argparse.ArgumentParser) -> None:
    add_run_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one object")


def add_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="a run directory (default: the project's latest)"
    )
    add_flags(parser, ["project_root"])


def named_run(args: argparse.Namespace) -> Path:
    if args.run is not None:
        return Path(os.path.abspath(args.run))
    return latest_run(load_settings(vars(args), os.environ, args.home).own_dir)


def execute(args: argparse.Namespace) -> int:
    with without_garbage():
        status = status_of(named_run(args), time.time())
    if args.json:
        Output(sys.stdout).print_json(status)
    else:
        Output(sys.stdout).print(_describe(status))
    return 0


def _describe(status: RunStatus) -> Iterator[Line]:
    counts = status.counts
    state = {
        "running": f"running, {sum(counts.values())} of {status.total} cases have ended",
        "finished": f"finished, {status.verdict and status.verdict.value}",
        "gone": f"{GONE}; --resume goes on with it",
    }[status.state]
    tally = f"{counts['PASS']} passed, {counts['FAIL']} failed, {counts['SKIP']} skipped"
    yield [f"{status.directory}: ", Span(state, "bold")]
    yield [f"{tally} in {duration(status.elapsed_s)}"]
    if status.state != "gone":
        yield from ([Span(problem, "yellow")] for problem in status.problems)
    if status.waiting:
        yield [Span("waiting", "yellow"), f" for {status.waiting}"]
    if status.running:
        yield [Span("Running:", "bold")]
    for stage in status.running:
        where = f"{name_cards(stage.cards)} of {stage.host}" if stage.cards else stage.host
        again = f" (try {stage.attempt})" if stage.attempt > 1 else ""
        doing = f"{case_label(stage.case, stage.mode)}: {stage.stage.value} on {where}{again}"
        yield [Span(f"  [{duration(stage.seconds):>8}] ", "dim"), doing]
    if status.failures:
        yield [Span("Failed:", "bold red")]
    failures = [f"{case_label(f.case, f.mode)}: {f.reason}" for f in status.failures]
    yield from ([f"  {line}"] for line in abridged(failures, LISTED_FAILURES))
