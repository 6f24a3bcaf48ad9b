"""Show where a run on this machine would say that it happened."""

import argparse
import os
import shlex
import sys
from collections import Counter

import msgspec

from presmoke.cloud.detect import describe_environment
from presmoke.cloud.sources import is_on
from presmoke.model.environment import Environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--cloud-metadata",
        action=argparse.BooleanOptionalAction,
        default=is_on(os.environ, "PRESMOKE_CLOUD_METADATA"),
        help="also ask the detected provider's metadata service, for at most 2 s",
    )


def execute(args: argparse.Namespace) -> int:
    environment = describe_environment(os.environ, ask_metadata=args.cloud_metadata)
    if environment.metadata_error:
        print(f"warning: {environment.metadata_error}", file=sys.stderr)
    if args.json:
        print(msgspec.json.format(msgspec.json.encode(environment).decode(), indent=2))
        return 0
    for label, value in _rows(environment).items():
        print(f"{label:<14}{value or '-'}")
    if environment.output_url:
        print(f"\nTo keep a run with this job: --upload {shlex.quote(environment.output_url)}")
    return 0


def _rows(here: Environment) -> dict[str, str | None]:
    devices = Counter(here.accelerators)
    return {
        "provider": here.provider,
        "evidence": "; ".join(here.evidence),
        "instance id": here.instance_id,
        "instance type": here.instance_type,
        "region": here.region,
        "zone": here.zone,
        "spot": {True: "yes", False: "no", None: None}[here.spot],
        "platform": here.platform,
        "job": here.job,
        "cluster": here.cluster,
        "host": f"{here.hostname} ({here.machine})",
        "CPUs": _amount(here.cpus, here.cpu_limit, ""),
        "memory": _amount(here.memory_mb, here.memory_limit_mb, " MiB"),
        "accelerators": ", ".join(f"{count} x {name}" for name, count in devices.items()),
    }


def _amount(total: int | None, limit: float | None, unit: str) -> str | None:
    if total is None:
        return None
    return f"{total}{unit}, limited to {limit}{unit}" if limit else f"{total}{unit}"
