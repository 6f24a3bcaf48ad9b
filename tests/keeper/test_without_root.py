"""Process handling and locks need no privileges."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.samples import CHECKOUT

PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/support/unprivileged.py"]
# Left out: the two that take longest, and in which the user makes no difference.
REPEATED = ["tests/keeper/test_processes.py", "tests/cards/test_locks.py"]
REPEATED += ["-k", "not flood and not twenty_starts"]


def public_python():
    """Root's own Python often lies in a home directory that nobody else may enter."""
    own = Path(sys.base_prefix)
    is_public = all(directory.stat().st_mode & 0o001 for directory in (own, *own.parents))
    return sys.executable if is_public else "/usr/bin/python3"


def install_for_all(place):
    for name in ("presmoke", "templates", "tests"):
        shutil.copytree(CHECKOUT / name, place / name)
    shutil.copy(CHECKOUT / "pyproject.toml", place)
    python, pins = place / "venv" / "bin" / "python", place / "presmoke" / "pins" / "runtime.txt"
    subprocess.run([public_python(), "-m", "venv", "--without-pip", place / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    subprocess.run([*pip, "install", "--no-compile", "--no-deps", "-r", pins], check=True)
    (site,) = place.glob("venv/lib/*/site-packages")
    (site / "presmoke.pth").write_text(f"{place}\n")
    return python


@pytest.mark.timeout(600)
def test_processes_and_locks_as_a_user_who_is_not_root():
    if os.geteuid() != 0:
        subprocess.run([sys.executable, *PYTEST], cwd=CHECKOUT, check=True)
        return
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        python = install_for_all(Path(name))
        subprocess.run(["chown", "-hR", f"{nobody.pw_uid}:{nobody.pw_gid}", name], check=True)
        subprocess.run(
            [python, *PYTEST, *REPEATED, f"--basetemp={name}/tmp"],
            cwd=name,
            env={"PATH": os.defpath, "HOME": name},
            user=nobody.pw_uid,
            group=nobody.pw_gid,
            extra_groups=[],
            check=True,
        )
