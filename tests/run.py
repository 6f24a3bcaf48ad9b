#!/usr/bin/env python3
"""Run the linters and the tests in `.venv-dev`. With other arguments, run pytest alone on them."""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent

LINTERS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
# More workers than cores, since most tests sleep while a child process works.
PYTEST = ["pytest", "-n", "4", "--dist", "worksteal"]

# The pure core, and a few files that drive it through real processes.
QUICK = [
    "tests/schedule",
    "tests/runs/test_verdicts.py",
    "tests/host/test_stages.py",
    "tests/record/test_stored_runs.py",
]


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="test only the core, in a minute")
    parser.add_argument(
        "--install",
        action="store_true",
        help="install missing system tools with apt-get, as is done when $CI is set; "
        "otherwise the tests that need them are left out",
    )
    return parser.parse_known_args(arguments)


def install(packages):
    if not packages:
        return
    command = ["apt-get", "install", "-y", "--no-install-recommends", *packages]
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(f"error: the tests need more tools. On Debian: sudo {' '.join(command)}")
    print(f"presmoke: installing {' '.join(packages)}", file=sys.stderr, flush=True)
    # openssh-server starts and enables a system daemon unless this file is there.
    no_daemon = Path("/etc/ssh/sshd_not_to_be_run")
    if "openssh-server" in packages:
        no_daemon.parent.mkdir(exist_ok=True)
        no_daemon.touch()
        print(f"presmoke: {no_daemon} keeps the system's sshd off", file=sys.stderr, flush=True)
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    options = {"env": environment, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run(["apt-get", "update"], **options)  # One dead source need not stop the install.
    if subprocess.run([*command, "-o", "DPkg::Lock::Timeout=300"], **options).returncode != 0:
        sys.exit(f"error: this failed: {' '.join(command)}")


def lint(programs):
    """Whether all linters pass. Each prints all at once, since the tests run meanwhile."""
    passed = True
    for name, *words in LINTERS:
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([programs / name, *words], cwd=CHECKOUT, **output)
        print(f"\n$ {' '.join([name, *words])}\n{done.stdout}", end="", flush=True)
        passed &= done.returncode == 0
    return passed


def main(arguments):
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("error: presmoke needs Python 3.10 or newer")
    sys.path.insert(0, str(CHECKOUT))
    from presmoke.bootstrap.launcher import prepare
    from tests.support.tools import PACKAGES, in_ci, is_installed

    options, for_pytest = parse(arguments)
    missing = {name for tool, names in PACKAGES.items() if not is_installed(tool) for name in names}
    pool = ThreadPoolExecutor()  # apt-get mostly waits, and the linters leave a core idle.
    installed = pool.submit(install, sorted(missing) if options.install or in_ci() else [])
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process would compile all again.
    programs = Path(prepare(".venv-dev", "dev"), "bin")
    tier = [CHECKOUT / path for path in QUICK if options.quick]
    if for_pytest:
        installed.result()
        os.execv(programs / "pytest", [programs / "pytest", *tier, *for_pytest])

    linted = pool.submit(lint, programs)
    installed.result()
    name, *words = [*PYTEST, *(path.relative_to(CHECKOUT) for path in tier)]
    print("$", name, *words, flush=True)
    tested = subprocess.run([programs / name, *words], cwd=CHECKOUT)
    if not linted.result():
        print("A linter failed, so this run fails whatever the tests say.")
    return int(tested.returncode != 0 or not linted.result())


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
