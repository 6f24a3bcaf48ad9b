"""The smoke gate for Ascend NPU repositories. With no subcommand, it runs the selected cases."""

import argparse
import os
import sys

from presmoke.gate.interrupts import Interrupted, Interrupts
from presmoke.keeper.client import Keepers
from presmoke.settings.load import add_flags, load_settings
from presmoke.settings.table import Settings

MAX_HIRED_AHEAD = 12


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    interrupts = Interrupts()
    interrupts.install()
    settings = load_settings(vars(args), os.environ, args.home)
    # The keepers start on another core while this process does its heavy imports.
    with Keepers() as keepers:
        keepers.hire_ahead(_first_builds(settings))
        from presmoke.gate.run import Gate
        from presmoke.host.environment import callers_environment
        from presmoke.report.console import Console

        console = Console(settings.verbose, settings.quiet, settings.slow_after, settings.heartbeat)
        gate = Gate(settings, callers_environment(), _program(), keepers, console, interrupts)
        try:
            exit_code = gate.run().exit_code
        except Interrupted as interruption:
            console.warn(f"{interruption} before anything ran")
            exit_code = 128 + interruption.number
    console.last_line(passed=exit_code == 0)
    return exit_code


def _first_builds(settings: Settings) -> int:
    """A guess at how many start at once, from the settings alone."""
    if settings.cards is None or settings.dry_run or settings.hosts or settings.scheduler:
        return 1
    cards = settings.cards.virtual or len(settings.cards.ids)
    return min(cards * (settings.jobs or 1), MAX_HIRED_AHEAD)


def _program() -> list[str]:
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "run_presmoke.py":
        return ["python3", script]
    return (
        [script] if os.path.basename(script) == "presmoke" else [sys.executable, "-m", "presmoke"]
    )
