"""Check that this host is ready for a run: its driver, CANN, locks, ports and each card."""

import argparse
import json
import os
import sys
from pathlib import Path

import msgspec

from presmoke.doctor.bundle import make_bundle
from presmoke.doctor.examine import examine
from presmoke.keeper.client import Keepers
from presmoke.model.check import Severity, format_checks
from presmoke.settings.flags import add_flags
from presmoke.settings.load import load_settings
from presmoke.util.errors import PresmokeError
from presmoke.util.text import one_line, printable, shorten

MAX_LINE_CHARS = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one object")
    parser.add_argument(
        "--bundle",
        type=Path,
        metavar="FILE",
        help="also write the raw outputs, without variables' values, for a bug report",
    )
    add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args), os.environ, args.home)
    with Keepers() as keepers:
        examined = examine(keepers, settings, os.environ)
        if args.json:
            print(json.dumps({"checks": msgspec.to_builtins(examined.checks)}, indent=2))
        else:
            for line in format_checks(examined.checks):
                print(shorten(one_line(line), MAX_LINE_CHARS))
        if args.bundle:
            _write(args.bundle, make_bundle(examined, os.environ))
    return int(any(check.status is Severity.FAIL for check in examined.checks))


def _write(path: Path, bundle: str) -> None:
    try:
        path.write_text(printable(bundle), encoding="utf-8")
    except OSError as error:
        raise PresmokeError(f"--bundle: cannot write {path}: {error.strerror}") from None
    print(f"wrote {path}; read it before you share it", file=sys.stderr)
