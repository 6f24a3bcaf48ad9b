"""Lease cards, and run a command on them with a stage's variables. With none, run your shell."""

import argparse
import os
import shlex
import signal
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

from presmoke.keeper.client import Keepers
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import OPTIONS, Settings
from presmoke.util.collector import without_garbage
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupted, Interrupts, ending_with_the_job
from presmoke.util.text import one_line

FLAGS = (
    *("project_root", "config", "arch", "modes", "ascend_home_dir", "werror", "with_deps"),
    *("cards", "card_lock_dir", "card_wait_timeout", "build_timeout", "make_jobs", "quiet"),
)
_OF_A_REPRODUCE_LINE = (
    *("timeout", "cpu_run_timeout", "verify_timeout", "stages"),
    *("profile", "fail_on_slower", "baseline"),
)
"""These are accepted, so that a report's `reproduce` line can be turned into one for `exec`."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "presmoke exec [-n N] [--case ID] [options] [-- COMMAND...]"
    parser.add_argument(
        "-n", type=int, metavar="N", help="how many cards to lease: 1, or as many as the case has"
    )
    parser.add_argument(
        "--case", metavar="ID", help="build this case first, and use its directory and variables"
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add_flags(parser, FLAGS)
    for option in map(OPTIONS.__getitem__, _OF_A_REPRODUCE_LINE):
        how: dict[str, Any] = {"action": "store_const", "const": True} if option.is_switch else {}
        parser.add_argument(option.flag, dest=option.name, help=argparse.SUPPRESS, **how)


def execute(args: argparse.Namespace) -> int:
    if args.n is not None and args.n < 0:
        raise PresmokeError(f"-n {args.n}: give a number of cards, as in -n 2")
    settings = load_settings(vars(args), os.environ, args.home)
    interrupts = Interrupts()
    interrupts.install()
    try:
        with ExitStack() as exits:
            # The keeper starts on another core while this process does its imports.
            keepers = exits.enter_context(Keepers(by_fork=True))
            keepers.start_spare_keepers(1)
            # The teardowns come after this block, where the end of the job cannot cut them short.
            with ending_with_the_job(os.environ), interrupts.raising():
                return _run(args, settings, keepers, interrupts, exits)
    except Interrupted as interruption:
        _say(str(interruption))
        return 128 + interruption.number


def _run(
    args: argparse.Namespace,
    settings: Settings,
    keepers: Keepers,
    interrupts: Interrupts,
    exits: ExitStack,
) -> int:
    with without_garbage():
        from presmoke.host.environment import callers_environment
        from presmoke.model.card import name_cards
        from presmoke.model.case import Case, Stage
        from presmoke.run.exec.session import ExecSession
        from presmoke.run.under_test.arch import default_arch

    environ = callers_environment()
    vars(settings).update(hosts=None, scheduler=None)  # The command runs on this machine.
    default_arch(settings, environ, keepers)
    if args.case is None:
        cards = 1 if args.n is None else args.n
        session = exits.enter_context(
            closing(ExecSession(settings, environ, keepers, cards > 0, _say))
        )
        session.begin(settings)
        case = Case(id="", mode=settings.modes[0], stem="exec", sample="", commands={})
        workspace, directory = session.workspace(case), "."
    else:
        from presmoke.run.exec.case import CaseBuilder
        from presmoke.run.exec.plan import make_plan

        plan = make_plan(settings, args.case)
        cards = plan.case.cards if args.n is None else args.n
        needs_a_card = cards > 0 or any(case.cards for case in plan.before + plan.after)
        session = exits.enter_context(
            closing(ExecSession(settings, environ, keepers, needs_a_card, _say))
        )
        workspace = CaseBuilder(session, plan, interrupts, exits).build()
        case = workspace.case
        directory = (case.commands.get(Stage.RUN) or next(iter(case.commands.values()))).directory

    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    argv = words or [_users_shell(environ)]
    purpose = shlex.join(argv) + (f" in {case.label}" if args.case else "")
    with session.lease(cards, purpose) as lease:
        if not words and not settings.quiet:
            _say(f"{name_cards(lease.cards) if lease else 'no card'} leased until this shell exits")
            if run := case.commands.get(Stage.RUN):
                _say(f"the case runs: {run.text}")
        outcome = session.run(argv, directory, workspace, lease)
    if outcome.problem:
        _say(f"error: {outcome.problem}")
    return 128 + signal.SIGKILL if outcome.rc is None else outcome.rc


def _users_shell(environ: Mapping[str, str]) -> str:
    return environ.get("SHELL") or "bash"


def _say(message: str) -> None:
    """Unbuffered, so that a terminal that has hung up changes neither teardown nor exit code."""
    with suppress(OSError):
        os.write(2, f"presmoke: {one_line(message)}\n".encode())
