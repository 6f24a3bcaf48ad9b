"""Set a project up with the starter cases or its own tests. Nothing that exists is overwritten."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from presmoke.settings.load import CASES_DIR, CONFIG_FILE
from presmoke.suite.detect import suggested_suites
from presmoke.util.bundle import bundled
from presmoke.util.errors import PresmokeError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--project-root",
        metavar="DIR",
        help="the project (default: PROJECT_ROOT, else the current directory)",
    )
    parser.add_argument(
        "--suites",
        action="store_true",
        help="write a presmoke.toml for the project's pytest files and CTest builds instead",
    )


def execute(args: argparse.Namespace) -> int:
    variable = os.environ.get("PROJECT_ROOT") or os.environ.get("PRESMOKE_PROJECT_ROOT")
    root = Path(args.project_root or variable or ".")
    root_flag = ["--project-root", args.project_root] if args.project_root else []
    offer = suggested_suites(root)
    if args.suites:
        _write_config(root, offer)
    else:
        _copy_starter_cases(root)
    run = shlex.join(_program() + root_flag)
    print(f"  {run}  # run the cases on this host's cards")
    print(f"  {run} --cards virtual:4  # or on a machine without an NPU")
    print("\nWorth adding to .gitignore: .presmoke/ .presmoke_locks/ presmoke_reports/")
    if offer and not args.suites and not os.path.lexists(root / CONFIG_FILE):
        command = shlex.join([*_program(), "init", "--suites", *root_flag])
        print(f"\nThis project has tests of its own. `{command}` writes this {CONFIG_FILE}:\n")
        print(offer, end="")
    return 0


def _write_config(root: Path, suites: str) -> None:
    path = root / CONFIG_FILE
    if not suites:
        raise PresmokeError(f"{root.absolute()}: found neither pytest files nor a CTest build")
    try:
        _create(path, suites.encode(), executable=False)
    except FileExistsError:
        raise PresmokeError(f"{path} exists, and is kept. Add this to it:\n\n{suites}") from None
    except OSError as error:
        raise PresmokeError(f"{path}: {error.strerror}") from None
    print(f"{suites}\nWrote that to {path.absolute()}. Next:\n")


def _copy_starter_cases(root: Path) -> None:
    cases = root / CASES_DIR
    try:
        root.mkdir(parents=True, exist_ok=True)
        outcomes = dict(_copy(bundled("cases"), cases))
    except OSError as error:
        raise PresmokeError(f"{error.filename or cases}: {error.strerror}") from None
    for path, is_new in outcomes.items():
        if not is_new:
            print(f"kept {path}")
    print(f"Copied {sum(outcomes.values())} files into {cases.absolute()}. Next:\n")


def _copy(source: Path, target: Path) -> Iterator[tuple[Path, bool]]:
    """Copy what is missing. Yields each file, or what stood in the way, and whether it is new."""
    if os.path.lexists(target) and not _can_merge(source, target):
        yield target, False
    elif source.is_dir():
        target.mkdir(exist_ok=True)
        for entry in sorted(source.iterdir()):
            if entry.name != "__pycache__":
                yield from _copy(entry, target / entry.name)
    else:
        _create(target, source.read_bytes(), executable=source.suffix == ".sh")
        yield target, True


def _can_merge(source: Path, target: Path) -> bool:
    """Only into a real directory, and never into a case: a new case.toml would change a run.sh."""
    is_case = any(os.path.lexists(target / name) for name in ("case.toml", "run.sh"))
    return source.is_dir() and target.is_dir() and not target.is_symlink() and not is_case


def _create(path: Path, content: bytes, *, executable: bool) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, 0o777 if executable else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
    except OSError:
        path.unlink()  # The next try would keep half a file as if it were the user's.
        raise


def _program() -> list[str]:
    return ["python", sys.argv[0]] if sys.argv[0].endswith("run_presmoke.py") else ["presmoke"]
