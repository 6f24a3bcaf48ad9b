"""What becomes of a test whose system tool is missing."""

import os
import subprocess
import sys

import pytest

from tests.bootstrap.checkouts import ROOT


@pytest.mark.parametrize(
    ("ci", "code", "said"),
    [("", 0, "Left out 1 tests that need gdb."), ("true", 1, "not installed: gdb")],
)
def test_it_is_left_out_and_named_but_fails_in_ci(tmp_path, ci, code, said):
    test = tmp_path / "test_debugger.py"
    test.write_text("import pytest\n@pytest.mark.needs('gdb')\ndef test_it(): pass\n")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.conftest", test],
        cwd=ROOT,
        env={**os.environ, "PATH": str(tmp_path), "CI": ci},
        capture_output=True,
        text=True,
    )
    assert result.returncode == code, result.stdout + result.stderr
    assert said in result.stdout
