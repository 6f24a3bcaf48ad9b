#!/usr/bin/env python3
"""Run the linters and the tests, after installing what they need. Arguments go to pytest alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent

LINTERS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
# More workers than cores, since most tests sleep while a child process works.
PYTEST = ["pytest", "-n", "3"]

# Debian's package for each program that a test starts.
PROGRAMS = {
    "chromium": "chromium",
    "gcc": "gcc",
    "git": "git",
    "make": "make",
    "node": "nodejs",
    "npm": "npm",
    "ssh": "openssh-client",
    "sshd": "openssh-server",
}
CJK_FONT = "fonts-wqy-microhei"


def missing_packages():
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    missing = [package for name, package in PROGRAMS.items() if not shutil.which(name, path=path)]
    if not Path("/usr/include/stdio.h").exists():
        missing.append("libc6-dev")
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        missing += ["fontconfig", CJK_FONT]
    return missing


def install(packages):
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


def main(arguments):
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("error: presmoke needs Python 3.10 or newer")
    sys.path.insert(0, str(CHECKOUT))
    from presmoke.launcher import prepare

    if packages := missing_packages():
        install(packages)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process would compile all again.
    tools = Path(prepare(".venv-dev", "dev"), "bin")
    if arguments:
        os.execv(tools / "pytest", [tools / "pytest", *arguments])

    failed = False
    for name, *options in [*LINTERS, PYTEST]:
        if name == "pytest" and failed:
            print("A linter failed, so this run fails whatever the tests say.")
        print("$", name, *options, flush=True)
        failed |= subprocess.run([tools / name, *options], cwd=CHECKOUT).returncode != 0
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
