"""Find the first commit at which a case fails, testing several commits at once."""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from presmoke.compare.bisect_search import Answer
from presmoke.compare.bisection import Bisection
from presmoke.compare.installs import installers_of
from presmoke.compare.revisions import Commit, first_parent_line, resolve
from presmoke.compare.run_settings import OF_THE_HOST, OF_THE_PROJECT
from presmoke.compare.runner import CommitRunner, check_prepare
from presmoke.host.discover_host import discover_host
from presmoke.host.environment import callers_environment
from presmoke.host.run_lock import run_lock
from presmoke.keeper.client import Keepers
from presmoke.model.case import Case
from presmoke.record.in_use import using
from presmoke.record.run_times import RunTimes
from presmoke.report.console.output import Output
from presmoke.run.under_test.arch import default_arch
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import Settings
from presmoke.suite.select import select
from presmoke.util.errors import PresmokeError
from presmoke.util.files import hide_from_git
from presmoke.util.interrupts import Interrupted, Interrupts, ending_with_the_job
from presmoke.util.text import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="as for --exact-filter")
    parser.add_argument("--good", required=True, metavar="REF", help="a commit where it passes")
    parser.add_argument("--bad", default="HEAD", metavar="REF", help="one where it fails [HEAD]")
    parser.add_argument("--json", action="store_true", help="print the answer as an object")
    add_flags(parser, ["project_root", "config", "prepare", *OF_THE_HOST, *OF_THE_PROJECT])


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    check_prepare(settings, "bisect")
    root = settings.project_root
    ends = resolve(root, "--good", args.good), resolve(root, "--bad", args.bad)
    commits = first_parent_line(root, *ends)
    progress = Output(sys.stderr if args.json else sys.stdout)
    environ, interrupts = callers_environment(), Interrupts()
    with ending_with_the_job(os.environ), Keepers() as keepers, ExitStack() as exits:
        default_arch(settings, environ, keepers)
        cases = _cases_named(args.case, settings)
        needs_a_card = any(case.cards for case in cases)
        pool = discover_host(keepers, settings, environ, needs_a_card).pool
        interrupts.install()
        out = _new_directory(settings)
        exits.enter_context(using(out))
        if installers_of(settings):  # A run of this checkout would test what is installed.
            if settings.lock_dir is None:
                hide_from_git(settings.run_lock_path.parent)
            exits.enter_context(run_lock(settings.run_lock_path))
            exits.enter_context(RunTimes(settings.own_dir).running(out))
        bisection = Bisection(
            settings,
            cases,
            commits,
            pool.usable if needs_a_card else (),
            CommitRunner(settings, environ, keepers, interrupts.received),
            say=lambda line: progress.print([[line]]),
        )
        progress.print(
            [[f"bisect: {args.case} over {count(len(commits) - 1, 'commit')}; logs in {out}"]]
        )
        try:
            asyncio.run(bisection.run(out))
        finally:  # The answer holds even if the last --prepare fails.
            if answer := bisection.answer:
                _print_answer(answer, commits, bisection.search.rounds, args.json)
    if answer is None:
        Output(sys.stderr).print([[str(Interrupted(interrupts.received[0]))]])
        return 128 + interrupts.received[0]
    return int(len(answer.candidates) != 1)


def _cases_named(name: str, settings: Settings) -> list[Case]:
    """As this checkout defines them, whatever else its settings select."""
    values = {
        key: getattr(settings, key) for key in ("project_root", *OF_THE_HOST, *OF_THE_PROJECT)
    }
    only = {"exact_filter": (name,), "with_deps": False}
    selected = select(Settings({**values, **only}, {}, settings.tables))
    cases = [case for case in selected.cases if not case.is_setup]
    if all(case.skip_reason for case in cases):
        raise PresmokeError(f"{cases[0].label} is skipped: {cases[0].skip_reason}")
    return cases


def _new_directory(settings: Settings) -> Path:
    hide_from_git(settings.own_dir)
    parent = settings.own_dir / "bisect"
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d_%H%M%S_"), dir=parent))


def _print_answer(answer: Answer, commits: Sequence[Commit], rounds: int, as_json: bool) -> None:
    output, candidates = Output(sys.stdout), [commits[number] for number in answer.candidates]
    problem = f"at {commits[answer.at].short}, {answer.problem}" if answer.problem else None
    if as_json:
        first_bad = candidates[0].hash if len(candidates) == 1 else None
        hashes = [commit.hash for commit in candidates]
        output.print_json(
            {"first_bad": first_bad, "candidates": hashes, "rounds": rounds, "problem": problem}
        )
    elif problem:
        output.print([[f"no answer: {problem}"]])
    elif len(candidates) == 1:
        output.print([[f"first bad commit: {candidates[0].hash} {candidates[0].subject}"]])
    else:
        output.print([["the first bad commit is one of these; only the last could be judged:"]])
        output.print([f"  {commit.hash} {commit.subject}"] for commit in candidates)
