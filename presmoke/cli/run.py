"""The smoke gate for Ascend NPU repositories. With no subcommand, it runs the selected cases."""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path

from presmoke.keeper.client import Keepers
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import Settings
from presmoke.util.collector import without_garbage
from presmoke.util.errors import PresmokeError
from presmoke.util.interrupts import Interrupted, Interrupts, ending_with_the_job

MAX_SPARE_KEEPERS = 12


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    interrupts = Interrupts()
    interrupts.install()
    try:
        with ending_with_the_job(os.environ):
            return _run_gate(args, interrupts)
    except (PresmokeError, OSError):
        withdraw_earlier_verdict(args)
        raise


def withdraw_earlier_verdict(args: argparse.Namespace) -> None:
    """For a run that did not start. The settings may be what is wrong, so `--out` is read alone."""
    from presmoke.record.directory import withdraw_verdict

    out = args.out or os.environ.get("OUT_ROOT", "").strip()
    if not out:
        with suppress(PresmokeError, OSError):
            root = {"project_root": args.project_root}
            out = load_settings(root, os.environ, args.home).out
    if out and not args.resume:
        withdraw_verdict(Path(out))


def _run_gate(args: argparse.Namespace, interrupts: Interrupts) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    # The keepers start on another core while this process does its heavy imports.
    with Keepers() as keepers:
        keepers.start_spare_keepers(_first_builds(settings))
        with without_garbage():
            from presmoke.host.environment import callers_environment
            from presmoke.report.console import Console
            from presmoke.run.gate import Gate

        console = Console(
            settings.verbose,
            settings.quiet,
            settings.slow_after,
            settings.heartbeat,
            settings.stream,
        )
        gate = Gate(settings, callers_environment(), _program(), keepers, console, interrupts)
        try:
            exit_code = gate.run().exit_code
        except Interrupted as interruption:
            console.warn(f"{interruption} before anything ran")
            withdraw_earlier_verdict(args)
            exit_code = 128 + interruption.number
    console.last_line(passed=exit_code == 0)
    return exit_code


def _first_builds(settings: Settings) -> int:
    """A guess at how many start at once, from the settings alone."""
    if settings.cards is None or settings.dry_run or settings.hosts or settings.scheduler:
        return 1
    return min(settings.cards.size * (settings.jobs or 1), MAX_SPARE_KEEPERS)


def _program() -> list[str]:
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "run_presmoke.py":
        return ["python3", script]
    return (
        [script] if os.path.basename(script) == "presmoke" else [sys.executable, "-m", "presmoke"]
    )
