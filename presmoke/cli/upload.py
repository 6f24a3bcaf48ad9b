"""Store a run directory in an object store."""

import argparse
import os
import sys
from pathlib import Path

from presmoke.cloud.upload import upload_run
from presmoke.cloud.url import check_url
from presmoke.util.errors import PresmokeError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="the run directory")
    parser.add_argument(
        "url",
        metavar="URL",
        help="s3://, gs://, az://, obs://, oss:// or file://; the run goes to URL/<run name>/",
    )


def execute(args: argparse.Namespace) -> int:
    check_url(args.url)
    if not any(os.path.isfile(args.run / name) for name in ("events.jsonl", "report.json")):
        raise PresmokeError(f"{args.run}: not a run directory (no events.jsonl or report.json)")
    try:
        stored_at = upload_run(args.run, args.url, os.environ)
    except PresmokeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(stored_at)
    return 0
