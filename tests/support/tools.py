"""The system tools that tests need. `tests/run.py` imports this on a bare Python.

A test names them with `@pytest.mark.needs("cmake", "g++")`; a fixture calls `need("cmake")`.
"""

import functools
import os
import shutil
import subprocess
from pathlib import Path

# Debian's packages for each tool.
PACKAGES = {
    "ninja": ["ninja-build"],
    "cc": ["gcc", "libc6-dev"],
    "chromium": ["chromium", "fontconfig", "fonts-wqy-microhei"],
    "cmake": ["cmake"],
    "ctest": ["cmake"],
    "g++": ["g++"],
    "gdb": ["gdb"],
    "git": ["git"],
    "googletest": ["libgtest-dev"],
    "make": ["make"],
    "node": ["nodejs"],
    "npm": ["npm"],
    "openssl": ["openssl"],
    "ssh": ["openssh-client"],
    "sshd": ["openssh-server"],
}
MISSING = "not installed: "


def in_ci():
    return bool(os.environ.get("CI"))


@functools.cache
def is_installed(tool):
    assert tool in PACKAGES, f"add {tool} to PACKAGES in {__file__}"
    if tool == "googletest":
        return Path("/usr/include/gtest/gtest.h").exists()
    if not shutil.which(tool, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return False
    if tool == "cc":
        return Path("/usr/include/stdio.h").exists()
    if tool == "chromium":  # Pages under test hold Chinese text.
        return bool(shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"]))
    return True


def need(*tools):
    """Skip the running test if a tool is missing. In CI, fail it."""
    import pytest

    if missing := [tool for tool in tools if not is_installed(tool)]:
        (pytest.fail if in_ci() else pytest.skip)(MISSING + ", ".join(missing))
