"""The built-in probe, against stand-in ACL libraries."""

import subprocess

import pytest

from presmoke.accel.backends import HARDWARE
from presmoke.accel.codes import deciding_group, find_codes
from tests.support.acl import acting, install_cann

COPY_ONLY = HARDWARE.partial_probe
ADDED = "added 65536 pairs of numbers correctly"


def probe(home, behaviour="sound"):
    environ = {
        "LD_LIBRARY_PATH": str(home / "lib64"),
        "ASCEND_RT_VISIBLE_DEVICES": "3",
        **acting({3: behaviour}),
    }
    command = HARDWARE.probe_command(environ, 0.2)
    return subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("behaviour", "code", "last_line", "group"),
    [
        ("sound", 0, ADDED, None),
        ("needs_no_workspace", 0, ADDED, None),
        ("lacks_kernels", 0, COPY_ONLY, None),
        ("hangs", 1, "WithTimeout failed, ret = 507046", "card or kernel"),
        ("miscomputes", 1, "the sum is wrong: element 65535 is 66553.5, not 66552.5", None),
        ("corrupts", 1, "the copy is wrong: element 1024", None),
        ("dead", 1, "aclrtSetDevice failed, ret = 507033", "device"),
        ("busy", 1, "aclrtSetDevice failed", "busy"),
        ("owned", 1, "aclrtSetDevice failed", "busy"),
        ("absent", 1, "ret = 107001", "caller"),
    ],
)
def test_the_probe_says_what_is_wrong_with_a_card(tmp_path, behaviour, code, last_line, group):
    done = probe(install_cann(tmp_path), behaviour)
    assert (done.returncode, done.stderr) == (code, "")
    assert last_line in done.stdout.splitlines()[-1]
    assert deciding_group(find_codes(done.stdout)) == group


def test_without_the_kernels_package_the_copy_is_still_tested(tmp_path):
    home = install_cann(tmp_path, kernels=False)
    done = probe(home)
    assert done.returncode == 0 and COPY_ONLY in done.stdout and "libopapi.so" in done.stdout
    assert probe(home, "corrupts").returncode == 1


def test_an_older_runtime_is_probed_too(tmp_path):
    assert ADDED in probe(install_cann(tmp_path, old=True)).stdout


def test_a_runtime_that_does_not_load_is_no_pass(tmp_path):
    (install_cann(tmp_path) / "lib64/libascendcl.so").write_text("damaged")
    done = probe(tmp_path)
    assert (done.returncode, done.stderr) == (1, "") and "libacl_rt.so" in done.stdout
