"""Print the selection in build order, and run nothing."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

from presmoke.host.discover_host import missing_programs
from presmoke.host.environment import capture_environment
from presmoke.keeper.client import Keepers
from presmoke.model.case import Case, requirement_reason
from presmoke.run.ordering import order_without_a_host
from presmoke.run.selection import select_cases
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.settings.table import Settings
from presmoke.util.text import one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print an array of objects")
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    selected = select_cases(settings)
    order = order_without_a_host(settings, selected)
    for warning in (*selected.warnings, *order.warnings):
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    missing = _missing_programs(order.cases, settings)
    rows = [
        {
            "example": case.id,
            "mode": case.mode,
            "skip_reason": case.skip_reason or requirement_reason(case, missing),
            "why": case.why or None,
            "tags": case.tags,
            "cards": case.cards,
            "needs": case.needs,
        }
        for case in order.cases
    ]
    if args.json:
        print(json.dumps(rows, indent=2))
        return 0
    for case, row in zip(order.cases, rows, strict=True):
        remarks = [f"skip: {row['skip_reason']}" if row["skip_reason"] else "", case.why]
        print(one_line("  # ".join(filter(None, [case.label, *remarks]))))
    return 0


def _missing_programs(cases: Sequence[Case], settings: Settings) -> tuple[str, ...]:
    """CANN's set_env.sh may add what the caller's PATH lacks."""
    if not missing_programs(cases, os.environ):
        return ()
    with Keepers() as keepers:
        environ = capture_environment(keepers, os.environ, settings.ascend_home_dir, False)
    return missing_programs(cases, environ)
